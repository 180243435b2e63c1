//! Listing the processes below another.

use std::fs;

use rustix::process::{self as os, Pid, Signal};

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace());
    pids.filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// `roots` and all below them. List before you signal: a parent that exits hides its children.
pub fn with_descendants(mut roots: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&pid) = roots.get(next) {
        roots.extend(children(pid));
        next += 1;
    }
    roots
}

pub fn descendants(parent: Pid) -> Vec<Pid> {
    with_descendants(children(parent))
}

pub fn signal_all(processes: &[Pid], signal: Signal) {
    processes.iter().for_each(|&pid| _ = os::kill_process(pid, signal));
}
