//! Faults of a real network, between namespaces. The shared-file job judges overlap throughout.

use std::fs;
use std::time::Duration;

use hm_tests::{Child, Network, program, run, wait_until};

fn start(count: usize, flags: &str) -> Network {
    Network::start(count, flags, Duration::ZERO)
}

/// Waits until these nodes know of no leader.
fn wait_leaderless(network: &Network, numbers: impl Iterator<Item = usize> + Clone) {
    network.cluster.wait_status("no leader", |status| {
        numbers.clone().all(|number| status["nodes"][number - 1]["leader"].is_null())
    });
}

fn wait_whole(network: &Network, leader: usize) {
    network.cluster.wait_status("every node to follow the highest", |status| {
        status["leader"] == network.name(leader)
            && status["agreeing"] == status["nodes"].as_array().unwrap().len()
    });
}

#[test]
fn only_the_larger_side_of_a_split_has_a_leader() {
    let mut network = start(54, "--hold-down 200ms");
    // 30 against 24 with the leader on the larger side, then on the smaller; then 27 against 27.
    type Side = fn(usize) -> bool;
    let splits: [(Side, Option<&str>); 3] =
        [(|n| n > 24, Some("n54")), (|n| n <= 30, Some("n30")), (|n| n <= 27, None)];
    for (side, leader) in splits {
        let before = network.cluster.leader();
        network.block(|from, to| side(from) != side(to));
        wait_leaderless(&network, (1..=54).filter(|&n| leader.is_none() || !side(n)));
        match leader {
            Some("n54") => assert_eq!(network.cluster.leader(), before),
            Some(leader) => {
                _ = network.cluster.wait_written_above(network.cluster.wait_leader(leader) - 1)
            }
            None => {
                _ = network
                    .cluster
                    .hmctl("status")
                    .exited(1)
                    .printed("the largest connected group has 27")
            }
        }
        let map = network.cluster.hmctl("status --mesh").stdout;
        assert!(map.split("[leader]").next().unwrap().contains(" ✗ "), "no broken link in {map}");
        assert!(leader.is_none() || network.cluster.status()["agreeing"].as_u64() <= Some(30));
        network.heal();
        network.cluster.ok("undrain n54");
        wait_whole(&network, 54);
    }
}

#[test]
fn cutting_and_flapping_each_link_keeps_leader_and_term() {
    let mut network = start(10, "");
    let before = network.cluster.leader();
    for (one, other) in network.links() {
        for _flap in 0..2 {
            network.block(|from, to| (from.min(to), from.max(to)) == (one, other));
            network.wait_link(one, other, false);
            network.heal();
            network.wait_link(one, other, true);
        }
    }
    assert_eq!((network.cluster.leader(), network.cluster.terms().len()), (before, 1));
}

#[test]
fn a_top_node_that_only_hears_or_only_speaks_stays_out() {
    let mut network = start(24, "--hold-down 100ms");
    let directions: [fn(usize, usize) -> bool; 2] = [|_, to| to == 24, |from, _| from == 24];
    for direction in directions {
        let retries = network.cluster.log("n24").matches("election over").count();
        network.block(direction);
        let term = network.cluster.wait_leader("n23");
        wait_until("n24 to try again", || {
            network.cluster.log("n24").matches("election over").count() > retries + 1
        });
        assert_eq!(network.cluster.leader(), ("n23".into(), term));
        network.heal();
        network.cluster.ok("undrain n24");
        wait_whole(&network, 24);
    }
}

#[test]
fn a_leader_that_gets_too_few_replies_gives_up() {
    let mut network = start(24, "");
    network.block(|from, to| from <= 19 && to > 19);
    network.cluster.wait_leader("n19");
    network.cluster.wait_log("n24", "lost the lease");
}

#[test]
fn grants_that_arrive_late_make_no_leader() {
    // The long lease leaves time to step in between the nominee's claim and its majority.
    let mut network = start(24, "--lease 3s --no-preempt");
    network.block(|from, _| from == 24);
    network.kill(24);
    network.cluster.wait_log("n23", "nominated");
    network.block(|_, to| to == 23);
    network.cluster.wait_leader("n22");
    network.heal();
    network.wait_link(23, 22, true);
    network.cluster.wait_status("n23 to follow", |status| status["agreeing"] == 23);
    assert!(!network.cluster.log("n23").contains("became leader"));
}

#[test]
fn cutting_every_link_and_restoring_them_gives_a_new_term() {
    let mut network = start(24, "--hold-down 200ms");
    let ((_, term), mut cut) = (network.cluster.leader(), network.links());
    network.block(|_, _| true);
    wait_leaderless(&network, 1..=24);
    wait_until("connections to be given up", || {
        network.cluster.node("n01")["links"][0]["problem"].is_string()
    });
    while !cut.is_empty() {
        cut.remove(7919 % cut.len());
        network.block(|from, to| cut.contains(&(from.min(to), from.max(to))));
    }
    wait_whole(&network, 24);
    assert!(network.cluster.leader().1 > term);
}

