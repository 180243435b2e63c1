//! The steps of `docs/operations.md`, run as they are written.

use std::fs;
use std::process::Command;

use hm_tests::{Cluster, doc_block, program, run};

/// Runs the block that contains `marker`, beside a cluster whose folder stands in for `.hm`.
fn follow(cluster: &Cluster, marker: &str) {
    let base = cluster.ports.base;
    let script = doc_block("operations.md", marker)
        .replace(".hm/", "./")
        .replace("7400", &base.to_string())
        .replace("7406", &(base + 6).to_string())
        .replace("7500", &cluster.ports.spare(0).to_string());
    let path = format!(
        "{}:{}",
        program("hmctl").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut bash = Command::new("bash");
    run(bash
        .current_dir(cluster.dir())
        .env("HM_DIR", ".")
        .env("PATH", path)
        .args(["-euc", &script]))
    .succeeded();
}

fn wait_whole(cluster: &Cluster, leader: &str) -> u64 {
    cluster.wait_status("every link", |status| {
        let nodes = status["nodes"].as_array().unwrap();
        let mut links = nodes.iter().flat_map(|node| node["links"].as_array().unwrap());
        status["agreeing"] == nodes.len() && links.all(|link| link["up"] == true)
    });
    cluster.wait_leader(leader)
}

#[test]
fn a_rolling_restart_moves_the_leader_only_for_its_own_turn_and_return() {
    // The long lease keeps a busy machine from moving the leader too.
    let cluster = Cluster::generate("--lease 2s --hold-down 1s");
    cluster.ok("up");
    let (old, (_, first)) = (cluster.pid("n01"), cluster.leader());
    follow(&cluster, "for node in");
    let last = wait_whole(&cluster, "n54");
    assert_ne!(cluster.pid("n01"), old);
    cluster.wait_log("n54", &format!("became leader term={last}"));
    let later: Vec<u64> = cluster.terms().into_iter().filter(|&term| term > first).collect();
    assert_eq!(later.len(), 2, "{later:?}");
    cluster.wait_log("n53", &format!("became leader term={}", later[0]));
}

#[test]
fn a_machine_an_address_and_an_id_change_while_the_cluster_runs() {
    let cluster = Cluster::start("--hold-down 200ms --preempt true");
    let term = wait_whole(&cluster, "n54");
    follow(&cluster, "rm -r");
    follow(&cluster, "7500");
    assert_eq!(wait_whole(&cluster, "n54"), term);
    assert!(
        cluster.node("n07")["address"]
            .as_str()
            .unwrap()
            .ends_with(&cluster.ports.spare(0).to_string())
    );
    follow(&cluster, "id = 99");
    wait_whole(&cluster, "n07");
}

#[test]
fn an_edit_that_a_running_node_has_not_read_is_named_with_its_remedy() {
    let cluster = Cluster::start("--size 1");
    let edited = |from: &str, to: &str, check: &dyn Fn()| {
        cluster.edit(from, to);
        check();
        cluster.edit(to, from);
    };
    edited("id = 2\n", "id = 99\n", &|| {
        cluster.ok("status n2").printed("n2, ID 2").printed("a restart will give it ID 99");
        cluster.up().complained("n2 still runs with ID 2");
    });
    let address = |port: u16| format!(":{port}\"");
    edited(&address(cluster.ports.base), &address(cluster.ports.spare(0)), &|| {
        cluster.hmctl("status n1").exited(1).printed("it runs, but not at this address");
    });
    edited("\"n6\"", "\"top\"", &|| {
        cluster.hmctl("up").exited(2).complained("rename the folder too");
    });
    edited("\"500ms\"", "\"1s\"", &|| {
        cluster.ok("kill n2");
        for command in ["start n2", "up"] {
            cluster.hmctl(command).exited(1).complained("500ms, not 1s); run `hmctl down`");
        }
    });
}

#[test]
fn the_lease_the_key_and_the_size_change_and_terms_carry_on() {
    let cluster = Cluster::start("");
    let key = fs::read(cluster.path("cluster.key")).unwrap();
    let mut term = cluster.leader().1;
    for (marker, leader) in [("lease = ", "n54"), ("hmkey1", "n54"), ("--restamp", "n96")] {
        follow(&cluster, marker);
        assert!(
            wait_whole(&cluster, leader) > std::mem::replace(&mut term, cluster.leader().1),
            "{marker}"
        );
    }
    assert_ne!(fs::read(cluster.path("cluster.key")).unwrap(), key);
}
