//! Failures on every node. With a hold-down of five minutes, a back-off outlasts each test.

use std::fs;

use hm_tests::{Cluster, Signal, descendants, is_alive, signal, wait_for, wait_until};

#[test]
fn a_cluster_that_stalls_again_and_again_has_a_leader_after_each_stall() {
    let cluster = Cluster::start("--nodes 3 --hold-down 5m");
    let daemons = cluster.pids();
    for _ in 0..8 {
        let (leader, term) = cluster.leader();
        cluster.wait_written_above(term - 1);
        let job = descendants(cluster.pid(&leader))[1];
        daemons.iter().for_each(|&pid| signal(pid, Signal::STOP));
        wait_until("the watchdog to kill the job", || !is_alive(job));
        daemons.iter().for_each(|&pid| signal(pid, Signal::CONT));
        cluster.wait_written_above(term);
    }
}

#[test]
fn nodes_that_have_all_crashed_as_leader_go_on_electing() {
    let cluster = Cluster::start("--nodes 3 --hold-down 5m");
    for _ in 0..7 {
        let (leader, term) = cluster.leader();
        cluster.ok(&format!("kill {leader}"));
        cluster.ok(&format!("start {leader}"));
        cluster.wait_written_above(term);
    }
}

#[test]
fn a_job_that_fails_on_every_node_is_tried_on_each_in_turn_with_pauses_until_one_is_mended() {
    let cluster = Cluster::generate("--nodes 3 --hold-down 5m");
    cluster.up_with(
        "",
        "echo $(date +%s%3N) >>starts; while [[ ! -e broken || -e mended-$HM_NODE ]]; do sleep 0.02; done; exit 1",
    );
    fs::write(cluster.path("broken"), "").unwrap();
    let starts: Vec<u64> = wait_for("a second try on two nodes", || {
        let starts = cluster.read("starts").lines().map(|it| it.parse().unwrap()).collect();
        Some(starts).filter(|starts: &Vec<u64>| starts.len() >= 5)
    });
    assert!(starts[4] - starts[2] >= 1500, "it spins: {starts:?}");
    fs::write(cluster.path("mended-n1"), "").unwrap();
    cluster.wait_status("the job to run on n1", |it| it["nodes"][0]["job"]["running"] == true);
}