#[test]
fn a_half_open_connection_is_replaced() {
    let mut network = start(6, "--lease 5s");
    let before = network.cluster.leader();
    // Its close is lost too. The long lease keeps the neighbours' old connections open meanwhile.
    network.block(|from, to| from == 1 || to == 1);
    network.kill(1);
    network.shell(1, "ss --kill --tcp state all >/dev/null || true");
    network.wait_link(2, 1, false);
    network.start_node(1);
    network.heal();
    [2, 4].into_iter().for_each(|neighbour| network.wait_link(neighbour, 1, true));
    assert_eq!(network.cluster.leader(), before);
}

#[test]
fn a_name_that_fails_hangs_or_moves_costs_one_link_only() {
    let mut network = start(6, "");
    let before = network.cluster.leader();
    // n1 and n3 dial n2, whose name is now nowhere to be found.
    let hosts = fs::read_to_string(network.cluster.path("etc-hosts")).unwrap();
    fs::write(network.cluster.path("etc-hosts"), hosts.replace("host2.test", "gone.test")).unwrap();
    network.kill(2);
    wait_until("the lookup to fail", || network.cluster.ok("status n1").stdout.contains("lookup"));
    network.start_node(2);
    network.cluster.wait_log("n1", "the lookup of host2.test failed");
    assert_eq!(network.cluster.leader(), before);

    network.shell(0, "nft 'add table ip dns; add chain ip dns in { type filter hook input priority 0; }; add rule ip dns in udp dport 53 counter drop'");
    network.shell(0, "timeout 60 sh -c 'until nft list table ip dns | grep -q \"packets [1-9]\"; do sleep 0.05; done'");
    network.kill(4);
    network.start_node(4);
    network.wait_link(1, 4, true);
    network.kill(6);
    network.start_node(6);
    network.cluster.wait_written_above(before.1);

    network.shell(2, "ip addr add 10.77.0.102/24 dev eth0");
    fs::write(network.cluster.path("etc-hosts"), hosts.replace("10.77.0.2 ", "10.77.0.102 "))
        .unwrap();
    [1, 3].into_iter().for_each(|neighbour| network.wait_link(neighbour, 2, true));
    network.shell(2, "ss --tcp --numeric | grep -q 10.77.0.102");
}

#[test]
fn leaders_follow_each_other_under_loss_and_delay() {
    let mut network = Network::start(10, "--no-preempt", Duration::from_millis(10));
    network.lose(2);
    for freeze in [false, true] {
        let (leader, term) = network.cluster.leader();
        network.cluster.wait_written_above(term - 1);
        let number = leader[1..].parse().unwrap();
        if freeze {
            network.freeze(number)
        } else {
            network.kill(number)
        }
        network.cluster.wait_written_above(term);
    }
}

#[test]
fn hmctl_waits_for_slow_lookups_and_names_one_that_fails() {
    let network = start(6, "");
    let cluster = &network.cluster;
    // Every lookup waits two seconds for a silent name server, and then reads the hosts file.
    network.shell(1, "nft 'add table ip dns; add chain ip dns in { type filter hook input priority 0; }; add rule ip dns in udp dport 53 drop'");
    let topology = cluster.read("topology.toml").replace("\ncontrol_address", "\n#");
    let files = [
        ("topology.toml", topology),
        ("cluster.key", cluster.read("cluster.key")),
        ("hosts", cluster.read("etc-hosts").replace("host2.test", "gone.test")),
        ("resolv.conf", "nameserver 10.77.0.1\noptions timeout:2 attempts:1\n".into()),
        ("nsswitch.conf", "hosts: dns files\n".into()),
    ];
    fs::create_dir(cluster.path("slow")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(cluster.path("slow").join(name), text).unwrap());
    let hmctl = |words: &str| {
        let script = r#"for f in hosts resolv.conf nsswitch.conf; do mount --bind slow/$f /etc/$f; done; exec "$@""#;
        let mut command = network.inside(0);
        command.args(["sh", "-ec", script, "-"]).arg(program("hmctl")).arg("--dir=slow");
        run(command.args(words.split(' '))).succeeded()
    };
    hmctl("status").printed("Leader n6").printed("the lookup of host2.test failed");
    hmctl("drain n6").printed("n5 leads");
}

#[test]
fn a_node_takes_both_families_though_sockets_are_ipv6_only_by_default() {
    let mut network = start(6, "");
    network.kill(2);
    network.shell(2, "echo 1 >/proc/sys/net/ipv6/bindv6only");
    network.start_node(2);
    network.wait_link(2, 1, true);
    network.shell(2, "bash -c 'exec 3<>/dev/tcp/::1/7400'");
}

#[test]
fn three_hosts_survive_unplugging_any_one() {
    let mut network = start(3, "--hold-down 200ms");
    for host in 1..=3 {
        network.block(|from, to| from == host || to == host);
        wait_leaderless(&network, host..=host);
        let term = network.cluster.wait_leader(if host == 3 { "n2" } else { "n3" });
        network.cluster.wait_written_above(term - 1);
        network.heal();
        wait_whole(&network, 3);
    }
}

