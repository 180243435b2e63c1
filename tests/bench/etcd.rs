//! An etcd cluster, asked over connections that are kept open.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hm_tests::{Child, Cluster, Signal, run, signal, wait_for, wait_until};
use serde_json::Value;

use crate::figures::{Figures, Rest, pause, poll_for_leader};

pub fn version() -> String {
    run(Command::new("etcd").arg("--version"))
        .succeeded()
        .stdout
        .lines()
        .next()
        .unwrap_or_default()
        .into()
}

struct Member {
    /// It listens for clients here, and for peers on the next port.
    port: u16,
    process: Option<Child>,
    connection: Option<BufReader<TcpStream>>,
}

impl Member {
    fn start(&mut self, folder: &Path, peers: &str, flags: &[&str]) {
        let (port, mut etcd) = (self.port, Command::new("etcd"));
        etcd.args(flags).current_dir(folder).stderr(Stdio::null()).arg(format!("--name=m{port}"));
        for (flag, port) in [
            ("listen-client", port),
            ("advertise-client", port),
            ("listen-peer", port + 1),
            ("initial-advertise-peer", port + 1),
        ] {
            etcd.arg(format!("--{flag}-urls=http://127.0.0.1:{port}"));
        }
        self.process = Some(Child::spawn(etcd.arg(format!("--initial-cluster={peers}"))));
    }

    fn pid(&self) -> i32 {
        self.process.as_ref().expect("it is running").pid()
    }

    /// Its own ID and its leader's, if it answers and knows one.
    fn view(&mut self) -> Option<(String, String)> {
        let status = self.ask().inspect_err(|_| self.connection = None).ok()?;
        Some((status["header"]["member_id"].as_str()?.into(), status["leader"].as_str()?.into()))
    }

    fn ask(&mut self) -> io::Result<Value> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(BufReader::new(TcpStream::connect(("127.0.0.1", self.port))?)),
        };
        connection.get_ref().set_read_timeout(Some(Duration::from_secs(5)))?;
        connection.get_mut().write_all(
            b"POST /v3/maintenance/status HTTP/1.1\r\nHost: etcd\r\nContent-Length: 2\r\n\r\n{}",
        )?;
        let head: Vec<String> =
            connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        Ok(serde_json::from_reader(connection.take(length.ok_or(io::ErrorKind::InvalidData)?))?)
    }
}

pub fn measure(count: u16, trials: usize, flags: &[&str]) -> Figures {
    let (scratch, mut figures) = (Cluster::empty(), Figures::default());
    let member =
        |nth: u16| Member { port: scratch.ports.base + 2 * nth, process: None, connection: None };
    let mut members: Vec<Member> = (0..count).map(member).collect();
    let peers: Vec<String> =
        members.iter().map(|m| format!("m{}=http://127.0.0.1:{}", m.port, m.port + 1)).collect();
    let start = |member: &mut Member| member.start(scratch.dir(), &peers.join(","), flags);

    // On empty folders each member first waits for every other, so they are made one at a time.
    for member in &mut members {
        start(member);
        wait_until("etcd to start", || hm_tests::http::get(member.port + 1, "/version").is_ok());
        std::thread::sleep(Duration::from_millis(200));
        member.process = None;
    }
    let began = Instant::now();
    members.iter_mut().for_each(start);
    figures.start.0.push(await_leader(&mut members, began, None));
    settled_leader(&mut members);
    std::thread::sleep(Duration::from_secs(10));
    figures.rest = Rest::watch(&members.iter().map(Member::pid).collect::<Vec<i32>>());

    for (how, times) in [
        (Signal::KILL, &mut figures.killed),
        (Signal::STOP, &mut figures.frozen),
        (Signal::TERM, &mut figures.stopped),
    ] {
        for _ in 0..trials {
            let (index, id) = settled_leader(&mut members);
            let mut victim = members.remove(index);
            pause(Duration::ZERO, Duration::from_millis(100));
            let sent = Instant::now();
            signal(victim.pid(), how);
            times.0.push(await_leader(&mut members, sent, Some(&id)));
            if how == Signal::STOP {
                signal(victim.pid(), Signal::CONT);
            } else {
                wait_until("etcd to exit", || !hm_tests::is_alive(victim.pid()));
                victim.process = None;
                start(&mut victim);
            }
            members.push(victim);
        }
    }
    figures
}

fn await_leader(members: &mut [Member], since: Instant, other_than: Option<&str>) -> f64 {
    poll_for_leader(since, members.len(), |turn| {
        members[turn].view().is_some_and(|(_, leader)| Some(leader.as_str()) != other_than)
    })
}

/// The leader's place and ID, once every member has named it twice, two seconds apart.
fn settled_leader(members: &mut [Member]) -> (usize, String) {
    let mut agreed = || {
        let views: Vec<(String, String)> =
            members.iter_mut().map(Member::view).collect::<Option<_>>()?;
        let leader =
            views.iter().position(|(id, _)| views.iter().all(|(_, leader)| leader == id))?;
        Some((leader, views[leader].0.clone()))
    };
    wait_for("etcd to settle", || {
        let first = agreed()?;
        std::thread::sleep(Duration::from_secs(2));
        agreed().filter(|second| *second == first)
    })
}
