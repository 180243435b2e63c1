//! Any live majority elects, from one node up. `cargo bench --bench peers -- minorities` times it.

use std::fs;
use std::process::Stdio;

use hm_tests::http::get;
use hm_tests::{Child, Cluster, Signal, bridge_ends, wait_until, worst_cuts};
use serde_json::Value;

/// Waits until every node that has not been struck names one of themselves, with its job running.
fn wait_survivors(cluster: &Cluster, struck: &[usize]) -> Value {
    let status = cluster.wait_status(&format!("a leader without {struck:?}"), |status| {
        let nodes = status["nodes"].as_array().unwrap();
        let is_gone = |&number: &usize| nodes[number - 1]["state"] == "unreachable";
        let has_noticed = |node: &Value| {
            let mut links = node["links"].as_array().unwrap().iter().filter(|it| it["up"] == true);
            links.all(|link| !struck.iter().any(|&it| link["neighbour"] == nodes[it - 1]["name"]))
        };
        struck.iter().all(is_gone)
            && status["agreeing"] == nodes.len() - struck.len()
            && nodes.iter().all(|node| has_noticed(node) && node["cut_off"] == false)
    });
    cluster.wait_written_above(status["term"].as_u64().unwrap() - 1);
    status
}

#[test]
fn the_worst_26_of_54_are_bridged_and_a_healed_mesh_has_only_its_links() {
    let cluster = Cluster::start("");
    for (cut, how) in
        worst_cuts(&cluster.status()).iter().zip([Signal::STOP, Signal::KILL, Signal::KILL])
    {
        cluster.strike(cut, how);
        wait_survivors(&cluster, cut);
        cluster.wait_status("no node to have over two bridges", |status| {
            let mut nodes = status["nodes"].as_array().unwrap().iter();
            bridge_ends(status) > 0
                && nodes.all(|node| node["bridges"].as_array().unwrap().len() <= 2)
        });
        cluster.up();
        cluster.wait_status("the bridges to close", |status| bridge_ends(status) == 0);
    }
}

#[test]
fn every_algorithm_elects_the_highest_survivor_across_bridges() {
    for algorithm in ["honeycomb", "clustered-ring", "ring"] {
        let cluster = Cluster::start(&format!("--size 2 --algorithm {algorithm}"));
        let mut struck = vec![2, 4, 7, 9, 11, 14, 16, 18, 21, 22, 24];
        cluster.strike(&struck, Signal::KILL);
        assert_eq!(wait_survivors(&cluster, &struck)["leader"], "n23", "{algorithm}");
        struck.push(23);
        cluster.hmctl("kill-leader").exited(1).complained("only 12 of 24 nodes answer");
    }
}

#[test]
fn every_minority_of_3_5_and_6_nodes_is_survived() {
    for count in [3, 5, 6] {
        let cluster = Cluster::start(&format!("--nodes {count} --lease 300ms"));
        let sets = (1..1_u32 << count).filter(|set| 2 * set.count_ones() < count);
        for (nth, set) in sets.enumerate() {
            let struck: Vec<usize> =
                (1..=count as usize).filter(|n| set & (1 << (n - 1)) != 0).collect();
            // The benchmark does both to each set.
            cluster.strike(&struck, [Signal::KILL, Signal::STOP][nth % 2]);
            wait_survivors(&cluster, &struck);
            cluster.up();
        }
    }
}

#[test]
fn one_node_leads_alone_and_two_are_told_that_they_survive_nothing() {
    let one = Cluster::start("--nodes 1");
    one.ok("status").printed("Leader n1");
    let (_, term) = one.leader();
    one.hmctl("kill-leader").exited(1);
    one.up();
    one.wait_written_above(term);

    let two = Cluster::empty();
    two.ok(&format!("generate --nodes 2 --base-port {}", two.ports.base))
        .complained("no failure is survived");
    two.ok("check").printed("No failure is survived");
    two.up().printed("n2 leads");
    for count in 1..=5 {
        two.ok(&format!("sim --nodes {count}")).printed(&format!("n{count} is elected"));
        for target in ["compose", "kubernetes"] {
            Cluster::empty().ok(&format!("deploy {target} --nodes {count}"));
        }
    }
}

#[test]
fn check_and_generate_reason_by_host_and_a_witness_never_leads() {
    let place = Cluster::empty();
    fs::write(place.path("hosts"), "a\nb\nc\n").unwrap();
    place.hmctl("generate --hosts hosts --witness d").exited(2).complained("no node is at");
    assert_eq!(place.ok("deploy systemd --hosts hosts --witness C").stderr, "");
    assert!(place.read("topology.toml").contains("id = 0\naddress = \"c:7400\""));
    place.ok("check").printed("survives any 1 failed node");
    fs::write(place.path("hosts"), "a\na:7401\nb\nc\n").unwrap();
    place.ok("generate --force --hosts hosts").complained("losing a leaves no majority");
    place.ok("check").complained("losing a leaves no majority");

    let cluster = Cluster::start("--nodes 3 --witness n3");
    assert_eq!(cluster.ok("kill-leader --json").json()["new"], "n1");
}

#[test]
fn status_watch_and_metrics_show_a_bridge() {
    let cluster = Cluster::start("--size 1");
    let mut watch = Child::spawn(cluster.command("watch").stdout(Stdio::piped()));
    let lines = watch.lines();
    lines.find("the leader", |line| line.contains("n6 leads"));
    cluster.ok("kill n2 n4");
    lines.find("a bridge", |line| line.contains("bridge n1 - n3 is up"));
    assert!(cluster.node("n1")["bridges"].to_string().contains("n3"));
    // n1 may have a bridge to the leader too, and either may have come first.
    cluster.ok("status --mesh").printed("Bridges: n1=").printed(" n1=n3").printed(" n1= ");
    assert!(
        get(cluster.ports.http(1), "/metrics")
            .unwrap()
            .1
            .lines()
            .any(|line| line.starts_with("hm_bridges ") && line != "hm_bridges 0")
    );
    cluster.up();
    lines.find("its end", |line| line.contains("bridge n1 - n3 is closed"));
    wait_until("the metric", || {
        get(cluster.ports.http(1), "/metrics").unwrap().1.contains("hm_bridges 0")
    });
}
