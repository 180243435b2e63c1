//! Changes of members on real processes: how long they take, and hundreds under fire.

use hm_proto::random::Random;
use hm_tests::Cluster;

use crate::figures::Times;
use crate::ours::timed;
use crate::scale::large;

/// Each is the whole command, with the start or the end of its processes.
pub fn timed_changes() {
    for nodes in [3, 54] {
        let (cluster, _) = large(nodes, "--no-preempt");
        let before = cluster.leader();
        let pairs = (1..=10).map(|nth| {
            (timed(&cluster, "add"), timed(&cluster, &format!("remove n{}", nodes + nth)))
        });
        let (add, remove): (Vec<f64>, Vec<f64>) = pairs.unzip();
        let [add, remove] =
            [add, remove].map(Times).map(|it| format!("{:.0} ({:.0})", it.median(), it.worst()));
        let (rotate, same) = (timed(&cluster, "key rotate"), timed(&cluster, "apply"));
        println!(
            "{nodes} nodes: add {add}, remove {remove}, key rotate {rotate:.0}, idle apply {same:.0} ms"
        );
        if nodes == 54 {
            println!("54 to 600: {:.0} ms", timed(&cluster, "add --count 546"));
            println!("key rotate at 600: {:.0} ms", timed(&cluster, "key rotate"));
            let added: Vec<String> = (65..=610).map(|number| format!("n{number}")).collect();
            println!(
                "600 to 54: {:.0} ms",
                timed(&cluster, &format!("remove {}", added.join(" ")))
            );
        }
        println!("the leader and its term stayed: {}", cluster.leader() == before);
    }
}

pub fn under_fire() {
    let (cluster, mut random) = (Cluster::generate("--nodes 5 --lease 300ms"), Random::new(2));
    hm_tests::run(cluster.command("up").args(cluster.scribe())).succeeded();
    (0..200).for_each(|_| cluster.change_under_fire(|bound| random.below(bound)));
    let (status, terms) = (cluster.status(), cluster.terms().len());
    let (version, quorum, nodes) =
        (&status["config_version"], &status["quorum"], cluster.names().len());
    // This is what judges the history.
    drop(cluster);
    println!(
        "200 changes, {terms} terms, version {version}, a quorum of {quorum} of {nodes}; no overlap and no repeated term"
    );
}
