//! Long runs: whether the leader stays, and whether anything grows.

use std::process::Command;
use std::time::Duration;

use hm_tests::{Child, Cluster, Network};

use crate::figures::{Times, field};

const MINUTE: Duration = Duration::from_secs(60);

fn hold(cluster: &Cluster, what: &str, minutes: u32) {
    let (before, terms) = (cluster.leader(), cluster.terms().len());
    std::thread::sleep(MINUTE * minutes);
    let changes = cluster.terms().len() - terms;
    println!(
        "{what}: {changes} changes of leader in {minutes} minutes (from {before:?} to {:?})",
        cluster.leader()
    );
}

pub fn busy() {
    let (cluster, short) = (Cluster::start(""), Cluster::start("--nodes 3 --lease 30ms"));
    let _loops =
        [(); 4].map(|()| Child::spawn(Command::new("sh").args(["-c", "while :; do :; done"])));
    std::thread::scope(|scope| {
        scope.spawn(|| hold(&short, "3 nodes, a 30 ms lease and a job beside four busy loops", 10));
        hold(&cluster, "54 nodes and a job beside four busy loops", 10);
    });
}

pub fn loss() {
    let mut network = Network::start(54, "", Duration::ZERO);
    network.lose(2);
    hold(&network.cluster, "54 nodes and a job with 2% packet loss", 5);
}

pub fn delay() {
    let network = Network::start(24, "", Duration::from_millis(10));
    hold(&network.cluster, "24 nodes and a job with 10 ms a hop", 5);
    println!("the last election: {}", network.cluster.status()["election"]);
}

/// Leadership goes back and forth between the top two nodes. The other 52 live through it all.
pub fn churn() {
    let cluster = Cluster::generate("--no-preempt");
    cluster.ok("up");
    let pids = &cluster.pids()[..52];
    for done in 1..=1000 {
        let signal = if done % 10 == 0 { "kill" } else { "term" };
        let old = cluster.ok(&format!("kill-leader --json --signal {signal}")).json()["old"].take();
        cluster.ok(&format!("start {}", old.as_str().expect("a name")));
        if done == 10 || done % 250 == 0 {
            let open = |pid: &i32| {
                std::fs::read_dir(format!("/proc/{pid}/fd")).expect("it is running").count()
            };
            std::thread::sleep(MINUTE / 60);
            let memory =
                Times(pids.iter().map(|&pid| field(pid, "smaps_rollup", "Anonymous:")).collect());
            let (median, most, descriptors) =
                (memory.median(), memory.worst(), pids.iter().map(open).sum::<usize>());
            println!(
                "after {done} failovers: private memory {median} KiB a node, at most {most}; {descriptors} descriptors in all"
            );
        }
    }
}
