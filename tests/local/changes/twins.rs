//! No machine and port is a member twice, however it is written.

use std::fs;
use std::process::Stdio;

use hm_tests::{Child, Cluster};

/// No name is in every machine's `/etc/hosts`. But every resolver finds this one, and without a name server.
const NAME: &str = "0xc0000209";
const IP_OF_NAME: &str = "192.0.2.9";

#[test]
fn add_and_apply_refuse_a_member_in_another_spelling() {
    let cluster = Cluster::start("--nodes 3");
    let port = cluster.ports.base + 1;
    let file = cluster.read("topology.toml");
    for host in ["LocalHost", "localhost.", "localhost.localdomain", "[::ffff:127.0.0.1]"] {
        cluster.hmctl(&format!("add {host}:{port}")).exited(2).complained("count twice");
        assert_eq!(cluster.read("topology.toml"), file);
    }
    cluster.edit(&format!("127.0.0.1:{}", port + 1), &format!("[::FFFF:7f00:1]:{port}"));
    for command in ["check", "apply", "apply --dry-run", "up"] {
        cluster.hmctl(command).exited(2).complained("count twice");
    }
    assert_eq!(cluster.status()["config_version"], 1);
}

#[test]
fn generate_refuses_a_host_in_two_spellings_and_takes_it_with_two_ports() {
    for (one, other) in [
        ("alpha.test", "Alpha.Test."),
        ("192.0.2.1", "::ffff:192.0.2.1"),
        ("2001:db8::1", "2001:DB8:0:0::0001"),
        ("localhost", "127.0.0.1"),
        (NAME, IP_OF_NAME),
    ] {
        let cluster = Cluster::empty();
        fs::write(cluster.path("hosts"), format!("{one}\n{other}\n")).unwrap();
        cluster.hmctl("generate --hosts hosts").exited(2);
        assert!(!cluster.path("topology.toml").exists());
    }
    let cluster = Cluster::empty();
    fs::write(cluster.path("hosts"), "alpha.test\nalpha.test.:7401\nbeta.test\n").unwrap();
    cluster.ok("generate --hosts hosts").complained("losing alpha.test leaves no majority");
}

#[test]
fn check_refuses_a_name_for_the_ip_address_of_another_member() {
    let cluster = Cluster::empty();
    fs::write(cluster.path("hosts"), "192.0.2.1\n192.0.2.2\n192.0.2.3\n").unwrap();
    cluster.ok("generate --hosts hosts");
    cluster.edit("192.0.2.1", NAME);
    cluster.edit("192.0.2.2", IP_OF_NAME);
    cluster.hmctl("check").exited(2).complained("count twice");
}

#[test]
fn add_refuses_another_address_at_which_a_member_answers() {
    let cluster = Cluster::generate("--nodes 3");
    let port = cluster.ports.base;
    let start_node = |name: &str| {
        let mut node = cluster.hmnode(name);
        node.args((name == "n1").then(|| format!("--listen=0.0.0.0:{port}")));
        Child::spawn(node.stderr(Stdio::null()))
    };
    let _nodes = ["n1", "n2", "n3"].map(start_node);
    cluster.wait_whole(3);
    let add = cluster.hmctl(&format!("add 127.0.0.2:{port}"));
    add.exited(2).complained("the machine and port of n1");
    cluster.wait_whole(3);
}
