//! Nodes with no state: a new cluster, and wiped disks.

use std::fs;
use std::process::Stdio;

use hm_tests::{Child, Cluster, wait_until};

#[test]
fn a_new_cluster_says_whom_it_awaits_and_elects_on_the_operators_word() {
    let cluster = Cluster::generate("--nodes 5");
    let start = |name: &str| {
        let log = format!("--log-file={name}.log");
        Child::spawn(cluster.hmnode(name).arg(log).stderr(Stdio::null()))
    };
    let mut nodes = vec![start("n1"), start("n2")];
    wait_until("both to answer", || cluster.hmctl("status").stdout.contains("only 2 of 5"));
    cluster.hmctl("bootstrap").exited(1).complained("a majority is 3");
    nodes.push(start("n4"));
    wait_until("the log", || cluster.read("n4.log").contains("waiting for n3 n5. Start them"));
    cluster.hmctl("status").exited(1).printed("waiting for n3 n5").printed("hmctl bootstrap");

    cluster.ok("bootstrap").complained("terms can repeat").printed("n4 leads");
    cluster.hmctl("bootstrap").exited(1).complained("hears a leader");
    nodes.push(start("n3"));
    wait_until("n3 to learn the term", || cluster.node("n3")["empty"] == false);
}

#[test]
fn a_leader_can_be_killed_as_soon_as_up_returns() {
    for flags in ["--nodes 3", "--size 1", "--size 3"] {
        let cluster = Cluster::generate(flags);
        cluster.ok("up");
        cluster.ok("kill-leader").printed("became leader");
    }
}

#[test]
fn a_wiped_node_lets_no_term_be_used_again() {
    let cluster = Cluster::start("--nodes 7");
    cluster.ok("kill n1 n2 n3");
    for leader in ["n7", "n6", "n5"] {
        cluster.ok(&format!("drain {leader}"));
    }
    let term = cluster.wait_leader("n4");
    cluster.wait_written_above(term - 1);
    cluster.ok("kill n4 n5 n6 n7");
    fs::remove_file(cluster.path("nodes/n4/state")).unwrap();
    cluster.ok("start n1 n2 n3 n4");
    cluster.wait_log("n4", "waiting for n5 n6 n7. Start them");
    cluster.hmctl("status").exited(1).printed("(empty: n4)").printed("used twice");
    cluster.ok("start n5");
    cluster.wait_written_above(term);
}