#[test]
fn a_short_blackout_of_the_leader_changes_nothing() {
    // Half a lease, and longer than TCP's first three retries. The benchmark has the default lease.
    let network = start(3, "--lease 3s");
    let before = network.cluster.leader();
    for nth in 1..=2 {
        network.black_out(3, Duration::from_millis(1700));
        wait_until("both links to return", || {
            network.cluster.log("n3").matches("to n2 is up").count() > nth
        });
        wait_whole(&network, 3);
    }
    assert_eq!(
        (network.cluster.leader(), network.cluster.written()),
        (before.clone(), vec![before.1])
    );
}

#[test]
fn a_second_copy_gets_in_by_no_bridge() {
    let mut network = start(6, "");
    // The node itself is silent, and no neighbour is there to refuse the copy.
    network.kill(2);
    network.kill(4);
    network.freeze(1);
    let script = r#"mount --bind etc-hosts /etc/hosts; exec "$@" --log-level=debug 2>copy.log"#;
    let mut copy = network.inside(2);
    copy.args(["sh", "-ec", script, "-"]).arg(program("hmnode"));
    copy.args([
        "--topology=topology.toml",
        "--node=n1",
        "--state-dir=copy",
        "--listen=10.77.0.2:7500",
    ]);
    let _copy = Child::spawn(&mut copy);
    let log = || network.cluster.read("copy.log");
    wait_until("the copy to try for a while", || log().matches("election over").count() >= 4);
    assert!(!log().contains("bridge to"), "{}", log());
    network.cluster.hmctl("status").exited(1);
    for name in ["n3", "n5", "n6"] {
        assert!(!network.cluster.node(name)["bridges"].to_string().contains("n1"), "{name}");
    }
}

#[test]
fn a_transfer_and_a_crash_are_handed_over_to_a_node_that_the_leader_cannot_dial() {
    let mut network = start(6, "--preempt false --lease 2s");
    let neighbours = network.links();
    assert!(!neighbours.contains(&(1, 6)), "{neighbours:?}");
    network.block(|from, to| [(1, 6), (6, 1)].contains(&(from, to)));
    let was_handed = |network: &Network, to: &str, from: &str| {
        let term = network.cluster.wait_leader(to);
        network.cluster.wait_written_above(term - 1);
        network.cluster.wait_log(to, &format!("became leader term={term} from=\"{from}\""));
    };
    let first = network.cluster.terms().len();
    network.cluster.ok("transfer n1");
    was_handed(&network, "n1", "n6");
    network.cluster.wait_successor("n6");
    network.kill(1);
    was_handed(&network, "n6", "n1");
    assert_eq!(network.cluster.terms().len(), first + 2);
}

#[test]
fn a_topology_too_large_for_the_network_is_refused_and_costs_no_lease() {
    let network = start(25, "--lease 1s");
    let cluster = &network.cluster;
    let before = cluster.leader();
    network.shell(
        0,
        "nft 'add table bridge mtu; add chain bridge mtu forward { type filter hook forward priority 0; }; add rule bridge mtu forward meta length > 1200 drop'",
    );
    cluster.hmctl("add host26.test").exited(1).complained("does not reach n01").complained("MTU");
    assert_eq!((cluster.leader(), cluster.names().len()), (before.clone(), 25));

    network.shell(0, "nft 'add chain bridge mtu in { type filter hook input priority 0; }; add rule bridge mtu in meta length > 600 drop'");
    cluster.hmctl("status n01").exited(1).printed("its status does not arrive");

    network.shell(0, "nft delete table bridge mtu");
    wait_until("a change to be taken", || {
        cluster.command("remove n01").output().unwrap().status.success()
    });
    cluster.wait_whole(24);
    assert_eq!(cluster.leader(), before);
}

#[test]
fn history_does_not_call_a_lost_lease_a_crash() {
    let network = start(3, "--preempt false");
    network.shell(
        3,
        "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip saddr != 10.77.0.254 meta l4proto tcp reject with tcp reset'",
    );
    let term = network.cluster.wait_leader("n2");
    network.shell(3, "nft delete table ip wall");
    wait_until("the leader's own account", || {
        let history = network.cluster.ok("history --json").json();
        let mut changes = history.as_array().unwrap().iter();
        changes.any(|it| it["term"] == term && it["from"] == "n3" && it["cause"] == "silence")
    });
}

#[test]
fn add_refuses_a_second_address_of_a_machine_that_is_a_member() {
    let mut network = Network::wired(3, Duration::ZERO);
    network.write_files("");
    // A node that is listed by an IP address does not listen on its machine's others.
    for number in 1..=3 {
        network.cluster.edit(&format!("host{number}.test"), &format!("10.77.0.{number}"));
    }
    network.shell(2, "ip addr add 10.77.0.102/24 dev eth0");
    (1..=3).for_each(|number| network.start_node(number));
    let cluster = &network.cluster;
    cluster.wait_whole(3);
    cluster.wait_written_above(0);
    cluster.hmctl("add 10.77.0.102").exited(2).complained("the machine and port of n2");
    cluster.ok("add 10.77.0.102:7401");
}
