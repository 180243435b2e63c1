//! The processes below this one.

use std::fs;
use std::io;
use std::time::Duration;

use rustix::process::{self as os, Pid, Signal, WaitOptions};

/// Makes this process the parent of every orphan below it, and checks that it can list them.
pub fn adopt_orphans() -> io::Result<()> {
    os::set_child_subreaper(Some(os::getpid()))?;
    fs::read("/proc/thread-self/children").map(drop).map_err(|error| {
        io::Error::other(format!(
            "a job needs /proc, and a kernel with CONFIG_PROC_CHILDREN ({error})"
        ))
    })
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace());
    pids.filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Asks everything below this process to stop, waking what is stopped so that it can.
pub fn terminate_all() {
    // The list comes first: a parent that exits would hide its children from the walk.
    let (mut all, mut next) = (children(os::getpid()), 0);
    while let Some(&pid) = all.get(next) {
        all.extend(children(pid));
        next += 1;
    }
    for signal in [Signal::TERM, Signal::CONT] {
        all.iter().for_each(|&pid| _ = os::kill_process(pid, signal));
    }
}

/// A whole generation is killed before the next is looked up, since reading `/proc` is the slow
/// part. A process that leads a group takes the group with it in one call.
fn kill_all(mut generation: Vec<Pid>) {
    while !generation.is_empty() {
        for &pid in &generation {
            _ = os::kill_process_group(pid, Signal::KILL);
            _ = os::kill_process(pid, Signal::KILL);
        }
        generation = generation.into_iter().flat_map(children).collect();
    }
}

/// Kills everything below this process but what is `spared`, and returns once it has all gone.
///
/// A process that forks just before it is killed leaves an orphan, which the next pass finds. One
/// that cannot be killed keeps this from returning, and so keeps office from being released.
pub async fn end_all(spared: impl Fn(Pid) -> bool) {
    loop {
        let mut left = children(os::getpid());
        left.retain(|&child| !spared(child));
        if left.is_empty() {
            return;
        }
        kill_all(left.clone());
        left.retain(|&child| matches!(os::waitpid(Some(child), WaitOptions::NOHANG), Ok(None)));
        if !left.is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
