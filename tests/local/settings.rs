//! What `up` and `generate` keep from one run to the next.

use std::fs;
use std::process::Stdio;

use hm_tests::{Child, Cluster, wait_until};

#[test]
fn hosts_that_stay_keep_their_nodes_and_a_resize_drops_no_job() {
    let place = Cluster::empty();
    let deploy = |hosts: &str, flags: &str| {
        std::fs::write(place.path("hosts"), hosts.replace(' ', ".invalid\n")).unwrap();
        place.hmctl(&format!("--dir fleet deploy systemd --hosts hosts {flags}"))
    };
    deploy("a b c ", "-- true").succeeded();
    deploy("a c d e ", "--force --same-cluster").exited(2).complained("give that again");
    deploy("a c d e ", "--force --same-cluster -- true").succeeded();
    for (host, node) in [("a", "n1"), ("c", "n3"), ("d", "n4"), ("e", "n5")] {
        let unit = place.read(&format!("fleet/systemd/{host}.invalid/hmnode.service"));
        assert!(unit.contains(&format!("--node={node}")), "{unit}");
    }
    assert!(place.read("fleet/topology.toml").contains("version = 2"));
}

#[test]
fn up_remembers_the_job_until_it_is_told_to_forget() {
    let cluster = Cluster::start("--size 1");
    let (_, term) = cluster.leader();
    cluster.ok("down");
    cluster.hmctl("up -- ./mistyped").exited(2);
    cluster.ok("up --check true").complained("scribe.sh");
    cluster.wait_written_above(term);
    assert_eq!(hm_tests::http::get(cluster.ports.http(6), "/leader").unwrap().0, 200);
    cluster.ok("down");
    cluster.ok("up -- sleep 1000").complained("--check=true");
    cluster.hmctl("up --forget").exited(2).complained("hmctl down");
    cluster.ok("down");
    cluster.ok("up --forget");
    assert!(cluster.node("n6")["job"].is_null());
}

#[test]
fn status_names_a_leader_that_lacks_the_job() {
    let cluster = Cluster::start("--size 1");
    assert!(!cluster.ok("status").stdout.contains("Warning"));
    cluster.ok("kill n5");
    let _bare = Child::spawn(cluster.hmnode("n5").stderr(Stdio::null()));
    wait_until("n5 to follow", || cluster.node("n5")["leader"] == "n6");
    assert_eq!(cluster.node("n5")["notes"][0], "has no job, unlike 5 other nodes");
    cluster.ok("drain n6");
    cluster.ok("status").printed("the leader, n5, was started without the job");
}

#[test]
fn the_same_cluster_keeps_every_setting_that_is_not_given() {
    let flags = "--lease 2s --no-preempt --hold-down 7s --algorithm clustered-ring --groups random";
    let cluster = Cluster::generate(&format!("--size 1 --ids reversed {flags}"));
    let settings = || cluster.read("topology.toml").split("[[node]]").next().unwrap().to_owned();
    let before = settings();
    cluster.ok("generate --force --same-cluster --size 2");
    assert_eq!(settings(), before.replace("size = 1", "size = 2"));
    let first = format!("id = 24\naddress = \"127.0.0.1:{}\"", cluster.ports.base);
    assert!(cluster.read("topology.toml").contains(&first));

    cluster.edit("\"n03\"", "\"witness\"");
    cluster.edit("id = 22\n", "id = 0\n");
    let before = cluster.read("topology.toml");
    cluster.ok("generate --force --same-cluster --lease 3s --preempt true");
    let expected = before.replace("\"2s\"", "\"3s\"").replace("preempt = false", "preempt = true");
    assert_eq!(cluster.read("topology.toml"), expected);

    fs::write(cluster.path("hosts"), "a\nb\nc\nd\ne\nf\n").unwrap();
    cluster.ok("generate --force --same-cluster --hosts hosts");
    cluster.ok("generate --force --same-cluster --hold-down 1s");
    cluster.hmctl("generate --force --same-cluster --size 2").exited(2).complained("--hosts");
    assert!(
        cluster.read("topology.toml").contains(&format!("address = \"f:{}\"", cluster.ports.base))
    );
}
