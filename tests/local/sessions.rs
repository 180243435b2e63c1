//! `/session`, and what `/events` tells a program that only follows.

use std::net::{Shutdown, TcpStream};

use hm_tests::http::{answer, connect, get, request};
use hm_tests::{Cluster, Lines, wait_until};
use serde_json::Value;

struct Stream(TcpStream, Lines);

impl Stream {
    fn open(cluster: &Cluster, node: u16, path: &str) -> Self {
        let stream = request(cluster.ports.http(node), "GET", path, "").unwrap();
        Self(stream.try_clone().unwrap(), Lines::of(stream))
    }

    #[track_caller]
    fn find(&self, text: &str) -> Value {
        serde_json::from_str(&self.1.find(text, |line| line.contains(text))["data:".len()..])
            .unwrap()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

/// With a session that n3 has been told to lead in, and one that waits on n2.
fn start(flags: &str) -> (Cluster, Stream, Stream) {
    let cluster = Cluster::generate("--nodes 3");
    cluster.ok(&format!("up --http-base-port {} --stop-time 700ms {flags}", cluster.ports.http(1)));
    let [held, waiting] = [3, 2].map(|node| Stream::open(&cluster, node, "/session"));
    assert_eq!(held.find("lead")["term"], cluster.leader().1);
    waiting.find("wait");
    cluster.wait_successor("n2");
    (cluster, held, waiting)
}

#[test]
fn a_handover_waits_for_the_session_to_close_whatever_else_connects() {
    let (cluster, held, waiting) = start("--stop-grace 10m");
    let first = held.find("lead");
    wait_until("a renewal", || held.find("lead")["until"].as_f64() > first["until"].as_f64());
    assert_eq!(first["stop_time_ms"], 700);
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.ok("drain n3"));
        held.find("\"stop\"");
        // These push its connection out of the server, which is no sign that the program has stopped.
        let port = cluster.ports.http(3);
        let _crowd: Vec<TcpStream> = (0..300).map(|_| connect(port).unwrap()).collect();
        let events = Stream::open(&cluster, 3, "/events");
        (0..8).for_each(|_| assert_eq!(events.find("data:")["leader"], "n3"));
        assert_eq!(cluster.node("n3")["duties"]["sessions"], 1);
        drop(held);
    });
    assert!(waiting.find("lead")["term"].as_u64() > first["term"].as_u64());
}

#[test]
fn a_session_that_does_not_close_is_waited_out_and_keeps_its_node_from_leading() {
    let (cluster, held, waiting) = start("--stop-grace 100ms");
    cluster.ok("drain n3");
    waiting.find("lead");
    cluster.ok("undrain n3").printed("a session was told to stop, and is still open");
    drop(held);
    wait_until("n3 to be eligible", || cluster.node("n3")["ineligible"].is_null());
}

#[test]
fn a_crash_hands_nothing_over_while_a_session_is_held_and_its_closing_does() {
    let (cluster, _held, waiting) = start("");
    cluster.ok("kill n3");
    waiting.find("lead");
    cluster.wait_log("n2", "became leader");
    assert!(!cluster.log("n2").contains("from="));

    let last = Stream::open(&cluster, 1, "/session");
    drop(waiting);
    last.find("lead");
}

#[test]
fn browsers_and_proxies_hold_no_session_and_followers_are_told_the_host_and_the_time_left() {
    let cluster = Cluster::start("--nodes 3");
    for header in ["Origin: http://example.org\r\n", "X-Forwarded-For: 192.0.2.1\r\n"] {
        let refused = request(cluster.ports.http(3), "GET", "/session", header).and_then(answer);
        assert_eq!(refused.unwrap().0, 403);
    }
    assert!(
        get(cluster.ports.http(1), "/leader").unwrap().1.contains(r#""leader_host":"127.0.0.1""#)
    );
    let events = Stream::open(&cluster, 3, "/events");
    for _ in 0..5 {
        let event = events.find("data:");
        assert_eq!(event["leader_host"], "127.0.0.1");
        assert!(event["time_left_ms"].as_u64().unwrap() > 0);
    }
    // Beside a job, a session comes and goes with the leader unmoved.
    let leader = cluster.leader();
    Stream::open(&cluster, 3, "/session").find("lead");
    wait_until("it to close", || cluster.node("n3")["duties"]["sessions"] == 0);
    assert_eq!(cluster.leader(), leader);
}
