//! What a network manager, a DHCP client or an administrator does to a device that has a floating address.

use hm_tests::{Child, Network, Signal, children, program, run, signal, wait_until};

const V4: &str = "10.9.0.100";
const V6: &str = "fd09::100";

/// Sends one router advertisement from the far end of `lan`, for SLAAC in fd09::/64.
const ADVERTISE: &str = r#"python3 -c '
import socket, struct
s = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
prefix = struct.pack("!BBBBIII", 3, 4, 64, 0xC0, 86400, 14400, 0) + socket.inet_pton(socket.AF_INET6, "fd09::")
s.sendto(struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 0, 0, 0) + prefix, ("ff02::1", 0, 0, socket.if_nametoindex("far")))'"#;

/// A cluster of one, whose device `lan` leads to a neighbour at 10.9.0.254 and fd09::254.
struct Host {
    node: Option<Child>,
    network: Network,
}

impl Host {
    /// `setup` gives `lan` its addresses.
    fn new(setup: &str) -> Self {
        let network = Network::wired(1, std::time::Duration::ZERO);
        // A long lease keeps a loaded machine from moving the address, which these tests do themselves.
        network.write_files("--lease 2s");
        let host = Self { node: None, network };
        host.sh("sysctl -qw net.ipv4.conf.all.promote_secondaries=0 net.ipv4.conf.default.promote_secondaries=0");
        host.sh("sysctl -qw net.ipv6.conf.default.accept_dad=0");
        host.network.shell(0, "sysctl -qw net.ipv6.conf.default.accept_dad=0");
        host.plug_in();
        host.sh(setup);
        host
    }

    fn plug_in(&self) {
        let name = self.output("ip netns identify");
        let far = format!(
            "ip link add far up type veth peer name lan netns {}
             ip addr add 10.9.0.254/24 dev far; ip addr add fd09::254/64 dev far",
            name.trim()
        );
        self.network.shell(0, &far);
        self.sh("ip link set lan up");
    }

    fn command(&self, vips: &str) -> std::process::Command {
        let line = format!(
            r#"mkdir -p nodes/n1; exec "$1" --topology topology.toml --node n1 --state-dir nodes/n1 --vip {vips}"#
        );
        let mut command = self.network.on_host(1, &line);
        command.arg(program("hmnode"));
        command
    }

    fn start(&mut self, vips: &str) {
        self.node = Some(Child::spawn(self.command(vips).env("HM_LOG_FILE", "nodes/n1/log")));
        self.wait_holding();
    }

    #[track_caller]
    fn assert_refuses(&self, vip: &str, why: &str) {
        let mut node = Child::spawn(self.command(vip).stderr(std::process::Stdio::piped()));
        assert_eq!(node.wait().code(), Some(1), "{vip}");
        let said = std::io::read_to_string(node.0.stderr.take().unwrap()).unwrap();
        assert!(said.contains(why), "{said}");
    }

    fn wait_holding(&self) {
        wait_until("the address to be held", || {
            // It ends a back-off.
            self.network.cluster.hmctl("undrain n1");
            self.status()["duties"]["active"] == true
        });
    }

    /// Stops the node in order, which removes the address.
    fn stop(&mut self) {
        let mut node = self.node.take().unwrap();
        signal(node.pid(), Signal::TERM);
        assert!(node.wait().success());
    }

    fn status(&self) -> serde_json::Value {
        self.network.cluster.node("n1")
    }

    #[track_caller]
    fn wait_shown(&self, text: &str) {
        wait_until(text, || self.network.cluster.hmctl("status n1").stdout.contains(text));
    }

    #[track_caller]
    fn sh(&self, script: &str) {
        self.network.shell(1, script);
    }

    fn output(&self, script: &str) -> String {
        run(self.network.inside(1).args(["sh", "-c", script])).stdout
    }

    /// The devices that have `ip`.
    fn devices_with(&self, ip: &str) -> String {
        self.output(&format!("ip -o addr show to {ip} | cut -d' ' -f2 | xargs")).trim().into()
    }

    #[track_caller]
    fn wait_on(&self, ip: &str, device: &str) {
        wait_until(&format!("{ip} on {device:?}"), || self.devices_with(ip) == device);
    }

    /// The address that the machine's own connections to `ip` come from.
    fn source_for(&self, ip: &str) -> String {
        self.output(&format!(r"ip route get {ip} | sed -n 's/.* src \([^ ]*\).*/\1/p'"))
            .trim()
            .into()
    }

    /// Waits until the neighbour has a connection to a closed port at `ip` refused, which is an answer.
    #[track_caller]
    fn wait_answer(&self, ip: &str) {
        let visit = self.network.visitor();
        let address = std::net::SocketAddr::new(ip.parse().unwrap(), 9);
        let probe = move || {
            visit(0);
            wait_until("an answer", || {
                let tried = std::net::TcpStream::connect_timeout(
                    &address,
                    std::time::Duration::from_secs(1),
                );
                tried.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
            });
        };
        std::thread::spawn(probe).join().unwrap();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(node) = &self.node {
            children(node.pid()).into_iter().for_each(|pid| signal(pid, Signal::KILL));
        }
    }
}

