//! `hmctl history`.

use std::fs;

use hm_tests::{Cluster, program, run, wait_for, wait_until};
use serde_json::Value;

/// Waits until the last change has this cause, and returns it.
#[track_caller]
fn last(cluster: &Cluster, from: &str, to: &str, cause: &str) -> Value {
    wait_for(&format!("{cause} from {from} to {to}"), || {
        let last = cluster.ok("history --json").json().as_array().unwrap().last().cloned()?;
        (last["from"] == from && last["to"] == to && last["cause"] == cause).then_some(last)
    })
}

#[test]
fn every_cause_is_told_by_a_bare_majority_after_a_restart() {
    let cluster = Cluster::generate("--nodes 5 --hold-down 100ms");
    let mut up = cluster.command("up --check-interval 20ms --check-failures 1 --check");
    up.arg("[ ! -e sick-$HM_NODE ] || { echo disk is full; false; }");
    run(up.args(["--", "sh", "-c", "until rm fail 2>&-; do sleep 0.02; done; exit 4"])).succeeded();

    cluster.ok("kill-leader");
    let crash = last(&cluster, "n5", "n4", "crash");
    cluster.wait_log("n4", "took over from n5, with a gap of");
    cluster.ok("start n5");
    cluster.wait_successor("n5");
    cluster.ok("kill-leader --signal power");
    let silence = last(&cluster, "n4", "n5", "silence");
    assert!(
        silence["gap_ms"].as_f64() > Some(400.0) && crash["gap_ms"].is_number(),
        "{silence} {crash}"
    );
    cluster.ok("start n4");
    cluster.wait_log("n4", "n5 leads");
    assert_eq!(last(&cluster, "n4", "n5", "silence")["gap_ms"], silence["gap_ms"]);
    cluster.ok("kill n4");
    cluster.ok("drain n5");
    last(&cluster, "n5", "n3", "drain");
    cluster.wait_successor("n2");
    fs::write(cluster.path("sick-n3"), "").unwrap();
    assert_eq!(
        last(&cluster, "n3", "n2", "failed-check")["detail"],
        "exit status: 1: disk is full"
    );
    cluster.wait_log("n2", "failed check (exit status: 1: disk is full)");
    cluster.ok("transfer n1");
    last(&cluster, "n2", "n1", "transfer");
    cluster.wait_successor("n2");
    fs::write(cluster.path("fail"), "").unwrap();
    assert_eq!(
        last(&cluster, "n1", "n2", "failed-duty")["detail"],
        "the job ended: exit status: 4"
    );

    cluster.ok("down");
    cluster.ok("history").printed("first leader");
    let history = || -> Vec<[Value; 5]> {
        let changes = cluster.ok("history --json").json();
        let fields =
            |it: &Value| ["cause", "term", "from", "to", "detail"].map(|key| it[key].clone());
        changes.as_array().unwrap().iter().map(fields).collect()
    };
    let told = history();
    // The two that know best why they went are lost.
    for name in ["n2", "n3"] {
        fs::remove_file(cluster.path(&format!("nodes/{name}/history"))).unwrap();
    }
    cluster.ok("start n1 n4 n5");
    cluster.leader();
    assert_eq!(told.len(), 7, "{told:?}");
    assert!(history().starts_with(&told), "{told:?}");
    wait_until("the restart", || history().get(told.len()).is_some_and(|it| it[0] == "stop"));
}

#[test]
fn a_preemption_and_a_removal_are_told_and_a_cluster_that_never_ran_has_no_history() {
    let cluster = Cluster::generate("--nodes 4 --hold-down 100ms");
    cluster.hmctl("history").exited(1).complained("no node answers");
    cluster.ok("up");
    cluster.ok("kill-leader --signal term");
    last(&cluster, "n4", "n3", "stop");
    cluster.ok("start n4");
    last(&cluster, "n3", "n4", "preemption");
    cluster.wait_successor("n3");
    cluster.ok("remove n4");
    last(&cluster, "n4", "n3", "removal");
}

#[test]
fn a_huge_file_costs_no_memory_and_its_last_changes_are_told() {
    let cluster = Cluster::generate("--nodes 1");
    cluster.ok("up");
    cluster.ok("down");
    let path = cluster.path("nodes/n1/history");
    let written = fs::read(&path).unwrap();
    fs::write(&path, written.repeat(185_000_000 / written.len())).unwrap();
    // One line with no end, which takes no room on the disk.
    fs::File::create(cluster.path("nodes/n1/history.1")).unwrap().set_len(1 << 30).unwrap();

    // With no node running, hmctl reads the files itself.
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -d 100000; exec "$0" history"#]).arg(program("hmctl"));
    run(limited.env("HM_DIR", cluster.dir())).succeeded().printed("first leader");

    cluster.ok("up");
    last(&cluster, "n1", "n1", "stop");
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.pid("n1"))).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kb: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kb < 50_000, "the node took {peak_kb} kB");
}

#[test]
fn up_elects_only_the_highest_node_though_its_check_is_the_slowest() {
    let cluster = Cluster::generate("--nodes 3");
    for starts in 1..=2 {
        let mut up = cluster.command("up --check");
        run(up.arg("[ $HM_NODE != n3 ] || sleep 2").args(cluster.scribe()))
            .succeeded()
            .printed("n3 leads");
        assert_eq!(cluster.terms().len(), starts);
        cluster.ok("down");
    }
}
