//! Our own cluster of 54, at its default settings and with no job.

use std::time::{Duration, Instant};

use hm_tests::Cluster;

use crate::figures::{Figures, Rest, Times, millis_since, pause};

/// Leaders ended in a row before `hmctl up` brings them back.
const BATCH: usize = 20;
/// A leader writes once more when its spell turns steady, 30 s in. Rest begins after that.
const UNTIL_STEADY: Duration = Duration::from_secs(31);

pub fn measure() -> Figures {
    let (cluster, mut figures, mut status) =
        (Cluster::generate(""), Figures::default(), Times::default());
    for _ in 0..5 {
        cluster.ok("down");
        figures.start.0.push(timed(&cluster, "up"));
    }
    status.0.extend((0..20).map(|_| timed(&cluster, "status")));
    println!("hmctl up: {}\nhmctl status: {status}", figures.start);
    std::thread::sleep(UNTIL_STEADY);
    figures.rest = Rest::watch(&cluster.pids());
    for (signal, times) in [
        ("kill", &mut figures.killed),
        ("stop", &mut figures.frozen),
        ("term", &mut figures.stopped),
    ] {
        let trials = failovers(&cluster, signal, 100);
        println!("--signal {signal}: {}; the election alone: {}", trials.failover, trials.election);
        *times = trials.failover;
    }
    figures
}

pub fn timed(cluster: &Cluster, words: &str) -> f64 {
    let began = Instant::now();
    cluster.ok(words);
    millis_since(began)
}

#[derive(Default)]
pub struct Trials {
    pub failover: Times,
    pub election: Times,
    pub messages: Times,
}

pub fn failovers(cluster: &Cluster, signal: &str, count: usize) -> Trials {
    let (mut trials, status) = (Trials::default(), cluster.status());
    let lease = Duration::from_secs_f64(status["lease_ms"].as_f64().expect("a lease") / 1e3);
    let batch = BATCH.min(status["nodes"].as_array().expect("nodes").len() / 3);
    for nth in 1..=count {
        pause(lease / 5, lease / 5);
        let report = cluster.ok(&format!("kill-leader --json --signal {signal}")).json();
        trials.failover.0.push(report["failover_ms"].as_f64().expect("a successor"));
        let election = cluster.status()["election"].take();
        trials.election.0.extend(election["ms"].as_f64());
        trials.messages.0.extend(election["messages"].as_f64());
        if nth % batch == 0 || nth == count {
            cluster.ok("up");
        }
    }
    trials
}

/// Shorter and shorter leases, until one no longer holds.
pub fn short_leases() {
    for lease in [100, 50, 35, 22] {
        let cluster = Cluster::generate(&format!("--lease {lease}ms --hold-down 200ms"));
        if cluster.hmctl("up").code != Some(0) {
            return println!("lease {lease} ms: the cluster did not start");
        }
        let before = cluster.terms().len();
        std::thread::sleep(crate::figures::REST);
        let changes = cluster.terms().len() - before;
        if changes > 0 {
            return println!("lease {lease} ms: {changes} unprovoked changes of leader in 20 s");
        }
        println!(
            "lease {lease} ms: steady for 20 s; leader killed: {}",
            failovers(&cluster, "kill", 40).failover
        );
    }
}