#[test]
fn the_hosts_address_outlives_the_floating_one_though_it_was_added_later() {
    let mut host = Host::new("ip addr add 10.9.0.1/24 dev lan");
    host.start(&format!("{V4}/24"));
    for change in ["ip addr del 10.9.0.1/24 dev lan", "ip addr flush dev lan"] {
        host.sh(change);
        host.wait_on(V4, "lan");
        host.sh("ip addr add 10.9.0.1/24 dev lan; ip route replace 10.20.0.0/16 dev lan");
        assert_eq!(host.source_for("10.9.0.254"), "10.9.0.1");
        wait_until("a route with no source to use the host's", || {
            host.source_for("10.20.0.1") == "10.9.0.1"
        });
        host.wait_answer(V4);
    }
    host.stop();
    assert_eq!([host.devices_with("10.9.0.1"), host.devices_with(V4)], ["lan", ""]);
}

#[test]
fn a_prefix_that_is_not_the_networks_changes_none_of_the_hosts_routes() {
    let mut host =
        Host::new("ip addr add 10.9.1.1/22 dev lan; ip route add default via 10.9.0.254");
    for vip in ["10.9.0.100/24", "10.9.0.100/16", "10.9.0.100/24@eth0"] {
        let routes = host.output("ip route");
        host.start(vip);
        assert_eq!(host.output("ip route"), routes, "{vip}");
        assert_eq!(host.source_for("10.9.0.254"), "10.9.1.1");
        host.stop();
    }
    host.start("10.9.0.100/24");
    host.sh("ip addr del 10.9.1.1/22 dev lan; ip addr add 10.9.1.1/23 dev lan");
    assert_eq!(host.source_for("10.9.0.254"), "10.9.1.1");
    host.wait_answer(V4);
}

#[test]
fn an_address_brings_a_route_only_until_the_host_is_on_its_subnet() {
    let mut host = Host::new("true");
    let routes = "ip route; ip -6 route | grep fd09";
    let before = host.output(routes);
    let vips = format!("{V4}/24@lan,{V6}/64@lan");
    host.start(&vips);
    host.wait_answer(V4);
    host.wait_answer(V6);
    host.stop();
    assert_eq!(host.output(routes), before);

    host.start(&vips);
    host.sh("ip addr add 10.9.1.1/22 dev lan; ip addr add 10.9.0.1/24 dev lan; ip addr add fd09::1/64 dev lan");
    wait_until("its routes to go", || !host.output(routes).contains("2000007400"));
    host.stop();
    assert_eq!(
        [host.source_for("10.9.0.254"), host.source_for("fd09::254")],
        ["10.9.0.1", "fd09::1"]
    );
}

#[test]
fn an_address_that_the_host_has_by_dhcp_is_refused_and_one_that_an_earlier_life_left_is_not() {
    let mut host = Host::new(
        "ip addr add 10.9.0.1/24 dev lan valid_lft 3600 preferred_lft 3600
         ip addr add fd09::1/128 dev lan valid_lft 3600 preferred_lft 0 noprefixroute",
    );
    for vip in ["10.9.0.1/24", "10.9.0.1/32@eth0", "fd09::1/64@lan"] {
        host.assert_refuses(vip, "or by DHCP");
    }
    host.assert_refuses("10.9.0.255/16", "first or last address");

    let vips = format!("{V4}/24,{V6}/64@lan");
    host.start(&vips);
    let daemon = host.node.as_ref().unwrap().pid();
    signal(daemon, Signal::STOP);
    children(daemon).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    host.node = None;
    // However slowly the next life starts, it finds them.
    host.sh(&format!(
        "ip addr replace {V4}/32 dev lan metric 2000007400 valid_lft 600 preferred_lft 600
         ip addr replace {V6}/128 dev lan metric 2000007400 valid_lft 600 preferred_lft 0"
    ));
    host.start(&vips);
    // A DHCP client renews its lease.
    host.sh("ip addr change 10.9.0.1/24 dev lan valid_lft 7200 preferred_lft 7200");
    host.stop();
    assert_eq!([V4, V6, "10.9.0.1"].map(|ip| host.devices_with(ip)), ["", "", "lan"]);
}

