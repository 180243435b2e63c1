//! Faults of disks, files and peers. Those of the network are in `../system`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use hm_tests::{Child, Cluster, Signal, descendants, is_alive, run, signal, wait_until};

fn wait_note(cluster: &Cluster, node: &str, text: &str) {
    wait_until(&format!("{text:?} in the status of {node}"), || {
        cluster.node(node)["notes"].to_string().contains(text)
    });
}

#[test]
fn a_node_with_a_failing_or_hanging_disk_stands_aside_but_a_sitting_leader_stays() {
    // Opening a folder for writing fails, and opening a pipe that nobody reads hangs.
    for (breaker, reason) in [("mkdir", "cannot write its disk"), ("mkfifo", "slower than a lease")]
    {
        let cluster = Cluster::start("--size 2 --hold-down 100ms");
        let before = cluster.leader();
        for node in ["n24", "n23"] {
            let state = cluster.path(&format!("nodes/{node}/state"));
            fs::remove_file(&state).unwrap();
            run(Command::new(breaker).arg(state)).succeeded();
        }
        // The leader meets its disk when its term turns steady, and n23 when it is nominated.
        wait_note(&cluster, "n24", reason);
        assert_eq!(cluster.leader(), before);
        assert_eq!(cluster.ok("kill-leader --json --signal power").json()["new"], "n22");
        wait_note(&cluster, "n23", reason);
    }
}

#[test]
fn wiping_nodes_during_a_lease_gives_no_second_leader() {
    let cluster = Cluster::start("--size 1 --lease 6s");
    let (_, term) = cluster.leader();
    cluster.wait_written_above(term - 1);
    // The frozen leader's job runs on until its deadline. Only n1 still knows of the lease.
    let old_job = descendants(cluster.pid("n6"))[1];
    cluster.ok("kill --signal stop n6");
    cluster.ok("kill n2 n3 n4 n5");
    (2..=5).for_each(|number| {
        fs::remove_file(cluster.path(&format!("nodes/n{number}/state"))).unwrap()
    });
    cluster.ok("start n2 n3 n4 n5");
    assert!(is_alive(old_job), "the wiped nodes came back only after the lease");
    // With most nodes empty and the leader missing, it takes the operator to elect another.
    wait_until("n1 to lose its leader", || cluster.hmctl("bootstrap").code == Some(0));
    cluster.wait_written_above(term);
}

#[test]
fn a_bare_majority_elects_after_nodes_died_in_mid_election() {
    let cluster = Cluster::start("--size 2");
    let (_, term) = cluster.leader();
    // One after another, so that each nominee dies while its term is spreading.
    for pid in cluster.pids().into_iter().rev() {
        signal(pid, Signal::KILL);
        wait_until("it to die", || !is_alive(pid));
    }
    cluster.ok("start n1 n2 n3 n4 n5 n6 n7 n8 n9 n10 n11 n12 n13");
    assert!(cluster.wait_leader("n13") > term);
}

#[test]
fn before_a_first_leader_another_lease_algorithm_or_size_is_refused_and_named() {
    let cluster = Cluster::generate("--size 1");
    fs::create_dir_all(cluster.path("nodes/n2")).unwrap();
    let _n2 = Child::spawn(cluster.hmnode("n2").arg("--log-file=nodes/n2/log"));
    let cases = [
        ("\"500ms\"", "\"1s\"", "its lease is 1s, not 500ms"),
        ("\"honeycomb\"", "\"ring\"", "its algorithm is ring, not honeycomb"),
        ("size = 1", "size = 2", "its size is 2, not 1"),
    ];
    for (nth, (from, to, difference)) in cases.into_iter().enumerate() {
        let text = fs::read_to_string(cluster.path("topology.toml")).unwrap();
        fs::write(cluster.path("other.toml"), text.replace(from, to)).unwrap();
        let mut odd = cluster.hmnode("n1");
        odd.args(["--topology=other.toml", &format!("--state-dir=state{nth}")])
            .stderr(Stdio::null());
        let _odd = Child::spawn(&mut odd);
        cluster.wait_log("n2", &format!("link to n1 is refused: {difference}"));
        wait_note(&cluster, "n2", difference);
        wait_note(&cluster, "n1", difference);
    }
}

