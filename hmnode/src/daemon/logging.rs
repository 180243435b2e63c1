//! The log. One thread writes it, and a line that cannot be written is dropped and counted: no
//! state of the log ends the node, or holds it up.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select_biased};
use hm_client::BadFile;
use rustix::event::{PollFd, PollFlags, poll};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::error::Error;

/// The target of the job's own lines, which are logged at any level.
pub const JOB_OUTPUT: &str = "job";

/// The node and the job each have a queue this long, so that neither crowds the other out.
const QUEUED_LINES: usize = 512;
/// A slow log slows the job down and loses none of its lines. One that takes no line for this long
/// has stalled, and is waited for no more: not by the job, and not at exit.
const STALL_LIMIT: Duration = Duration::from_secs(1);
/// A log file of this size becomes `FILE.1`, in place of the last.
const MAX_FILE_BYTES: u64 = 4 << 20;

static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    /// One object a line
    Json,
}

/// Dropping it writes out what is left.
pub struct Log {
    flushes: Sender<Sender<()>>,
}

impl Log {
    /// Logs to `file`, or else to standard error.
    pub fn start(format: Format, level: Level, file: Option<&Path>) -> Result<Self, Error> {
        let sink = Sink::open(file)?;
        let ((own, own_lines), (job, job_lines)) = (Queue::new(false), Queue::new(true));
        let (flushes, flush_requests) = bounded(1);
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || write_lines(sink, &own_lines, &job_lines, &flush_requests))?;

        let from_job = |line: &Metadata| line.target() == JOB_OUTPUT;
        let log = tracing_subscriber::fmt()
            .with_writer(job.with_filter(from_job).or_else(own.with_max_level(level)))
            .with_max_level(level.max(Level::INFO))
            .with_target(false);
        match (format, file.is_none() && is_journal()) {
            (Format::Text, false) => log.init(),
            (Format::Text, true) => log.without_time().map_event_format(Prioritised).init(),
            (Format::Json, false) => log.json().flatten_event(true).init(),
            (Format::Json, true) => {
                log.json().flatten_event(true).map_event_format(Prioritised).init()
            }
        }
        Ok(Self { flushes })
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = bounded(1);
        _ = self.flushes.send(done);
        _ = flushed.recv_timeout(STALL_LIMIT);
    }
}

/// Whether standard error goes to systemd's journal.
pub fn is_journal() -> bool {
    let ours = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    ours.is_ok_and(|ours| std::env::var("JOURNAL_STREAM") == Ok(ours))
}

/// Begins each line with its priority, as in sd-daemon(3).
struct Prioritised<F>(F);

impl<S, N, F> FormatEvent<S, N> for Prioritised<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut line: Writer,
        event: &Event,
    ) -> fmt::Result {
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "<3>",
            Level::WARN => "<4>",
            Level::INFO => "<6>",
            _ => "<7>",
        })?;
        self.0.format_event(context, line, event)
    }
}

struct Queue {
    lines: Sender<Vec<u8>>,
    may_wait: bool,
    stalled: AtomicBool,
}

impl Queue {
    fn new(may_wait: bool) -> (Arc<Self>, Receiver<Vec<u8>>) {
        let (lines, receiver) = bounded(QUEUED_LINES);
        (Arc::new(Self { lines, may_wait, stalled: AtomicBool::new(false) }), receiver)
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let waits = self.may_wait && !self.stalled.load(Relaxed);
        let limit = if waits { STALL_LIMIT } else { Duration::ZERO };
        let dropped = self.lines.send_timeout(line.into(), limit).is_err();
        self.stalled.store(dropped, Relaxed);
        DROPPED.fetch_add(dropped.into(), Relaxed);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines(
    mut sink: Sink,
    own: &Receiver<Vec<u8>>,
    job: &Receiver<Vec<u8>>,
    flushes: &Receiver<Sender<()>>,
) {
    // This thread alone gives way to elections, where many nodes share a processor.
    _ = rustix::process::nice(10);
    let mut reported = 0;
    loop {
        let line = select_biased! {
            recv(own) -> line => line,
            recv(job) -> line => line,
            recv(flushes) -> done => match done {
                Ok(done) => { _ = done.send(()); continue }
                Err(_) => return,
            },
        };
        let Ok(line) = line else { return };
        if sink.write(&line).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        } else if own.is_empty() && dropped_lines() > reported {
            let count = dropped_lines() - reported;
            reported += count;
            tracing::warn!("{count} lines were dropped, because the log could not take them");
        }
    }
}

struct Sink {
    file: File,
    /// `None` for standard error, which is not ours to rotate.
    path: Option<PathBuf>,
}

impl Sink {
    fn open(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else {
            return Ok(Self {
                file: io::stderr().as_fd().try_clone_to_owned()?.into(),
                path: None,
            });
        };
        // It is the file that is rotated, not a link to it. A pipe has no such name, and no size.
        let opened = append_to(path).map(|file| Self { file, path: path.canonicalize().ok() });
        Ok(opened
            .map_err(|error| BadFile::new(path, error, "name a log file that can be written"))?)
    }

    fn write(&mut self, mut line: &[u8]) -> io::Result<()> {
        self.rotate_if_full()?;
        while !line.is_empty() {
            match self.file.write(line) {
                Ok(written @ 1..) => line = &line[written..],
                Ok(_) => return Err(ErrorKind::WriteZero.into()),
                // A parent may have left standard error non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn rotate_if_full(&mut self) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let ours = self.file.metadata()?;
        if ours.len() >= MAX_FILE_BYTES {
            let mut older = path.clone().into_os_string();
            older.push(".1");
            // Another rotator may have moved it already. In a folder that is not ours it cannot move.
            let is_in_place = fs::metadata(path).is_ok_and(|there| there.ino() == ours.ino());
            if is_in_place && fs::rename(path, older).is_err() {
                return self.file.set_len(0);
            }
            self.file = append_to(path)?;
            // Standard error may be the old file too, and a panic's message must not go with it.
            rustix::stdio::dup2_stderr(&self.file)?;
        }
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    // A pipe with no reader is then an error, not a wait.
    File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path)
}
