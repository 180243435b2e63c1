//! Adopting and killing the processes below another.

use std::fs;
use std::io;
use std::time::Duration;

pub use hm_cli::tree::{children, signal_all, with_descendants};
use rustix::process::{self as os, Pid, Signal};
use tokio::signal::unix::{SignalKind, signal};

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

/// Kills what `roots` gives, and all below it, again and again until it gives `None`.
///
/// A process that forks just before it is killed leaves an orphan, which the next pass finds. One
/// that cannot be killed keeps this from returning.
pub async fn kill_until_gone(mut roots: impl FnMut() -> Option<Vec<Pid>>) {
    let (mut pause, mut exits) =
        (FIRST_PAUSE, signal(SignalKind::child()).expect("SIGCHLD can be handled"));
    while let Some(roots) = roots() {
        kill_all(roots);
        if tokio::time::timeout(pause, exits.recv()).await.is_err() {
            pause = (pause * 5 / 4).min(LONGEST_PAUSE);
        }
    }
}

/// One pass over `roots`, and all below them.
pub fn kill_all(roots: Vec<Pid>) {
    for pid in with_descendants(roots) {
        // A process that leads a group takes with it any member that was born since the list.
        _ = os::kill_process_group(pid, Signal::KILL);
        _ = os::kill_process(pid, Signal::KILL);
    }
}

/// A process below this one that it has no permission to signal.
pub fn first_unkillable() -> Option<Pid> {
    let mut below = with_descendants(children(os::getpid())).into_iter();
    below.find(|&pid| os::test_kill_process(pid) == Err(rustix::io::Errno::PERM))
}

/// `None` for an empty list, which ends [`kill_until_gone`].
pub fn any(processes: Vec<Pid>) -> Option<Vec<Pid>> {
    (!processes.is_empty()).then_some(processes)
}