#[test]
fn a_peer_of_another_wire_version_is_refused_with_both_versions_named() {
    let cluster = Cluster::start("--size 1");
    let before = cluster.leader();
    cluster.ok("kill n1");
    let key_file = fs::read_to_string(cluster.path("cluster.key")).unwrap();
    let digits = key_file.split_once("hmkey1:").unwrap().1;
    let key: [u8; 32] =
        std::array::from_fn(|n| u8::from_str_radix(&digits[2 * n..2 * n + 2], 16).unwrap());

    let noise = snow::Builder::new("Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s".parse().unwrap());
    let mut noise =
        noise.psk(0, &key).unwrap().prologue(b"hmnode").unwrap().build_initiator().unwrap();
    let (mut stream, mut buffer) =
        (TcpStream::connect(("127.0.0.1", cluster.ports.base + 1)).unwrap(), [0; 48]);
    noise.write_message(&[], &mut buffer).unwrap();
    stream.write_all(&buffer).unwrap();
    stream.read_exact(&mut buffer).unwrap();
    noise.read_message(&buffer, &mut []).unwrap();
    // Version 99, the name n1, and then whatever that version may say.
    let length = noise
        .into_transport_mode()
        .unwrap()
        .write_message(b"\x63\x02n1 who knows", &mut buffer)
        .unwrap();
    stream.write_all(&[&[0, length as u8], &buffer[..length]].concat()).unwrap();

    let refusal = "it speaks wire version 99, and this program speaks 3";
    cluster.wait_log("n2", &format!("link to n1 is refused: {refusal}"));
    wait_note(&cluster, "n2", refusal);
    assert_eq!(cluster.leader(), before);
}

#[test]
fn a_second_copy_of_a_node_is_refused_and_reported() {
    let cluster = Cluster::start("--size 1");
    let (before, log) = (cluster.leader(), fs::File::create(cluster.path("copy.log")).unwrap());
    let listen = format!("--listen=127.0.0.1:{}", cluster.ports.spare(0));
    let _copy = Child::spawn(cluster.hmnode("n1").args(["--state-dir=copy", &listen]).stderr(log));
    wait_note(&cluster, "n2", "n1 refused: a second copy of it is running");
    wait_until("the copy to be told", || {
        fs::read_to_string(cluster.path("copy.log")).unwrap().contains("second copy")
    });
    assert_eq!((cluster.leader(), cluster.node("n1")["cut_off"].take()), (before, false.into()));
}

#[test]
fn a_node_whose_copy_has_taken_its_links_keeps_no_bridge() {
    let cluster = Cluster::start("--size 1");
    cluster.ok("kill --signal stop n1");
    let listen = format!("--listen=127.0.0.1:{}", cluster.ports.spare(0));
    let _copy = Child::spawn(cluster.hmnode("n1").args([
        "--state-dir=copy",
        "--log-file=copy.log",
        &listen,
    ]));
    wait_until("the copy to link", || cluster.read("copy.log").matches(" is up").count() >= 2);
    signal(cluster.pid("n1"), Signal::CONT);
    wait_note(&cluster, "n1", "second copy");
    // With a bridge it would hear the leader.
    wait_until("it to be left alone", || {
        let node = cluster.node("n1");
        node["leader"].is_null() && node["bridges"][0].is_null()
    });
}

#[test]
fn a_neighbour_that_stays_down_costs_a_few_lines() {
    let cluster = Cluster::start("--size 1");
    cluster.ok("kill n2");
    let before = cluster.log("n1").lines().count();
    // This stands in for the dead node only to count the retries.
    let port = std::net::TcpListener::bind(("127.0.0.1", cluster.ports.base + 1)).unwrap();
    port.set_nonblocking(true).unwrap();
    let mut dials = 0;
    wait_until("60 dials", || {
        dials += port.incoming().map_while(Result::ok).count();
        dials >= 60
    });
    assert!(cluster.log("n1").lines().count() <= before + 3, "{}", cluster.log("n1"));
}
