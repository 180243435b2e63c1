//! The HTTP endpoints.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use hm_tests::http::{answer, connect, get, request};
use hm_tests::{Cluster, Lines, Signal, run, signal, wait_until};
use serde_json::Value;

fn get_json(port: u16, path: &str) -> (u16, Value) {
    let (code, body) = get(port, path).unwrap();
    (code, serde_json::from_str(&body).unwrap())
}

#[test]
fn only_the_leader_answers_200_and_nothing_can_be_changed() {
    let cluster = Cluster::start("--size 1");
    let (_, term) = cluster.leader();
    for number in 1..=6 {
        let port = cluster.ports.http(number);
        let (code, body) = get_json(port, "/leader");
        assert_eq!(
            (code, &body["leader"], &body["term"]),
            (if number == 6 { 200 } else { 503 }, &"n6".into(), &term.into())
        );
        assert_eq!(body["time_left_ms"].as_u64() > Some(0), number == 6);
        assert_eq!(get_json(port, "/health").0, 200);
        assert_eq!(get_json(port, "/status").1["name"], format!("n{number}"));
        assert_eq!(answer(request(port, "POST", "/leader", "").unwrap()).unwrap().0, 405);
        assert_eq!(get(port, "/").unwrap().0, 404);
    }
    cluster.ok("kill n4 n5 n6");
    wait_until("ill health", || get_json(cluster.ports.http(1), "/health").0 == 503);
}

#[test]
fn a_paused_leaders_first_answer_is_not_leader() {
    let cluster = Cluster::start("--hold-down 10m");
    let pid = cluster.pid("n54");
    cluster.ok("kill --signal stop n54");
    let queued = request(cluster.ports.http(54), "GET", "/leader", "").unwrap();
    // Two more failovers make it three leases.
    cluster.wait_leader("n53");
    cluster.ok("kill-leader");
    cluster.ok("kill-leader");
    signal(pid, Signal::CONT);
    let (code, body) = answer(queued).unwrap();
    assert!(code == 503 && !body.contains("\"leader\":\"n54\""), "{code} {body}");
}

#[test]
fn in_a_handover_leader_turns_503_while_the_job_is_still_stopping() {
    let cluster = Cluster::generate("--size 1");
    let job = "trap 'touch told' TERM; touch ready; until [ -e done ]; do sleep 0.02; done; [ $HM_NODE = n6 ] || exec sleep 1000";
    let up = format!("up --http-base-port {} --stop-grace 10m -- sh -c", cluster.ports.http(1));
    run(cluster.command(&up).arg(job)).succeeded();
    wait_until("the job", || cluster.path("ready").exists());
    signal(cluster.pid("n6"), Signal::TERM);
    wait_until("SIGTERM to reach the job", || cluster.path("told").exists());
    let codes = [6, 5].map(|number| get(cluster.ports.http(number), "/leader").unwrap().0);
    let state = cluster.node("n6")["state"].take();
    fs::write(cluster.path("done"), "").unwrap();
    assert_eq!((codes, state), ([503, 503], "leader".into()));
    cluster.wait_leader("n5");
}

#[test]
fn events_and_metrics_follow_a_failover() {
    let cluster = Cluster::start("--size 1");
    let port = cluster.ports.http(5);
    let events = Lines::of(request(port, "GET", "/events", "").unwrap());
    events.find("n6", |line| line.starts_with("data: ") && line.contains("\"leader\":\"n6\""));
    let term = cluster.ok("kill-leader --json").json()["term"].take();
    events.find("its own term", |line| line.contains("\"state\":\"leader\""));

    let metrics = get(port, "/metrics").unwrap().1;
    let value = |name: &str| -> f64 {
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
            .expect(name)
            .parse()
            .unwrap()
    };
    assert_eq!(value("hm_term"), term.as_f64().unwrap());
    assert_eq!((value("hm_role{role=\"leader\"}"), value("hm_leader_changes_total")), (1.0, 2.0));
    assert_eq!(
        (value("hm_link_up{neighbour=\"n6\"}"), value("hm_link_up{neighbour=\"n4\"}")),
        (0.0, 1.0)
    );
    let counted = ["hm_election_duration_seconds_count", "hm_disk_write_duration_seconds_count"];
    for name in counted
        .into_iter()
        .chain(["hm_messages_sent_total{phase=\"ring\"}", "hm_lease_margin_seconds"])
    {
        assert!(value(name) > 0.0, "{name}");
    }
}

#[test]
fn slow_and_idle_clients_are_bounded_and_timed_out() {
    let cluster = Cluster::start("--size 1");
    let (port, before) = (cluster.ports.http(6), cluster.leader());
    let connect = || connect(port).unwrap();
    let idle: Vec<TcpStream> = (0..400).map(|_| connect()).collect();
    let mut slow = connect();
    slow.write_all(b"GET /leader HTTP/1.1\r\nHost: x\r\n").unwrap();
    assert_eq!(get(port, "/leader").unwrap().0, 200);
    assert!(fs::read_dir(format!("/proc/{}/fd", cluster.pid("n6"))).unwrap().count() < idle.len());
    // Each of these returns only when the node has closed the connection.
    idle.into_iter().chain([slow]).for_each(|mut stream| _ = stream.read_to_end(&mut Vec::new()));

    let first_line = |stream: &TcpStream| BufReader::new(stream).lines().next().unwrap().unwrap();
    let streams: Vec<TcpStream> =
        (0..70).map(|_| request(port, "GET", "/events", "").unwrap()).collect();
    assert_eq!(streams.iter().filter(|stream| first_line(stream).contains("200")).count(), 64);
    assert_eq!(cluster.leader(), before);
}
