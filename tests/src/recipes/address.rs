//! A floating IP for nginx, and a client that times its gaps.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sampler::{PAUSE, Sampler};
use super::{HOSTS, Hosts, Mishap, turns};
use crate::{Child, Network, run, wait_until};

pub const ADDRESS: &str = "10.77.0.200";
const ECHO_PORT: u16 = 7;

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub mishap: Mishap,
    /// The longest that the client went without an answer.
    pub gap: Duration,
    /// For how long two hosts had the address.
    pub overlap: Option<Duration>,
}

struct Heard {
    from: usize,
    at: Instant,
    longest_gap: Duration,
}

/// Sends a datagram to the address every millisecond, which any host that gets it answers with its
/// number. Beside that it watches which hosts have the address.
pub struct Client {
    heard: Arc<Mutex<Heard>>,
    sampler: Sampler,
}

impl Client {
    pub fn start(network: &Network, address: &str) -> Self {
        let address: IpAddr = address.parse().expect("an address");
        let heard = Heard { from: 0, at: Instant::now(), longest_gap: Duration::ZERO };
        let (heard, visit) = (Arc::new(Mutex::new(heard)), network.visitor());
        let any = if address.is_ipv4() { "0.0.0.0" } else { "::" };
        let bind = move || {
            [0, 1, 2, 3].map(|host| {
                visit(host);
                let socket = UdpSocket::bind((any, ECHO_PORT)).expect("the port is free");
                socket.set_nonblocking(true).map(|()| socket).expect("a socket")
            })
        };
        let (sockets, shared) =
            (std::thread::spawn(bind).join().expect("it binds"), Arc::downgrade(&heard));
        std::thread::spawn(move || {
            let mut answer = [0];
            while let Some(heard) = shared.upgrade() {
                _ = sockets[0].send_to(&[0], (address, ECHO_PORT));
                for host in HOSTS {
                    while let Ok((_, asker)) = sockets[host].recv_from(&mut answer) {
                        _ = sockets[host].send_to(&[host as u8], asker);
                    }
                }
                while sockets[0].recv(&mut answer).is_ok() {
                    let mut heard = heard.lock().expect("nothing panics under this lock");
                    let longest_gap = heard.longest_gap.max(heard.at.elapsed());
                    *heard = Heard { from: answer[0].into(), at: Instant::now(), longest_gap };
                }
                std::thread::sleep(PAUSE);
            }
        });
        let visit = network.visitor();
        let sampler = Sampler::start(move |host| {
            visit(host);
            UdpSocket::bind((address, 0)).is_ok()
        });
        Self { heard, sampler }
    }

    /// Waits for answers from a host other than `old`. Returns it, and the longest gap since the last call.
    #[track_caller]
    pub fn wait_other_than(&self, old: usize) -> (usize, Duration) {
        crate::wait_for("an answer from another host", || {
            let mut heard = self.heard.lock().expect("nothing panics under this lock");
            (![0, old].contains(&heard.from))
                .then(|| (heard.from, std::mem::take(&mut heard.longest_gap)))
        })
    }

    /// Since the last call.
    pub fn take_overlap(&self) -> Option<Duration> {
        self.sampler.take_overlap()
    }
}

/// Each answers with its host's number.
pub fn start_nginx(network: &Network, host: usize) -> Child {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path .;"));
    let settings = format!(
        "daemon off; master_process off; user root; pid nginx{host}.pid; events {{}}\n\
         http {{ access_log off; {} server {{ listen 80; return 200 {host}; }} }}",
        temporary.concat()
    );
    fs::write(network.cluster.path(&format!("nginx{host}.conf")), settings)
        .expect("a writable folder");
    Child::spawn(
        &mut network
            .on_host(host, &format!(r#"exec nginx -e stderr -p "$PWD" -c nginx{host}.conf"#)),
    )
}

/// With each host's nginx.
pub fn start() -> (Hosts, [Option<Child>; 3]) {
    let mut hosts = Hosts::new("--vip", |line| line.replace("192.0.2.100", ADDRESS));
    let servers = HOSTS.map(|host| Some(start_nginx(&hosts.network, host)));
    hosts.start_all();
    (hosts, servers)
}

/// `pause` comes before each mishap.
pub fn campaign(rounds: usize, mut pause: impl FnMut()) -> Vec<Trial> {
    let (mut hosts, _servers) = start();
    let client = Client::start(&hosts.network, ADDRESS);
    let trial = |mishap| {
        let (old, _) = hosts.steady();
        pause();
        client.wait_other_than(0);
        hosts.strike(old, mishap);
        let (new, gap) = client.wait_other_than(old);
        client.sampler.wait_other_than(old);
        wait_until("nginx to answer", || {
            let mut curl = hosts.network.inside(0);
            run(curl.args(["curl", "-sm5", "--noproxy", "*", ADDRESS])).stdout == new.to_string()
        });
        let overlap = client.take_overlap();
        hosts.mend(old, mishap);
        hosts.steady();
        assert_eq!(client.take_overlap(), None, "after {mishap:?} was mended");
        assert_eq!(overlap, None, "two hosts had it after {mishap:?}");
        Trial { mishap, gap, overlap }
    };
    turns(&Mishap::ALL, rounds).map(trial).collect()
}
