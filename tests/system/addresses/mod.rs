//! Floating addresses, beyond their recipe.

mod live_devices;

use hm_tests::recipes::address::{self, ADDRESS, Client};
use hm_tests::recipes::{HOSTS, Hosts, Mishap};
use hm_tests::{program, run, wait_until};

#[test]
fn an_ipv6_address_moves_beside_an_ipv4_one_and_its_neighbours_are_told() {
    let mut hosts = Hosts::with_line(format!("HM_VIP=fd77::200/64@eth0,{ADDRESS}/32 exec hmnode"));
    hosts.network.shell(0, "ip addr add fd77::254/64 dev hub nodad");
    HOSTS.iter().for_each(|&it| {
        hosts.network.shell(it, &format!("ip addr add fd77::{it}/64 dev eth0 nodad"))
    });
    hosts.start_all();
    let (old, _) = hosts.steady();
    let client = Client::start(&hosts.network, "fd77::200");
    client.wait_other_than(0);
    // From now on only an advertisement can change the hub's mind.
    hosts.network.shell(
        0,
        "ip ntable change name ndisc_cache dev hub base_reachable 3600000 delay_probe 3600000",
    );
    hosts
        .network
        .cluster
        .ok("status")
        .printed(&format!("holds fd77::200/64@eth0 {ADDRESS}/32@eth0"));
    hosts.strike(old, Mishap::Kill);
    client.wait_other_than(old);
    assert_eq!(client.take_overlap(), None);
    hosts.network.shell(old, "! ip addr show eth0 | grep -F -e ::200/ -e .200/");
}

#[test]
fn the_address_leaves_a_host_whose_nginx_or_device_is_down() {
    let (hosts, mut servers) = address::start();
    let (client, cluster) = (Client::start(&hosts.network, ADDRESS), &hosts.network.cluster);
    let (first, _) = hosts.steady();
    servers[first - 1] = None;
    let (second, _) = client.wait_other_than(first);
    servers[first - 1] = Some(address::start_nginx(&hosts.network, first));
    assert_eq!(hosts.steady().0, second);

    hosts.network.shell(0, &format!("ip link set port{second} down"));
    cluster.wait_log(&format!("n{second}"), "eth0 has no carrier");
    client.wait_other_than(second);
    hosts.network.shell(0, &format!("ip link set port{second} up"));
    hosts.steady();
    assert_eq!(client.take_overlap(), None);
}

#[test]
fn a_node_whose_other_device_goes_down_or_away_is_ineligible() {
    let mut hosts = Hosts::with_line("exec hmnode --vip 10.78.0.200/24@side".into());
    let add = "ip link add side up type veth peer name back; ip link set back up";
    HOSTS.iter().for_each(|&host| hosts.network.shell(host, add));
    hosts.start_all();
    for (fault, mend) in
        [("ip link set side down", "ip link set side up"), ("ip link del side", add)]
    {
        let (old, _) = hosts.steady();
        let (name, cluster) = (format!("n{old}"), &hosts.network.cluster);
        hosts.network.shell(old, fault);
        wait_until("it to be ineligible", || cluster.node(&name)["ineligible"] == "device-down");
        wait_until("another leader", || cluster.leader().0 != name);
        hosts.network.shell(old, mend);
    }
    hosts.steady();
}

#[test]
fn an_address_that_cannot_be_held_is_an_error_at_start() {
    let hosts = Hosts::with_line(String::new());
    let start = |wrapper: &str, vip: &str| {
        let line = format!(
            r#"exec {wrapper} "$1" --topology topology.toml --node n1 --state-dir s --vip {vip}"#
        );
        run(hosts.network.on_host(1, &line).arg(program("hmnode"))).exited(1)
    };
    start("setpriv --bounding-set -net_admin", "10.77.0.9/24").complained("needs CAP_NET_ADMIN");
    start("", "10.77.0.9/24@eth9").complained("No such device");
    start("", "10.99.0.9/24").complained("no device is on its subnet");
    start("", "10.77.0.1/24").complained("has that address for good");
}
