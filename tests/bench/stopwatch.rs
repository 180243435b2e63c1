//! The one way in which every system is timed: from a signal until a line is in a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;

use crate::figures::millis_since;

const LIMIT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

/// Calls `act`, and gives for each marker the milliseconds until one of the files has gained it,
/// and which file that is. The kernel wakes it at each write, so it resolves about 0.05 ms.
pub fn time<const N: usize>(
    files: &[PathBuf],
    markers: [&str; N],
    act: impl FnOnce() + Send,
) -> [(f64, usize); N] {
    let watch = || {
        // It must not wait for a processor behind what it measures. Only this thread is affected.
        _ = rustix::process::nice(-20);
        let events = inotify::init(inotify::CreateFlags::CLOEXEC).expect("inotify");
        let tail = |path: &PathBuf| {
            let mut file = File::open(path).expect("the file exists");
            file.seek(SeekFrom::End(0)).expect("it is a plain file");
            (inotify::add_watch(&events, path, inotify::WatchFlags::MODIFY).expect("a watch"), file)
        };
        let mut tails: Vec<(i32, File)> = files.iter().map(tail).collect();
        let (mut buffer, mut found) = ([MaybeUninit::uninit(); 4096], [None; N]);
        let mut reader = inotify::Reader::new(&events, &mut buffer);
        let began = Instant::now();
        act();
        while found.contains(&None) {
            if reader.is_buffer_empty() {
                let ready = poll(&mut [PollFd::new(&events, PollFlags::IN)], Some(&LIMIT));
                assert!(
                    ready == Ok(1) && began.elapsed().as_secs() < 120,
                    "no file gained {markers:?}"
                );
            }
            let watched = reader.next().expect("an event").wd();
            let place = tails.iter().position(|(it, _)| *it == watched).expect("it is watched");
            let mut bytes = Vec::new();
            tails[place].1.read_to_end(&mut bytes).expect("it is readable");
            let (text, took) = (String::from_utf8_lossy(&bytes), millis_since(began));
            for (marker, found) in markers.iter().zip(&mut found) {
                *found = found.or(text.contains(marker).then_some((took, place)));
            }
        }
        found.map(|found| found.expect("all were found"))
    };
    std::thread::scope(|scope| scope.spawn(watch).join()).expect("the lines come")
}
