//! Folders that earlier releases wrote. Never edit a fixture: a new format gets a new one.

use std::fs;
use std::process::Command;

use hm_tests::{Cluster, root, run};

/// The term in every state file of the fixture.
const TERM: u64 = 4;

#[test]
fn a_folder_of_0_1_0_opens_with_its_term_its_drain_and_its_job() {
    let cluster = Cluster::empty();
    let fixture = root().join("tests/fixtures/0.1.0/.");
    run(Command::new("cp").arg("-r").arg(fixture).arg(cluster.dir())).succeeded();
    fs::write(cluster.path("cluster.key"), format!("hmkey1:{}\n", "5a".repeat(32))).unwrap();
    for offset in 0..6 {
        let port = |base: u16| format!(":{}\"", base + offset);
        cluster.edit(&port(7400), &port(cluster.ports.base));
    }
    cluster.ok("check").printed("after 200ms, even of a leader that runs a job");

    cluster.ok("start n6");
    let alone = cluster.node("n6");
    assert_eq!((&alone["term"], &alone["ineligible"]), (&TERM.into(), &"drained".into()));
    // They remember, so a bare majority is enough.
    cluster.ok("start n1 n3 n5");
    cluster.wait_leader("n5");
    cluster.ok("down");
    cluster.ok("up").printed("n5 leads");
    assert!(cluster.leader().1 > TERM);
    assert_eq!(cluster.node("n6")["ineligible"], "drained");
    cluster.wait_log("n5", "job started");

    let before = cluster.leader();
    cluster.ok("remove n1");
    assert_eq!((cluster.leader(), &cluster.node("n6")["ineligible"]), (before, &"drained".into()));
    assert!(cluster.read("topology.toml").contains("format = 2"));
}
