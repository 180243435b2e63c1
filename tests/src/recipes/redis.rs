//! A Redis primary and its replicas, with a client on each host that never stops trying to write.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use super::sampler::Sampler;
use super::{HOSTS, Hosts, Mishap, turns};
use crate::{Child, Network, wait_for, wait_until};

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn to_each(network: &Network) -> [Self; 3] {
        let visit = network.visitor();
        let connect = move |host| {
            visit(host);
            Self(BufReader::new(wait_for("Redis", || TcpStream::connect("127.0.0.1:6379").ok())))
        };
        std::thread::spawn(move || HOSTS.map(connect)).join().expect("they connect")
    }

    /// For a command whose answer is one line.
    fn ask(&mut self, command: &str) -> String {
        let mut answer = String::new();
        _ = self.0.get_mut().write_all(format!("{command}\r\n").as_bytes());
        _ = self.0.read_line(&mut answer);
        answer.trim_end().to_owned()
    }
}

pub fn campaign(rounds: usize) {
    let mut hosts = Hosts::new("redis-cli", |line| line);
    let server = "exec redis-server --replicaof 127.0.0.1 1 --protected-mode no --save '' \
                  --repl-diskless-sync-delay 0 --logfile redis.log --dbfilename";
    let _servers = HOSTS.map(|host| {
        Child::spawn(&mut hosts.network.on_host(host, &format!("{server} {host}.rdb")))
    });
    let ([mut redis, mut writers], mut written) =
        ([(); 2].map(|()| Connection::to_each(&hosts.network)), 0);
    let sampler = Sampler::start(move |host| writers[host - 1].ask("SET probe 1") == "+OK");
    hosts.start_all();
    assert_eq!(redis[0].ask("REPLICAOF NO ONE"), "+OK");
    for mishap in turns(&Mishap::SURVIVED, rounds) {
        let (old, _) = hosts.steady();
        let mut write = |redis: &mut Connection| {
            written += 1;
            assert_eq!(redis.ask(&format!("SADD writes {written}")), ":1");
        };
        write(&mut redis[old - 1]);
        wait_until("both replicas to have it", || redis[old - 1].ask("WAIT 2 100") == ":2");
        hosts.strike(old, mishap);
        // The old primary lacks these, and must not lead again without them.
        let new = sampler.wait_other_than(old);
        (0..100).for_each(|_| write(&mut redis[new - 1]));
        hosts.mend(old, mishap);
        hosts.steady();
        for redis in &mut redis {
            wait_until("every write to be everywhere", || {
                redis.ask("SCARD writes") == format!(":{written}")
            });
        }
        assert_eq!(sampler.take_overlap(), None, "two took writes after {mishap:?}");
    }
    hosts.network.stop_all();
    assert!(redis.iter_mut().all(|it| it.ask("SET probe 1").starts_with("-READONLY")));
}
