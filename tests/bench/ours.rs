//! Our own cluster of 54, at its default timings and with no job.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use hm_tests::{Cluster, Signal, http, is_alive, signal, wait_until};
use serde_json::Value;

use crate::figures::{Figures, Rest, Times, millis_since, pause, poll_for_leader};

/// Leaders ended in a row before `hmctl up` brings them back.
const BATCH: usize = 20;
/// A leader writes once more when its term turns steady, 30 s in. Rest begins after that.
const UNTIL_STEADY: Duration = Duration::from_secs(31);

pub fn measure() -> Figures {
    let (cluster, mut figures, mut status) =
        (Cluster::generate("--no-preempt"), Figures::default(), Times::default());
    for _ in 0..5 {
        cluster.ok("down");
        figures
            .start
            .0
            .push(timed(&cluster, &format!("up --http-base-port {}", cluster.ports.http(1))));
    }
    status.0.extend((0..20).map(|_| timed(&cluster, "status")));
    println!("hmctl up: {}\nhmctl status: {status}", figures.start);
    std::thread::sleep(UNTIL_STEADY);
    figures.rest = Rest::watch(&cluster.pids());
    let faults = [
        ("killed", Signal::KILL, &mut figures.killed),
        ("frozen", Signal::STOP, &mut figures.frozen),
        ("stopped", Signal::TERM, &mut figures.stopped),
    ];
    for (what, how, times) in faults {
        let mut elections = Times::default();
        for _ in 0..100 {
            let (failover, election) = polled_failover(&cluster, how);
            times.0.push(failover);
            elections.0.push(election);
        }
        println!("leader {what}: {times}; the election alone: {elections}");
    }
    figures
}

/// One failover of all 54, timed as etcd's is, and its election's own time. The victim is then
/// brought back; with preemption off, that moves no leader.
fn polled_failover(cluster: &Cluster, how: Signal) -> (f64, f64) {
    let old = cluster.leader().0;
    let (pid, number) = (cluster.pid(&old), old[1..].parse::<u16>().expect("a numbered name"));
    let ports: Vec<u16> =
        (1..=54).filter(|&other| other != number).map(|other| cluster.ports.http(other)).collect();
    // A node takes one request a connection, so these stand in for those kept open to etcd.
    let connect = |port: u16| http::connect(port).expect("it listens");
    let mut open: Vec<Option<TcpStream>> = ports.iter().map(|&port| Some(connect(port))).collect();
    pause(Duration::from_millis(20), Duration::from_millis(100));
    let sent = Instant::now();
    signal(pid, how);
    let failover = poll_for_leader(sent, ports.len(), |turn| {
        let stream = open[turn].take().unwrap_or_else(|| connect(ports[turn]));
        let (_, body) =
            http::send(stream, "GET", "/leader", "").and_then(http::answer).expect("it answers");
        let answer: Value = serde_json::from_str(&body).expect("it is JSON");
        answer["leader"].as_str().is_some_and(|leader| leader != old)
    });
    let election = cluster.status()["election"]["ms"].as_f64().expect("an election");
    wait_until("the old leader to exit", || how == Signal::STOP || !is_alive(pid));
    cluster.ok(&format!("start {old}"));
    cluster.ok(&format!("undrain {old}"));
    (failover, election)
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

/// Kills leader after leader, and takes the times that `hmctl kill-leader` reports.
pub fn failovers(cluster: &Cluster, count: usize) -> Trials {
    let (mut trials, status) = (Trials::default(), cluster.status());
    let lease = Duration::from_secs_f64(status["lease_ms"].as_f64().expect("a lease") / 1e3);
    let batch = BATCH.min(status["nodes"].as_array().expect("nodes").len() / 3);
    for nth in 1..=count {
        pause(lease / 5, lease / 5);
        let report = cluster.ok("kill-leader --json").json();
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
            failovers(&cluster, 40).failover
        );
    }
}
