//! Nodes that have topology files of their own, as they do on real machines.

use std::fs;
use std::process::{Command, Stdio};

use hm_tests::{Child, Cluster, Signal, program, run, signal, wait_until};

/// Starts a node by hand, with its own copy of the folder's file as that is now.
fn start(cluster: &Cluster, name: &str) -> Child {
    copy_file(cluster, name);
    restart(cluster, name)
}

fn copy_file(cluster: &Cluster, name: &str) {
    fs::create_dir_all(cluster.path(&format!("nodes/{name}"))).unwrap();
    fs::copy(cluster.path("topology.toml"), cluster.path(&format!("{name}.toml"))).unwrap();
}

fn restart(cluster: &Cluster, name: &str) -> Child {
    let mut node = cluster.hmnode(name);
    node.arg(format!("--topology={name}.toml")).arg(format!("--log-file=nodes/{name}/log"));
    Child::spawn(node.args(cluster.scribe()).stderr(Stdio::null()))
}

fn three() -> (Cluster, Vec<Child>) {
    let cluster = Cluster::generate("--nodes 3");
    let nodes = ["n1", "n2", "n3"].map(|name| start(&cluster, name));
    cluster.wait_written_above(0);
    cluster.wait_status("all to remember", |it| !it.to_string().contains("\"empty\":true"));
    (cluster, nodes.into())
}

/// The folder's file with more nodes, made without the cluster.
fn grow(cluster: &Cluster, more: usize) {
    let other = Cluster::empty();
    // On an address where nothing runs, only the file changes.
    let moved = cluster.read("topology.toml").replace("127.0.0.1", "127.0.0.9");
    fs::write(other.path("topology.toml"), moved).unwrap();
    fs::write(other.path("cluster.key"), format!("hmkey1:{}", "0".repeat(64))).unwrap();
    other.ok(&format!("add --count {more}"));
    let grown = other.read("topology.toml").replace("127.0.0.9", "127.0.0.1");
    fs::write(cluster.path("topology.toml"), grown).unwrap();
}

#[test]
fn new_machines_with_a_hand_grown_file_never_elect_by_themselves() {
    for version in ["version = 1", "version = 2"] {
        let (cluster, old) = three();
        let before = cluster.leader();
        old.iter().for_each(|node| signal(node.pid(), Signal::STOP));
        grow(&cluster, 6);
        cluster.edit("version = 1", version);
        let _new: Vec<Child> = (4..=9).map(|it| start(&cluster, &format!("n{it}"))).collect();
        cluster.wait_log("n9", "every node in reach is empty");
        assert_eq!(cluster.terms(), [before.1]);

        old.iter().for_each(|node| signal(node.pid(), Signal::CONT));
        if version.ends_with('1') {
            let is_refused = |it: u32| cluster.log(&format!("n{it}")).contains("which lacks");
            wait_until("a new node to be refused", || (4..=9).any(is_refused));
            assert_eq!(cluster.wait_whole(3)["config_version"], 1);
            cluster.ok("status").printed("it would add n");
            cluster.ok("apply");
        }
        cluster.wait_whole(9);
    }
}

#[test]
fn a_cluster_grows_past_its_majority_once_the_new_machines_start() {
    let cluster = Cluster::generate("--nodes 1");
    let _first = start(&cluster, "n1");
    let before = cluster.leader();
    cluster.hmctl("add --count 2").exited(1).complained("start them; they then propose");
    let _more = ["n2", "n3"].map(|name| start(&cluster, name));
    cluster.wait_whole(3);
    assert_eq!(cluster.leader(), before);
    cluster.ok("status n1").printed("it has read version 1 of the topology");
}

#[test]
fn a_newer_file_is_proposed_on_a_hangup_and_a_bad_one_changes_nothing() {
    let (cluster, nodes) = three();
    let before = cluster.leader();
    fs::write(cluster.path("n1.toml"), "size = ").unwrap();
    signal(nodes[0].pid(), Signal::HUP);
    cluster.wait_log("n1", "keeping what was read before: n1.toml:1");
    cluster.edit("\"500ms\"", "\"800ms\"");
    copy_file(&cluster, "n1");
    signal(nodes[0].pid(), Signal::HUP);
    cluster.wait_log("n1", "not in force (change lease from 500ms to 800ms)");
    assert_eq!(cluster.status()["lease_ms"], 500.0);

    cluster.edit("version = 1", "version = 7");
    copy_file(&cluster, "n1");
    signal(nodes[0].pid(), Signal::HUP);
    cluster.wait_status("the change", |it| it["config_version"] == 7 && it["lease_ms"] == 800.0);
    assert_eq!(cluster.leader(), before);
}

#[test]
fn a_node_that_was_down_catches_up_or_learns_that_it_has_been_removed() {
    let (cluster, mut nodes) = three();
    cluster.ok("add");
    cluster.ok("add");
    nodes.extend(["n4", "n5"].map(|name| start(&cluster, name)));
    cluster.wait_whole(5);
    nodes.drain(..2).for_each(drop);
    cluster.ok("remove n2");
    let mut removed = restart(&cluster, "n2");
    assert_eq!(removed.wait().code(), Some(2));
    cluster.wait_log("n2", "n2 has been removed from the cluster: version 4");

    cluster.ok("add");
    let _sixth = start(&cluster, "n6");
    cluster.wait_status("n6 to join", |status| status["agreeing"] == 4);
    cluster.ok("remove n3");
    assert!(nodes[0].wait().success());
    cluster.wait_log("n3", "has been removed");
    // Every node that its file and its state know of has gone.
    let _first = restart(&cluster, "n1");
    cluster.wait_whole(4);
}

#[test]
fn an_embedded_node_is_added_leads_and_is_removed() {
    let (cluster, _nodes) = three();
    cluster.ok("add");
    let mut embedded = Command::new(program("embedded"));
    embedded.current_dir(cluster.dir()).args(["topology.toml", "n4", "own"]);
    let mut embedded = Child::spawn(embedded.stdout(Stdio::piped()));
    let lines = embedded.lines();
    cluster.wait_whole(4);
    cluster.ok("key rotate");
    wait_until("n4 to take over", || run(&mut cluster.command("transfer n4")).code == Some(0));
    lines.find("its work", |line| line.contains("leading"));
    cluster.ok("remove n4");
    lines.find("its end", |line| line.contains("Handover"));
    assert!(embedded.wait().success());
}

#[test]
fn a_node_does_not_propose_a_file_that_has_a_member_twice() {
    let (cluster, nodes) = three();
    let port = cluster.ports.base;
    cluster.edit(&format!("127.0.0.1:{}", port + 2), &format!("localhost.:{}", port + 1));
    cluster.edit("version = 1", "version = 2");
    copy_file(&cluster, "n1");
    signal(nodes[0].pid(), Signal::HUP);
    cluster.wait_log("n1", "would count twice");
    assert_eq!(cluster.status()["config_version"], 1);
}
