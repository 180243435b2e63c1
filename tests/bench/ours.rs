//! Our own clusters.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use hm_tests::{Cluster, Signal, descendants, is_alive, signal, wait_until};

use crate::figures::{Failure, Figures, Rest, Times, millis_since, pause};
use crate::stopwatch;

const TRIALS: usize = 30;
/// A leader writes once more when its term turns steady, 30 s in. Rest begins after that.
const UNTIL_STEADY: Duration = Duration::from_secs(31);

/// With no job. `flags` are those of `generate`.
pub fn measure(flags: &str) -> Figures {
    let (cluster, mut figures) =
        (Cluster::generate(&format!("--no-preempt {flags}")), Figures::default());
    for _ in 0..3 {
        cluster.ok("down");
        figures.start.0.push(timed(&cluster, "up"));
    }
    std::thread::sleep(UNTIL_STEADY);
    figures.rest = rest(&cluster);
    for (failure, times) in figures.by_failure() {
        *times = failovers(&cluster, failure, TRIALS).leads;
    }
    figures
}

pub fn rest(cluster: &Cluster) -> Rest {
    let with_watchdog = |pid: i32| [vec![pid], descendants(pid)].concat();
    Rest::watch(&cluster.pids().into_iter().map(with_watchdog).collect::<Vec<Vec<i32>>>())
}

/// From the signal until each of these.
#[derive(Default)]
pub struct Trials {
    pub leads: Times,
    /// The new leader has a successor of its own. With three nodes it has none.
    pub ready: Times,
    pub job: Times,
}

/// Ends the leader again and again, and brings it back each time. Preemption must be off.
pub fn failovers(cluster: &Cluster, failure: Failure, count: usize) -> Trials {
    let mut trials = Trials::default();
    for _ in 0..count {
        let status = cluster.wait_status("a successor", |status| status["successor"].is_string());
        let lease = Duration::from_secs_f64(status["lease_ms"].as_f64().expect("a lease") / 1e3);
        let (old, nodes) = (
            status["leader"].as_str().expect("a leader"),
            status["nodes"].as_array().expect("nodes"),
        );
        let pid = nodes
            .iter()
            .find(|it| it["name"] == old)
            .and_then(|it| it["pid"].as_i64())
            .expect("a pid") as i32;
        let log = |node: &serde_json::Value| {
            cluster.path(&format!("nodes/{}/log", node["name"].as_str().expect("a name")))
        };
        let mut files: Vec<PathBuf> = nodes.iter().rev().take(3).map(log).collect();
        files.extend(Some(cluster.path("jobs")).filter(|path| path.exists()));
        let (elected, below) = ("became leader", descendants(pid));
        let ready = if nodes.len() > 3 { "is the successor" } else { elected };
        let job = if files.len() > 3 { "first line" } else { elected };
        pause(lease / 5, lease / 5);
        let took = stopwatch::time(&files, [elected, ready, job], || match failure {
            Failure::Crash => signal(pid, Signal::KILL),
            Failure::Stop => signal(pid, Signal::TERM),
            Failure::Loss => [pid].iter().chain(&below).for_each(|&pid| signal(pid, Signal::STOP)),
        });
        for (times, (took, _)) in
            [&mut trials.leads, &mut trials.ready, &mut trials.job].into_iter().zip(took)
        {
            times.0.push(took);
        }
        if failure == Failure::Loss {
            below.iter().chain([&pid]).for_each(|&pid| signal(pid, Signal::KILL));
        }
        wait_until("the old leader to exit", || !is_alive(pid));
        cluster.ok(&format!("start {old}"));
        cluster.ok(&format!("undrain {old}"));
    }
    trials
}

pub fn with_a_job() {
    for nodes in [3, 54] {
        let cluster = Cluster::generate(&format!("--no-preempt --nodes {nodes}"));
        let mut up = cluster.command("up -- sh -c");
        hm_tests::run(up.arg("echo first line >>jobs; exec sleep 1d")).succeeded();
        for failure in [Failure::Crash, Failure::Stop] {
            let Trials { leads, ready, job } = failovers(&cluster, failure, TRIALS);
            println!("{nodes} nodes, {failure:?}: leads {leads}; first line {job}");
            if nodes > 3 {
                println!("    ready for the next: {ready}");
            }
        }
    }
}

pub fn timed(cluster: &Cluster, words: &str) -> f64 {
    let began = Instant::now();
    cluster.ok(words);
    millis_since(began)
}