#[test]
fn an_address_that_the_host_is_given_later_is_left_alone_and_is_not_called_released() {
    let mut host = Host::new("ip addr add 10.9.0.1/24 dev lan; ip addr add fd09::1/64 dev lan");
    host.start(&format!("{V4}/24,{V6}/64"));
    for (ip, how) in [
        (V4, "add 10.9.0.100/24 dev lan valid_lft 3600 preferred_lft 3600"),
        (V4, "replace 10.9.0.100/32 dev lan"),
        (V6, "replace fd09::100/128 dev lan valid_lft 3600 preferred_lft 3600"),
        (V6, "add fd09::100/64 dev eth0"),
    ] {
        host.sh(&format!("ip addr {how}"));
        let why = format!("{ip} has been made one of this machine's own addresses");
        host.network.cluster.wait_log("n1", &why);
        host.wait_shown(&format!("something else has put {ip} on this machine"));
        let left = host.output(&format!("ip -o addr show to {ip}"));
        let lifetime = left.split("valid_lft ").nth(1).and_then(|it| it.split(['s', ' ']).next());
        let is_lasting =
            lifetime.is_some_and(|it| it == "forever" || it.parse().unwrap_or(0) > 3000);
        assert!(left.lines().count() == 1 && is_lasting, "{how}: {left}");
        host.sh(&format!("ip addr flush to {ip}"));
        host.wait_holding();
    }
}

#[test]
fn an_ipv6_address_that_an_administrator_deprecates_is_still_removed() {
    let mut host = Host::new("ip addr add fd09::1/64 dev lan");
    host.start(&format!("{V6}/64"));
    host.sh("ip addr change fd09::100/128 dev lan preferred_lft 0");
    host.stop();
    assert_eq!(host.devices_with(V6), "");
}

#[test]
fn an_address_follows_its_subnet_through_whatever_happens_to_the_device() {
    let own = |device: &str| {
        format!("ip addr replace 10.9.0.1/24 dev {device}; ip addr replace fd09::1/64 dev {device}")
    };
    let mut host = Host::new(&own("lan"));
    host.start(&format!("{V4}/24,{V6}/64"));
    let recovers_on = |device: &str| {
        host.sh(&own(device));
        host.wait_holding();
        for ip in [V4, V6] {
            host.wait_on(ip, device);
            host.wait_answer(ip);
        }
    };
    host.sh("ip link set lan down; ip link set lan up");
    recovers_on("lan");
    host.sh("ip link del lan");
    host.plug_in();
    recovers_on("lan");
    host.sh("ip link set lan down; ip link set lan name wan; ip link set wan up");
    recovers_on("wan");
    host.sh("ip link add br0 up type bridge; ip link set wan master br0");
    host.wait_shown("wan is a port of a bridge");
    host.sh("ip addr flush dev wan");
    recovers_on("br0");
    host.wait_shown(&format!("{V4}/24@br0"));

    // From now on only an announcement can change the neighbour's mind.
    let slow = "ip ntable change name arp_cache dev far base_reachable 3600000 delay_probe 3600000";
    host.network.shell(0, slow);
    host.sh("ip link set br0 address 02:00:00:00:09:09");
    wait_until("the new hardware address", || {
        run(host.network.inside(0).args(["ip", "neigh", "show", V4]))
            .stdout
            .contains("02:00:00:00:09:09")
    });
    host.stop();
    assert_eq!(
        [V4, V6, "10.9.0.1", "fd09::1"].map(|ip| host.devices_with(ip)),
        ["", "", "br0", "br0"]
    );
}

#[test]
fn an_address_is_removed_from_a_device_that_has_lost_the_name_that_it_was_given() {
    let mut host = Host::new("ip addr add 10.9.0.1/24 dev lan");
    host.start(&format!("{V4}/24@lan"));
    host.sh("ip link set lan down; ip link set lan name wan; ip link set wan up");
    host.wait_shown("No such device");
    host.stop();
    assert_eq!(host.devices_with(V4), "");

    // The same with no moment at which the device is down, which Linux allows from 6.2 on.
    host.start(&format!("{V4}/24@wan"));
    host.sh("ip link set wan name lan || { ip link set wan down; ip link set wan name lan; }");
    host.stop();
    assert_eq!(host.devices_with(V4), "");
}

#[test]
fn the_route_that_slaac_gave_keeps_its_lifetime_and_its_source() {
    let mut host = Host::new("true");
    wait_until("an address by SLAAC", || {
        run(host.network.inside(0).args(["sh", "-c", ADVERTISE]));
        host.output("ip -6 addr show lan").contains("fd09:")
    });
    let source = host.source_for("fd09::254");
    let assert_untouched = |host: &Host| {
        let routes = host.output("ip -6 route | grep fd09");
        assert!(routes.lines().count() == 1 && routes.contains("expires 86"), "{routes}");
        assert_eq!(host.source_for("fd09::254"), source);
    };
    host.start(&format!("{V6}/64"));
    host.wait_answer(V6);
    assert_untouched(&host);
    host.stop();
    assert_untouched(&host);
}

#[test]
fn a_device_whose_neighbours_cannot_be_told_gets_a_warning() {
    // Like InfiniBand, it resolves addresses and has no Ethernet address.
    let mut host = Host::new("ip tuntap add ib0 mode tun; ip link set ib0 arp on up");
    host.node =
        Some(Child::spawn(host.command("10.30.0.1/24@ib0").env("HM_LOG_FILE", "nodes/n1/log")));
    host.network.cluster.wait_log("n1", "ib0 is not like Ethernet");
}
