//! What the black-box tests share: the real binaries, a cluster that cleans up after itself, and
//! waiting for a condition.

mod changes;
mod cluster;
mod faults;
pub mod fixtures;
pub mod fleet;
pub mod http;
mod network;
pub mod platforms;
mod ports;
mod programs;
pub mod recipes;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use faults::{FAULTS, Fault};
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

/// How many ends of bridges a status shows.
pub fn bridge_ends(status: &serde_json::Value) -> usize {
    let nodes = status["nodes"].as_array().into_iter().flatten();
    nodes.filter_map(|node| node["bridges"].as_array()).map(Vec::len).sum()
}

/// The sets of 26 of 54 that cut the mesh worst, by number: every second row, all but one of a
/// colour, and the nodes nearest to the leader.
pub fn worst_cuts(status: &serde_json::Value) -> [Vec<usize>; 3] {
    let at = |number: usize| -> [i64; 3] {
        std::array::from_fn(|axis| {
            status["nodes"][number - 1]["position"][axis].as_i64().expect("a position")
        })
    };
    let first_26 = |key: &dyn Fn([i64; 3]) -> i64| {
        let mut numbers: Vec<usize> = (1..54).collect();
        numbers.sort_by_key(|&number| key(at(number)));
        numbers[..26].to_vec()
    };
    let from_leader = |here: [i64; 3]| here.iter().zip(at(54)).map(|(a, b)| (a - b).abs()).sum();
    [
        first_26(&|[.., z]| z.rem_euclid(2)),
        first_26(&|here| here.iter().sum()),
        first_26(&from_leader),
    ]
}

/// The fenced block of a page under `docs/` that contains `marker`, so that a test runs the very
/// text that a reader would copy.
#[track_caller]
pub fn doc_block(page: &str, marker: &str) -> String {
    let text = std::fs::read_to_string(root().join("docs").join(page)).expect("the page exists");
    let block = text.split("```").skip(1).step_by(2).find(|block| block.contains(marker));
    block.and_then(|block| block.split_once('\n')).expect("the page has that block").1.to_owned()
}
