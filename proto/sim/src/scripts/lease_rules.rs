//! Each rule of the lease, with the schedule that breaks the simpler rule in its place.
//! `tests/mutants/run` takes each rule out, to see that its script then fails.

use hm_proto::election::{Aggregate, ElectionMessage};
use hm_proto::lease::HardState;
use hm_proto::types::{Round, Term};
use hm_proto::wire::{Frame, LeaseMessage, Message};

use super::helpers::*;
use crate::World;
use crate::clock::Clock;
use crate::harness::{self, Harness, Packet};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

fn row(drifts: &[i32]) -> Harness {
    Harness::new(drifts.iter().map(|&drift| (drift, HardState::default())))
}

/// Tells a node, as if from a neighbour, that a new round has nominated it.
fn forge_announcement(world: &mut World, index: usize) {
    let aggregate =
        Aggregate { best: Some(world.setup().ranks[index]), voters: world.count() as u32 };
    let message = Message::Election(ElectionMessage::Announce { aggregate, step: 0 });
    let frame = Frame { round: Round(1000), hears_you: true, message };
    world.call(index, |node, now| {
        let from = node.peers().member(node.peers().up().iter().next().unwrap());
        node.receive(now, from, frame).unwrap();
    });
}

fn exchange(harness: &mut Harness, nodes: &[usize]) -> Outcome {
    harness.exchange(nodes, None, |_| true)
}

fn elect(harness: &mut Harness, nominee: usize, nodes: &[usize]) -> Outcome {
    harness.nominate(nominee)?;
    exchange(harness, nodes)
}

/// Takes the packets that `select` picks out of the network, to deliver them later.
fn hold(harness: &mut Harness, select: impl Fn(&Packet) -> bool) -> Vec<Packet> {
    let held: Vec<Packet> = harness.in_flight.extract_if(.., |packet| select(packet)).collect();
    assert!(!held.is_empty(), "the script holds nothing");
    held
}

fn deliver(harness: &mut Harness, packets: Vec<Packet>) -> Outcome {
    packets.into_iter().try_for_each(|packet| harness.deliver(packet))
}

#[track_caller]
fn assert_leads(harness: &Harness, node: usize) {
    assert_eq!(harness.leader().map(|it| it.node), Some(node));
}

#[test]
fn a_tally_for_an_earlier_life_makes_no_leader() -> Outcome {
    let mut harness = row(&[0; 3]);
    harness.nominate(A)?;
    harness.exchange(&[A, B, C], None, |packet| !(packet.is_tally() && packet.to == A))?;
    let tallies = hold(&mut harness, Packet::is_tally);
    harness.wipe(A)?;
    harness.now = harness.now + harness::LEASE;
    elect(&mut harness, C, &[B, C])?;
    assert_leads(&harness, C);
    // With nothing stored, A's new life uses the same term and wave number again.
    elect(&mut harness, A, &[A])?;
    deliver(&mut harness, tallies)
}

#[test]
fn a_node_that_reports_twice_counts_once() -> Outcome {
    // On the hexagon A needs four grants. Nodes 3 to 5 are new, so they only pass messages on.
    let (mut harness, all) = (row(&[0; 6]), [0, 1, 2, 3, 4, 5]);
    (3..6).try_for_each(|node| harness.wipe(node))?;
    harness.nominate(A)?;
    harness.exchange(&all, None, |packet| ![(2, 3), (3, 2)].contains(&(packet.from, packet.to)))?;
    // Node 2 has reported through node 1. In its next life it joins the same wave under node 3.
    harness.restart(2)?;
    let claim = hold(&mut harness, |packet| (packet.from, packet.to) == (3, 2));
    deliver(&mut harness, claim)?;
    harness.exchange(&all, None, |packet| packet.is_tally() && packet.to != A)?;
    let second_report = hold(&mut harness, |packet| packet.is_tally() && packet.from == 5);
    assert!(second_report.iter().any(|packet| {
        matches!(&packet.message, LeaseMessage::Tally(tally) if tally.granted.count() == 1)
    }));
    deliver(&mut harness, second_report)?;
    assert_eq!(harness.leader(), None);
    Ok(())
}

