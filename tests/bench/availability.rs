//! How a cluster fares when nearly half of it fails, or its network does.

use std::thread::sleep;
use std::time::{Duration, Instant};

use hm_proto::random::Random;
use hm_tests::{Cluster, Network, Signal, bridge_ends, worst_cuts};
use serde_json::Value;

use crate::figures::{Times, millis_since, pause};

const LEASE: Duration = Duration::from_millis(500);
const SIGNALS: [(&str, Signal); 2] = [("killed", Signal::KILL), ("frozen", Signal::STOP)];

/// Over some trials on one cluster.
#[derive(Default)]
struct Trials {
    /// Until a successor leads, where there had to be one.
    failover: Times,
    /// Trials in which the leader was not struck, and of those, in which it kept its term.
    spared: usize,
    kept: usize,
    /// The longest that any node was seen to have over two bridges, and the slowest healing.
    crowded: Duration,
    healing: Duration,
}

impl Trials {
    fn run(&mut self, cluster: &Cluster, struck: &[usize], how: Signal, lease: Duration) {
        let (old, term) = cluster.leader();
        let is_spared = !struck.contains(&old[1..].parse().expect("a numbered name"));
        pause(lease / 5, lease / 5);
        cluster.strike(struck, how);
        let began = Instant::now();
        if !is_spared {
            cluster.wait_written_above(term);
            self.failover.0.push(millis_since(began));
        }
        // Only now is it asked, which would have slowed it down.
        sleep((lease * 5 / 4).saturating_sub(began.elapsed()));
        let (leader, new_term) = cluster.leader();
        assert!(!struck.contains(&leader[1..].parse().expect("a numbered name")));
        if is_spared {
            (self.spared, self.kept) = (self.spared + 1, self.kept + usize::from(new_term == term));
            self.failover.0.extend((new_term != term).then(|| millis_since(began)));
        }
        self.watch(cluster, |_| began.elapsed() > lease * 3);
        cluster.up();
        let healed = Instant::now();
        let standing = if (3..6).contains(&cluster.pids().len()) { 2 } else { 0 };
        self.watch(cluster, |status| {
            bridge_ends(status) == standing || healed.elapsed() > lease * 40
        });
        self.healing = self.healing.max(healed.elapsed());
    }

    fn watch(&mut self, cluster: &Cluster, done: impl Fn(&Value) -> bool) {
        let mut since: Vec<Option<Instant>> = Vec::new();
        hm_tests::wait_until("the end of a trial", || {
            let status = cluster.status();
            let nodes = status["nodes"].as_array().expect("nodes");
            since.resize(nodes.len(), None);
            for (since, node) in since.iter_mut().zip(nodes) {
                let is_crowded = node["bridges"].as_array().expect("bridges").len() > 2;
                *since = is_crowded.then(|| since.unwrap_or_else(Instant::now));
                self.crowded = self.crowded.max(since.map_or(Duration::ZERO, |it| it.elapsed()));
            }
            done(&status)
        });
    }

    fn report(&self, what: &str) {
        let Self { failover, spared, kept, crowded, healing } = self;
        let failover = if failover.0.is_empty() { "none".into() } else { failover.to_string() };
        println!(
            "{what}: a spared leader kept its term in {kept} of {spared}; until the next job: {failover}; \
             over two bridges for {crowded:.0?} at most; healed in {healing:.1?} at most"
        );
    }
}

fn random_set(count: usize, size: usize, seed: u64) -> Vec<usize> {
    let mut numbers: Vec<usize> = (1..=count).collect();
    Random::new(seed).shuffle(&mut numbers);
    numbers[..size].to_vec()
}

/// 50 random sets of 26 of 54 and the worst cuts, then every minority of 3, 5 and 6.
pub fn minorities() {
    let cluster = Cluster::start("");
    for (what, how) in SIGNALS {
        let mut trials = Trials::default();
        (0..50).for_each(|seed| trials.run(&cluster, &random_set(54, 26, seed), how, LEASE));
        trials.report(&format!("26 of 54 {what} at random"));
        // The cuts are made round n54.
        let mut trials = Trials::default();
        for cut in worst_cuts(&cluster.status()) {
            cluster.ok("down");
            cluster.up();
            trials.run(&cluster, &cut, how, LEASE);
        }
        trials.report(&format!("the worst cuts, {what}"));
    }
    drop(cluster);
    for count in [3_usize, 5, 6] {
        let (cluster, mut trials) =
            (Cluster::start(&format!("--nodes {count}")), Trials::default());
        for set in (1..1_u32 << count).filter(|set| 2 * (set.count_ones() as usize) < count) {
            let struck: Vec<usize> = (1..=count).filter(|n| set & (1 << (n - 1)) != 0).collect();
            SIGNALS.iter().for_each(|&(_, how)| trials.run(&cluster, &struck, how, LEASE));
        }
        trials.report(&format!("every minority of {count}, killed and frozen"));
    }
}

/// 250 of 600, with the leader among them every other time.
pub fn large_minority() {
    let (cluster, mut trials) = (Cluster::generate("--size 10"), Trials::default());
    cluster.up();
    for seed in 0..4 {
        let leader: usize = cluster.leader().0[1..].parse().expect("a numbered name");
        let mut struck = random_set(600, 251, seed);
        struck.retain(|&number| number != leader);
        struck.truncate(250 - seed as usize % 2);
        struck.extend((seed % 2 == 1).then_some(leader));
        trials.run(&cluster, &struck, Signal::KILL, Duration::from_millis(1800));
    }
    trials.report("250 of 600 killed");
}

pub fn blackout() {
    for count in [3, 54] {
        let network = Network::start(count, "--preempt auto", Duration::ZERO);
        let unchanged = (0..20).filter(|_| {
            let (leader, term) = network.cluster.leader();
            pause(LEASE * 2, LEASE / 5);
            network.black_out(
                leader[1..].parse().expect("a numbered name"),
                Duration::from_millis(300),
            );
            sleep(LEASE * 2);
            network.cluster.leader() == (leader, term)
        });
        println!("{count} nodes: a 300 ms blackout changed nothing in {} of 20", unchanged.count());
    }
}

/// The job counts as running in each 25 ms in which it has written.
pub fn heavy_loss() {
    const SAMPLES: usize = 2400;
    let mut network = Network::start(24, "--preempt auto", Duration::ZERO);
    network.lose(10);
    let (file, mut last) = (network.cluster.path("terms"), 0);
    let running = (0..SAMPLES).filter(|_| {
        sleep(Duration::from_millis(25));
        let length = file.metadata().expect("the job has written").len();
        std::mem::replace(&mut last, length) != length
    });
    let share = 100.0 * running.count() as f64 / SAMPLES as f64;
    let changes = network.cluster.written().len() - 1;
    println!(
        "24 nodes at 10% loss for a minute: the job ran {share:.2}% of the time; {changes} restarts"
    );
}
