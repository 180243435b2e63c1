//! The recipes through many mishaps, and a floating address beside keepalived's.

use std::process::Stdio;
use std::time::Duration;

use hm_tests::recipes::address::{self, ADDRESS, Client, Trial};
use hm_tests::recipes::{Mishap, container, quota, tasks, turns};
use hm_tests::{Child, Network, Signal, signal};

use crate::figures::{Times, pause};
use crate::others::{Member, keepalived_on};

type Campaign = (&'static str, fn(usize));

const ROUNDS: usize = 30;
const KEEPALIVED_ROUNDS: usize = 5;
const EXPIRIES: usize = 100;

pub fn address() {
    let ours = address::campaign(ROUNDS, || pause(Duration::ZERO, Duration::from_millis(500)));
    for (name, trials) in [("hmnode", ours), ("keepalived", keepalived())] {
        for mishap in Mishap::ALL {
            let trials = || trials.iter().filter(|trial| trial.mishap == mishap);
            let show = |spans: Vec<Duration>| match Times(
                spans.iter().map(|it| it.as_secs_f64() * 1e3).collect(),
            ) {
                times if times.0.is_empty() => "none".into(),
                times => {
                    format!("{:.1} ms ({:.1}) in {}", times.median(), times.worst(), times.0.len())
                }
            };
            let (gaps, overlaps) =
                (trials().map(|it| it.gap), trials().filter_map(|it| it.overlap));
            println!(
                "{name}, {mishap:?}: gap {}; on two hosts {}",
                show(gaps.collect()),
                show(overlaps.collect())
            );
        }
    }
}

/// It has no drain, so that is SIGTERM. An overlap lasts until the mishap is mended, a second after the failover.
fn keepalived() -> Vec<Trial> {
    let network = Network::wired(3, Duration::ZERO);
    let start =
        |nth: usize| Member(Child::spawn(keepalived_on(&network, nth, "1").stderr(Stdio::null())));
    let (mut members, client) = ([0, 1, 2].map(start), Client::start(&network, ADDRESS));
    let trial = |mishap| {
        pause(Duration::from_secs(4), Duration::from_secs(1));
        let (old, _) = (client.wait_other_than(0).0, client.take_overlap());
        let (pids, port) = (members[old - 1].pids(), format!("ip link set port{old}"));
        match mishap {
            Mishap::Kill | Mishap::KillBoth => {
                pids.iter().rev().for_each(|&pid| signal(pid, Signal::KILL))
            }
            Mishap::Freeze => pids.iter().for_each(|&pid| signal(pid, Signal::STOP)),
            Mishap::Unplug => network.shell(0, &format!("{port} nomaster")),
            Mishap::Drain => signal(members[old - 1].0.pid(), Signal::TERM),
        }
        let (_, gap) = client.wait_other_than(old);
        std::thread::sleep(Duration::from_secs(1));
        let overlap = client.take_overlap();
        pids.iter().for_each(|&pid| signal(pid, Signal::KILL));
        network.shell(old, &format!("ip addr flush to {ADDRESS}/32"));
        network.shell(0, &format!("{port} master hub"));
        members[old - 1] = start(old - 1);
        Trial { mishap, gap, overlap }
    };
    turns(&Mishap::SURVIVED, KEEPALIVED_ROUNDS).map(trial).collect()
}

/// They mostly wait, so they run side by side. Each panics at an overlap.
pub fn others() {
    std::thread::scope(|scope| {
        let campaigns: [Campaign; 3] = [
            ("a container", container::campaign),
            ("a Python program", tasks::python_campaign),
            ("a cron task", |rounds| println!("{} runs", tasks::cron_campaign(rounds))),
        ];
        for (name, campaign) in campaigns {
            scope.spawn(move || {
                campaign(ROUNDS);
                println!("{name}: no overlap in {ROUNDS} of each mishap");
            });
        }
    });
}

pub fn quota() {
    for (flags, expiries) in [(&[][..], EXPIRIES), (&["--stop-time=0s"], EXPIRIES / 5)] {
        std::thread::scope(|scope| {
            for quota in [10, 25, 50] {
                scope.spawn(move || {
                    let (stop_time, overlaps) = quota::campaign(quota, expiries, flags);
                    println!("{quota} ms in 100, stop time {stop_time} ms: {overlaps} overlaps in {expiries} expiries");
                });
            }
        });
    }
}
