//! A node whose ID is 0 has no duties, whatever flags it is given.

use std::fs;
use std::process::Stdio;

use hm_tests::{Child, Cluster, Signal, children, run, signal, wait_until};

#[test]
fn a_witness_runs_nothing_and_the_duties_follow_a_change_of_ids() {
    let cluster = Cluster::generate("--nodes 3 --witness n3 --lease 2s");
    let mut up = cluster.command("up --check-interval 50ms");
    up.args(["--check", "touch checked-$HM_NODE", "--on-follow", "touch followed-$HM_NODE"]);
    run(up.args(cluster.scribe())).succeeded().printed("n2 leads");
    let term = cluster.wait_written_above(0);
    wait_until("n1 to follow", || cluster.path("followed-n1").exists());
    assert!(!cluster.path("checked-n3").exists() && !cluster.path("followed-n3").exists());
    let witness = cluster.node("n3");
    assert!(witness["job"].is_null() && witness["duties"].is_null(), "{witness}");

    cluster.edit("id = 0", "id = 9");
    cluster.edit("id = 1", "id = 0");
    cluster.ok("apply");
    cluster.wait_successor("n3");
    wait_until("n1 to drop its duties", || {
        let node = cluster.node("n1");
        node["ineligible"] == "zero-id" && node["job"].is_null()
    });
    assert_eq!(cluster.leader(), ("n2".into(), term));
    assert_eq!(cluster.node("n3")["pid"], witness["pid"]);

    cluster.ok("drain n2").printed("n3 leads");
    cluster.wait_written_above(term);
}

#[test]
fn a_witness_starts_without_the_job_and_once_it_has_an_id_votes_on_until_that_is_installed() {
    let cluster = Cluster::generate("--nodes 3 --witness n3 --lease 2s");
    cluster.ok("up");
    cluster.ok("kill --signal term n3");
    let mut node = cluster.hmnode("n3");
    let _node = Child::spawn(node.args(["--", "./job", "1000"]).stderr(Stdio::null()));
    cluster.wait_status("n3 to vote", |status| status["agreeing"] == 3);

    cluster.edit("id = 0", "id = 9");
    cluster.ok("apply");
    wait_until("n3 to say why it cannot lead", || {
        cluster.hmctl("status n3").stdout.contains("the job cannot be found")
    });
    assert_eq!(cluster.node("n3")["ineligible"], "unhealthy");

    std::os::unix::fs::symlink("/bin/sleep", cluster.path("job")).unwrap();
    wait_until("n3 to take over", || cluster.hmctl("transfer n3").code == Some(0));
    wait_until("its job", || cluster.node("n3")["job"]["running"] == true);
}

#[test]
fn a_leader_that_comes_back_as_a_witness_does_its_pending_release() {
    let cluster = Cluster::generate("--nodes 3 --lease 2s");
    let mut up = cluster.command("up --stop-time 0s");
    up.args(["--on-acquire", "touch held-$HM_NODE", "--on-release", "rm -f held-$HM_NODE"]);
    run(&mut up).succeeded().printed("n3 leads");
    wait_until("the acquire hook", || fs::exists(cluster.path("held-n3")).unwrap());
    let daemon = cluster.pid("n3");
    signal(daemon, Signal::STOP);
    children(daemon).into_iter().chain([daemon]).for_each(|pid| signal(pid, Signal::KILL));
    cluster.wait_leader("n2");

    cluster.edit("id = 3", "id = 0");
    cluster.ok("apply");
    cluster.ok("start n3");
    wait_until("the release", || !fs::exists(cluster.path("held-n3")).unwrap());
    wait_until("n3 to be a witness", || cluster.node("n3")["ineligible"] == "zero-id");
}