#[test]
fn a_late_renewal_and_release_of_an_old_term_free_nothing() -> Outcome {
    let mut harness = row(&[0; 3]);
    elect(&mut harness, A, &[A, B, C])?;
    harness.now = harness.now + harness::LEASE / 4;
    harness.tick(A)?;
    harness.release(A)?;
    let renewal_and_release = hold(&mut harness, |packet| packet.from == A);
    elect(&mut harness, A, &[A, B, C])?;
    assert_eq!(harness.leader().map(|it| it.term), Some(Term(2)));
    deliver(&mut harness, renewal_and_release)?;
    exchange(&mut harness, &[B, C])?;
    elect(&mut harness, C, &[B, C])
}

#[test]
fn a_starting_node_grants_no_other_claimants_renewal() -> Outcome {
    // C wins with B. Its late renewal must not bind B once B has restarted in A's service.
    let mut harness = row(&[0; 3]);
    elect(&mut harness, C, &[B, C])?;
    harness.now = harness.now + harness::LEASE / 4;
    harness.tick(C)?;
    let renewal = hold(&mut harness, |packet| packet.from == C);
    harness.now = harness.now + harness::LEASE;
    harness.in_flight.clear();
    elect(&mut harness, A, &[A, B])?;
    assert_leads(&harness, A);
    harness.restart(B)?;
    deliver(&mut harness, renewal)?;
    harness.tick(C)?;
    elect(&mut harness, C, &[B, C])?;
    exchange(&mut harness, &[B, C])
}

#[test]
fn a_grant_waits_for_the_promisee_though_the_term_is_stored() -> Outcome {
    // B stores C's term while its promise to A still runs.
    let mut harness = row(&[0; 3]);
    elect(&mut harness, A, &[A, B])?;
    harness.in_flight.clear();
    harness.keep_only_link(B, C);
    elect(&mut harness, C, &[B, C])?;
    harness.now = harness.now + harness::LEASE;
    // Now B is free, but the write of C's name is lost in a crash.
    harness.tick(C)?;
    for _hop in 0..2 {
        let packets = std::mem::take(&mut harness.in_flight);
        deliver(&mut harness, packets)?;
    }
    harness.restart(B)?;
    harness.keep_only_link(B, A);
    harness.tick(A)?;
    elect(&mut harness, A, &[A, B])?;
    exchange(&mut harness, &[A, B])
}

#[test]
fn a_wiped_node_grants_nothing_for_a_lease() -> Outcome {
    let mut harness = row(&[0; 3]);
    elect(&mut harness, A, &[A, B])?;
    harness.wipe(B)?;
    elect(&mut harness, C, &[B, C])
}

#[test]
fn a_rolling_restart_does_not_unseat_the_leader() -> Outcome {
    let mut world = cluster(2)?;
    undisturbed(&mut world, |world| {
        for node in 0..world.count() - 1 {
            world.kill(node);
            world.start(node);
            world.run(LEASE / 25)?;
        }
        Ok(())
    })
}

#[test]
fn a_failed_candidates_high_term_does_not_unseat_the_leader() -> Outcome {
    let mut world = cluster(2)?;
    let leader = world.count() - 1;
    undisturbed(&mut world, |world| {
        world.reset(leader, leader - 1);
        world.run(LEASE)?;
        assert!(world.node(0).unwrap().disk_state().hard.term > world.terms()[0].term);
        Ok(())
    })
}

