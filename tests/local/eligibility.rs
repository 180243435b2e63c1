//! Draining, health checks, ID 0, and a top node that flaps.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hm_tests::{Child, Cluster, Signal, children, is_alive, run, signal, wait_for, wait_until};
use serde_json::{Value, json};

#[test]
fn a_drained_node_votes_but_does_not_lead_even_after_a_restart() {
    let cluster = Cluster::start("--size 1 --hold-down 100ms");
    cluster.ok("drain n6").printed("n5 leads");
    cluster.ok("down");
    cluster.up().printed("n5 leads");
    cluster.ok("status").printed("ineligible: drained");
    // Without the vote of n6 these four would not be a majority.
    cluster.ok("kill n1 n2");
    cluster.ok("drain n5").printed("n4 leads");
    cluster.ok("drain n3 n4").complained("no node of the connected majority is eligible");
    cluster.hmctl("drain n1").exited(1).complained("must be running");
    cluster.ok("undrain n6").printed("n6 leads");
}

#[test]
fn a_leader_that_is_stopping_can_be_drained() {
    let cluster = Cluster::generate("--size 1");
    // The job outlasts its SIGTERM until the drain is on the disk.
    let job = "trap 'touch told' TERM; touch ready; until [ -e done ]; do sleep 0.02; done; [ $HM_NODE = n6 ] || exec sleep 1000";
    run(cluster.command("up --stop-grace 10m -- sh -c").arg(job)).succeeded();
    wait_until("the job", || cluster.path("ready").exists());
    signal(cluster.pid("n6"), Signal::TERM);
    wait_until("the handover", || cluster.path("told").exists());
    std::thread::scope(|scope| {
        let drain = scope.spawn(|| cluster.hmctl("drain n6"));
        wait_until("the drain to be stored", || {
            fs::read_to_string(cluster.path("nodes/n6/state")).unwrap().contains("\"drained\":true")
        });
        fs::write(cluster.path("done"), "").unwrap();
        // The node may be gone before it is asked again, but its disk is not to blame.
        let ran = drain.join().unwrap();
        assert!(
            ran.stdout.contains("n6 is drained") || ran.stderr.contains("n6 went before"),
            "{ran:?}"
        );
    });
}

#[test]
fn a_failing_or_hanging_check_hands_over_and_says_why() {
    let cluster = Cluster::generate("--size 1 --hold-down 100ms");
    let check = "if [ -e sick-$HM_NODE ]; then echo no database; exit 7; fi; if [ -e stuck-$HM_NODE ]; then sleep 1000; fi";
    let mut up = cluster.command("up --check");
    up.env("HM_CHECK_INTERVAL", "100ms")
        .env("HM_CHECK_TIMEOUT", "1s")
        .arg(check)
        .args(cluster.scribe());
    run(&mut up).succeeded();
    cluster.wait_leader("n6");

    fs::write(cluster.path("sick-n6"), "").unwrap();
    cluster.wait_leader("n5");
    cluster.ok("status n6").printed("health check not passing (exit status: 7: no database)");
    cluster.wait_log("n6", "released office");

    fs::write(cluster.path("stuck-n5"), "").unwrap();
    cluster.wait_leader("n4");
    cluster.ok("status n5").printed("no result within 1s");
    let stuck = wait_for("a stuck check", || {
        children(cluster.pid("n5")).into_iter().flat_map(children).next()
    });
    wait_until("the stuck check to be killed", || !is_alive(stuck));

    fs::remove_file(cluster.path("sick-n6")).unwrap();
    cluster.wait_leader("n6");
}

#[test]
fn a_node_with_id_zero_only_votes_and_routes() {
    let cluster = Cluster::generate("--size 1");
    cluster.edit("id = 6\n", "id = 0\n");
    cluster.up().printed("n5 leads");
    assert_eq!(cluster.node("n6")["ineligible"], "zero-id");
}

#[test]
fn a_crash_looping_top_node_takes_over_only_when_stable_and_never_with_preemption_off() {
    for (flags, takes_over) in [("--hold-down 10m", true), ("--no-preempt --hold-down 0s", false)] {
        let cluster = Cluster::start(flags);
        cluster.ok("kill-leader");
        let before = cluster.leader();
        for _ in 0..5 {
            cluster.ok("start n54");
            let notes = cluster.node("n54")["notes"].to_string();
            assert_eq!(notes.contains("takes over in"), takes_over, "{notes}");
            cluster.ok("kill n54");
        }
        assert_eq!(cluster.leader(), before);
        if takes_over {
            cluster.edit("\"10m\"", "\"1s\"");
            cluster.ok("start n54");
            cluster.wait_leader("n54");
        }
    }
}

#[test]
fn watch_prints_each_change_of_leader_and_link() {
    let cluster = Cluster::start("--size 1 --no-preempt");
    let mut watch = Child::spawn(cluster.command("watch --json").stdout(Stdio::piped()));
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut expect = |mut wanted: Vec<Value>| {
        while !wanted.is_empty() {
            let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            wanted.retain(|fields| {
                fields.as_object().unwrap().iter().any(|(key, value)| event[key] != *value)
            });
        }
    };
    expect(vec![json!({ "event": "leader", "leader": "n6" })]);
    cluster.ok("kill-leader");
    expect(vec![json!({ "ends": ["n5", "n6"], "up": false }), json!({ "leader": "n5" })]);
    cluster.ok("start n6");
    expect(vec![json!({ "ends": ["n5", "n6"], "up": true }), json!({ "node": "n6", "up": true })]);

    // It ends quietly when its reader has gone.
    drop(lines);
    cluster.ok("kill n1");
    assert!(watch.0.wait().unwrap().success());
}
