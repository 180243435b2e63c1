//! What the black-box tests share: the real binaries, a cluster that cleans up after itself, and
//! waiting for a condition.

mod cluster;
pub mod http;
mod network;
mod ports;
mod programs;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use network::Network;
pub use ports::Ports;
pub use programs::{Child, Lines, Ran, Strays, program, root, run};

/// Long enough for a loaded machine. It is only ever spent by a test that is failing.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something. A costly probe is run less often, or it would starve the
/// nodes that it waits for.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        let began = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(
            began.elapsed().clamp(Duration::from_millis(20), Duration::from_millis(500)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub use rustix::process::Signal;

/// Signals a process that the test started, directly or through `hmctl`.
pub fn signal(pid: i32, signal: Signal) {
    _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid).expect("a pid"), signal);
}

/// False for a process that has exited, whether or not it has been reaped.
pub fn is_alive(pid: i32) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

/// The children of a process, whichever of its threads started them.
pub fn children(pid: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|t| std::fs::read_to_string(t.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

pub fn descendants(pid: i32) -> Vec<i32> {
    children(pid).into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// The fenced block of a page under `docs/` that contains `marker`, so that a test runs the very
/// text that a reader would copy.
#[track_caller]
pub fn doc_block(page: &str, marker: &str) -> String {
    let text = std::fs::read_to_string(root().join("docs").join(page)).expect("the page exists");
    let block = text.split("```").skip(1).step_by(2).find(|block| block.contains(marker));
    block.and_then(|block| block.split_once('\n')).expect("the page has that block").1.to_owned()
}
