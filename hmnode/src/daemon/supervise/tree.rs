//! Finding and killing the processes below another.

use std::fs;
use std::io;
use std::time::Duration;

use rustix::process::{self as os, Pid, Signal};

/// A killed process is usually gone by the first pause. One that is stuck in the kernel may never be.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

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

/// Kills what `roots` gives, and all below it, again and again until it gives `None`.
///
/// A process that forks just before it is killed leaves an orphan, which the next pass finds. One
/// that cannot be killed keeps this from returning, and so keeps the lease from being released.
pub async fn kill_until_gone(mut roots: impl FnMut() -> Option<Vec<Pid>>) {
    let mut pause = FIRST_PAUSE;
    while let Some(roots) = roots() {
        for pid in with_descendants(roots) {
            // A process that leads a group takes with it any member that was born since the list.
            _ = os::kill_process_group(pid, Signal::KILL);
            _ = os::kill_process(pid, Signal::KILL);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 5 / 4).min(LONGEST_PAUSE);
    }
}

/// `None` for an empty list, which ends [`kill_until_gone`].
pub fn any(processes: Vec<Pid>) -> Option<Vec<Pid>> {
    (!processes.is_empty()).then_some(processes)
}