#[test]
fn overlapping_waves_are_each_flooded_once() -> Outcome {
    // The hexagon, with two nominees' waves interleaved and every packet delivered twice.
    let mut harness = row(&[0; 6]);
    for nominee in [0, 3] {
        harness.nominate(nominee)?;
        harness.sync(nominee)?;
    }
    let mut claims = 0;
    while !harness.in_flight.is_empty() {
        let packet = harness.in_flight.remove(0);
        if !packet.is_tally() {
            claims += 1;
            deliver(&mut harness, vec![packet.clone(), packet])?;
        }
        assert!(claims <= 14, "a flood of the hexagon takes 7 messages");
    }
    assert_eq!(claims, 14);
    Ok(())
}

#[test]
fn two_candidates_with_half_each_do_not_keep_them_for_ever() -> Outcome {
    // Each half has a nominee of its own, as changing damage can bring about, and no majority.
    let mut world = cluster(1)?;
    let lower = |node: usize| node < 3;
    world.partition(lower, true);
    world.run(LEASE * 3)?;
    forge_announcement(&mut world, 2);
    forge_announcement(&mut world, 5);
    world.run(LEASE / 4)?;
    assert_eq!(world.leader(), None);
    world.partition(lower, false);
    // The next wave must settle it, before the new link brings another round.
    let linked =
        |world: &World| [0, 2].map(|it| world.node(it).unwrap().peers().up().iter().count());
    world.run_until(LEASE, "a link", |world| linked(world).contains(&2))?;
    expect_leader(&mut world, 5, LEASE / 5)
}

#[test]
fn leadership_runs_from_the_send_time_however_late_the_grants() -> Outcome {
    let mut harness = row(&[0; 3]);
    harness.nominate(A)?;
    harness.exchange(&[A, B], None, |packet| !packet.is_tally())?;
    let tallies = hold(&mut harness, Packet::is_tally);
    harness.now = harness.now + harness::LEASE / 2;
    deliver(&mut harness, tallies)?;
    assert_leads(&harness, A);
    harness.now = harness.now + harness::LEASE / 2;
    elect(&mut harness, C, &[B, C])
}

#[test]
fn a_slow_leader_is_out_before_fast_voters_are_free() -> Outcome {
    let limit = Clock::DRIFT_LIMIT;
    let mut harness = row(&[-limit, limit, limit]);
    elect(&mut harness, A, &[A, B, C])?;
    harness.now = harness.now + harness::LEASE / 4;
    harness.exchange_now(&[A, B, C], None, |_| true)?;
    harness.now = harness.now + harness::LEASE * 9 / 10;
    harness.nominate(C)?;
    while harness.terms().len() == 1 {
        harness.exchange_now(&[B, C], None, |_| true)?;
        harness.now = harness.now + harness::LEASE / 2000;
        // A is gone, and B does not wait for it.
        harness.keep_only_link(B, C);
    }
    Ok(())
}

#[test]
fn an_expired_leader_does_not_renew_its_old_term() -> Outcome {
    let mut harness = row(&[0; 3]);
    elect(&mut harness, A, &[A, B, C])?;
    harness.now = harness.now + harness::LEASE * 2;
    elect(&mut harness, C, &[B, C])?;
    assert_leads(&harness, C);
    harness.now = harness.now + harness::LEASE * 2;
    harness.in_flight.clear();
    exchange(&mut harness, &[A, B])
}

#[test]
fn a_grant_waits_for_the_disk() -> Outcome {
    let mut harness = row(&[0; 3]);
    harness.nominate(A)?;
    harness.sync(A)?;
    harness.sync(A)?;
    // B hears the claim and answers as far as it may, but its write never lands.
    for _ in 0..4 {
        let packets = harness.in_flight.extract_if(.., |packet| packet.to != C).collect();
        deliver(&mut harness, packets)?;
        harness.now = harness.now + harness::LEASE / 20;
        harness.tick(B)?;
    }
    harness.restart(B)?;
    harness.now = harness.now + harness::LEASE * 2;
    harness.in_flight.clear();
    elect(&mut harness, C, &[B, C])?;
    assert_leads(&harness, C);
    Ok(())
}
