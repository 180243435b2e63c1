//! How the figures grow with the mesh, on real processes and in the simulator.

use std::time::{Duration, Instant};

use hm_proto::config::Algorithm;
use hm_proto::mesh::Mesh;
use hm_proto::random::Random;
use hm_sim::{Setup, Violation, World, papers};
use hm_tests::{Cluster, http, root};

use crate::figures::{Rest, Times, millis_since};
use crate::ours::{failovers, timed};
use crate::plot::{Panel, draw};

/// The largest cluster needs more ports than a test is given. `hmctl up` checks that these are free.
const NODE_PORTS: u16 = 4000;
const HTTP_PORTS: u16 = 6500;
/// How many nodes' counters are read.
const SAMPLED: usize = 54;

/// Also draws `docs/images/scale.svg`.
pub fn processes() {
    println!(
        "| nodes | lease ms | up ms | status ms | failover: median, worst ms | worst / lease | election: ms, messages | PSS MiB | messages a node a lease | CPU % |"
    );
    println!("{}|", "| --- ".repeat(10));
    let mut points: [Vec<(f64, f64)>; 4] = Default::default();
    for size in [1, 2, 3, 5, 10, 20] {
        let (cluster, nodes) = (Cluster::empty(), 6 * size * size);
        let up = timed(
            &cluster,
            &format!("up --size {size} --base-port {NODE_PORTS} --http-base-port {HTTP_PORTS}"),
        );
        let lease = cluster.status()["lease_ms"].as_f64().expect("a lease");
        let status = Times((0..3).map(|_| timed(&cluster, "status")).collect()).median();
        let pids = cluster.pids();
        let (began, sent) = (Instant::now(), messages_sent(nodes));
        let rest = Rest::watch(&pids);
        let leases = millis_since(began) / lease;
        let per_lease = (messages_sent(nodes) - sent) / leases;
        let trials = failovers(&cluster, 15);
        let (median, worst) = (trials.failover.median(), trials.failover.worst());
        let (election, messages) = (trials.election.median(), trials.messages.median());
        println!(
            "| {nodes} | {lease} | {up:.0} | {status:.0} | {median:.0}, {worst:.0} | {:.2} | {election:.1}, {messages} | {:.2} | {per_lease:.1} | {:.1} |",
            worst / lease,
            rest.pss_mib,
            rest.cpu_percent
        );
        for (series, value) in points.iter_mut().zip([median, election, messages, per_lease]) {
            series.push((nodes as f64, value));
        }
    }
    let [failover, election, messages, per_lease] = points;
    let panels = [
        Panel {
            title: "Milliseconds",
            series: [("failover", failover), ("its election alone", election)],
        },
        Panel {
            title: "Messages",
            series: [("in one election", messages), ("a node a lease, at rest", per_lease)],
        },
    ];
    std::fs::write(root().join("docs/images/scale.svg"), draw(&panels))
        .expect("a writable checkout");
}

/// The mean of nodes spread over the mesh.
fn messages_sent(nodes: usize) -> f64 {
    let of_node = |index: usize| -> f64 {
        let (_, metrics) =
            http::get(HTTP_PORTS + index as u16, "/metrics").expect("the node answers");
        let counters = metrics.lines().filter(|line| line.starts_with("hm_messages_sent_total"));
        counters.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    };
    let counts: Vec<f64> = (0..nodes).step_by(nodes.div_ceil(SAMPLED)).map(of_node).collect();
    counts.iter().sum::<f64>() / counts.len() as f64
}

pub fn simulated() {
    println!("| nodes | messages | steps | ms | ns a message |");
    println!("{}|", "| --- ".repeat(5));
    for size in [10, 20, 50, 100] {
        let (mut times, mut outcome) = (Times::default(), Default::default());
        for _ in 0..5 {
            let began = Instant::now();
            outcome = papers::failover(size, Algorithm::Honeycomb, 0);
            times.0.push(millis_since(began));
        }
        let (messages, took) = (outcome.messages(), times.median());
        println!(
            "| {} | {messages} | {} | {took:.1} | {:.0} |",
            outcome.informed + 1,
            outcome.steps,
            took * 1e6 / messages as f64
        );
    }
    println!(
        "peak memory: {:.0} MiB",
        crate::figures::field(std::process::id() as i32, "status", "VmHWM:") / 1024.0
    );
    for (hop, lease) in [(1, 500), (20, 500), (20, 2000)] {
        println!(
            "{hop} ms a hop, lease {lease} ms: {}",
            slow_network(Duration::from_millis(hop), Duration::from_millis(lease))
        );
    }
}

/// A minute at rest and then a killed leader, on 54 nodes, for each of 50 seeds.
fn slow_network(hop: Duration, lease: Duration) -> String {
    let (mut times, mut unprovoked) = (Times::default(), 0);
    for seed in 0..50 {
        let mut setup = Setup { hop, jitter: hop / 10, ..Setup::new(Mesh::whole(3), seed) };
        setup.settings.lease = lease;
        let mut world = World::new(setup);
        world.start_all();
        let rested = world.run(Duration::from_secs(60) + Random::new(seed).span(lease));
        // Calm and progress assume a lease that suits the network. Safety does not.
        if let Err(violation @ (Violation::TwoLeaders { .. } | Violation::TermFell { .. })) =
            &rested
        {
            return violation.to_string();
        }
        let Some(old) = world.leader().filter(|_| rested.is_ok() && world.terms().len() == 1)
        else {
            unprovoked += 1;
            continue;
        };
        let killed = world.now();
        world.kill(old.node);
        match world.run_until(lease * 100, "a successor", |world| world.leader().is_some()) {
            Ok(()) => {
                times.0.extend(world.leader().map(|new| (new.since - killed).as_secs_f64() * 1e3))
            }
            Err(violation) => return violation.to_string(),
        }
    }
    let failover = if times.0.is_empty() { "none measured".into() } else { times.to_string() };
    format!("{unprovoked} of 50 runs kept no single leader for a minute; failover: {failover}")
}
