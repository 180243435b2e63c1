//! Each rule of the lease, with the schedule that breaks the simpler rule in its place.

use super::*;
use crate::lease::LeaseMessage;
use crate::mesh::Link;
use crate::sim::clock::Clock;
use crate::sim::rig::{self, Packet, Rig};
use crate::types::Term;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

fn two_leaders(violation: &Violation) -> bool {
    matches!(violation, Violation::TwoLeaders { .. })
}

fn term_fell(violation: &Violation) -> bool {
    matches!(violation, Violation::TermFell { .. })
}

fn unseated(violation: &Violation) -> bool {
    matches!(violation, Violation::Unseated(_))
}

/// Nodes in a row, past the wait that follows their start.
fn row(drifts: &[i32]) -> Result<Rig, Violation> {
    let mut rig = Rig::new(drifts);
    rig.now = rig.now + rig::LEASE * 2;
    let all: Vec<usize> = (0..drifts.len()).collect();
    exchange(&mut rig, &all)?;
    Ok(rig)
}

/// Ticks, syncs and delivers among `nodes` until all is still, holding back what is not `allowed`.
fn exchange_only(rig: &mut Rig, nodes: &[usize], allowed: impl Fn(&Packet) -> bool) -> Outcome {
    let passes = |p: &Packet| nodes.contains(&p.from) && nodes.contains(&p.to) && allowed(p);
    loop {
        for &node in nodes {
            rig.tick(node)?;
            rig.sync(node)?;
        }
        match rig.in_flight.iter().position(passes) {
            Some(next) => {
                let packet = rig.in_flight.remove(next);
                rig.deliver(packet)?;
            }
            None if nodes.iter().any(|&node| rig.members[node].writing.is_some()) => {}
            None => return Ok(()),
        }
    }
}

/// Lets `nodes` talk for long enough to give up on the others, which is a tenth of a lease.
fn exchange_with(rig: &mut Rig, nodes: &[usize], allowed: impl Fn(&Packet) -> bool) -> Outcome {
    for _ in 0..4 {
        exchange_only(rig, nodes, &allowed)?;
        rig.now = rig.now + rig::LEASE / 40;
    }
    Ok(())
}

fn exchange(rig: &mut Rig, nodes: &[usize]) -> Outcome {
    exchange_with(rig, nodes, |_| true)
}

fn elect(rig: &mut Rig, nominee: usize, nodes: &[usize]) -> Outcome {
    rig.nominate(nominee)?;
    exchange(rig, nodes)
}

fn is_tally(packet: &Packet) -> bool {
    matches!(packet.message, LeaseMessage::Tally(_))
}

/// Takes the packets that `select` picks out of the network, to deliver them later.
fn hold(rig: &mut Rig, select: impl Fn(&Packet) -> bool) -> Vec<Packet> {
    let held: Vec<Packet> = rig.in_flight.extract_if(.., |packet| select(packet)).collect();
    assert!(!held.is_empty(), "the script holds nothing");
    held
}

fn deliver(rig: &mut Rig, packets: Vec<Packet>) -> Outcome {
    packets.into_iter().try_for_each(|packet| rig.deliver(packet))
}

#[track_caller]
fn assert_leads(rig: &Rig, node: usize) {
    assert_eq!(rig.leader().map(|spell| spell.node), Some(node));
}

#[test]
fn a_tally_for_an_earlier_life_gives_no_office() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        rig.nominate(A)?;
        exchange_with(&mut rig, &[A, B, C], |packet| !(is_tally(packet) && packet.to == A))?;
        let tallies = hold(&mut rig, is_tally);
        rig.wipe(A)?;
        rig.now = rig.now + rig::LEASE;
        elect(&mut rig, C, &[B, C])?;
        assert_leads(&rig, C);
        // With nothing stored, A's new life uses the same term and wave number again.
        elect(&mut rig, A, &[A])?;
        deliver(&mut rig, tallies)
    };
    needs(Rule::BootId, script, two_leaders);
}

#[test]
fn a_node_that_reports_twice_counts_once() -> Outcome {
    // On the hexagon A needs four grants. Nodes 3 to 5 are new, so they only pass messages on.
    let (mut rig, all) = (row(&[0; 6])?, [0, 1, 2, 3, 4, 5]);
    (3..6).try_for_each(|node| rig.wipe(node))?;
    rig.nominate(A)?;
    exchange_with(&mut rig, &all, |packet| ![(2, 3), (3, 2)].contains(&(packet.from, packet.to)))?;
    // Node 2 has reported through node 1. In its next life it joins the same wave under node 3.
    rig.restart(2)?;
    let claim = hold(&mut rig, |packet| (packet.from, packet.to) == (3, 2));
    deliver(&mut rig, claim)?;
    exchange_with(&mut rig, &all, |packet| is_tally(packet) && packet.to != A)?;
    let second_report = hold(&mut rig, |packet| is_tally(packet) && packet.from == 5);
    assert!(second_report.iter().any(|packet| {
        matches!(&packet.message, LeaseMessage::Tally(tally) if tally.granted.count() == 1)
    }));
    deliver(&mut rig, second_report)?;
    assert_eq!(rig.leader(), None);
    Ok(())
}

#[test]
fn a_late_renewal_and_release_of_an_old_term_free_nothing() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        elect(&mut rig, A, &[A, B, C])?;
        rig.now = rig.now + rig::LEASE / 4;
        rig.tick(A)?;
        rig.release(A)?;
        let renewal_and_release = hold(&mut rig, |packet| packet.from == A);
        elect(&mut rig, A, &[A, B, C])?;
        assert_eq!(rig.leader().map(|spell| spell.term), Some(Term(2)));
        deliver(&mut rig, renewal_and_release)?;
        exchange(&mut rig, &[B, C])?;
        elect(&mut rig, C, &[B, C])
    };
    needs(Rule::PromiseTermNeverFalls, script, two_leaders);
}

#[test]
fn a_starting_node_grants_no_other_claimants_renewal() {
    let script = || {
        // C wins with B. Its late renewal must not bind B once B has restarted in A's service.
        let mut rig = row(&[0; 3])?;
        elect(&mut rig, C, &[B, C])?;
        rig.now = rig.now + rig::LEASE / 4;
        rig.tick(C)?;
        let renewal = hold(&mut rig, |packet| packet.from == C);
        rig.now = rig.now + rig::LEASE;
        rig.in_flight.clear();
        elect(&mut rig, A, &[A, B])?;
        assert_leads(&rig, A);
        rig.restart(B)?;
        deliver(&mut rig, renewal)?;
        rig.tick(C)?;
        elect(&mut rig, C, &[B, C])?;
        exchange(&mut rig, &[B, C])
    };
    needs(Rule::WaitAfterStart, script, two_leaders);
}

#[test]
fn a_grant_waits_for_the_promisee_though_the_term_is_stored() {
    let script = || {
        // B stores C's term while its promise to A still runs.
        let mut rig = row(&[0; 3])?;
        elect(&mut rig, A, &[A, B])?;
        rig.in_flight.clear();
        rig.keep_only_link(B, C);
        elect(&mut rig, C, &[B, C])?;
        rig.now = rig.now + rig::LEASE;
        // Now B is free, but the write of C's name is lost in a crash.
        rig.tick(C)?;
        for _hop in 0..2 {
            let packets = std::mem::take(&mut rig.in_flight);
            deliver(&mut rig, packets)?;
        }
        rig.restart(B)?;
        rig.keep_only_link(B, A);
        rig.tick(A)?;
        elect(&mut rig, A, &[A, B])?;
        exchange(&mut rig, &[A, B])
    };
    needs(Rule::DiskBeforeGrant, script, two_leaders);
}

#[test]
fn a_wiped_node_grants_nothing_for_a_lease() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        elect(&mut rig, A, &[A, B])?;
        rig.wipe(B)?;
        elect(&mut rig, C, &[B, C])
    };
    needs(Rule::WaitAfterStart, script, two_leaders);
}

#[test]
fn a_rolling_restart_does_not_unseat_the_leader() {
    let script = || {
        let mut world = cluster(2)?;
        undisturbed(&mut world, |world| {
            for node in 0..world.count() - 1 {
                world.kill(node);
                world.start(node);
                world.run(LEASE / 25)?;
            }
            Ok(())
        })
    };
    needs(Rule::RestartKeepsPromisee, script, unseated);
}

#[test]
fn a_failed_nominees_high_term_does_not_unseat_the_leader() {
    let script = || {
        let mut world = cluster(2)?;
        let leader = world.count() - 1;
        undisturbed(&mut world, |world| {
            world.reset(leader, Link::X);
            world.run(LEASE)?;
            assert!(world.node(0).unwrap().store().wanted().term > world.spells()[0].term);
            Ok(())
        })
    };
    needs(Rule::RenewalSkipsTermCheck, script, unseated);
}

#[test]
fn overlapping_waves_are_each_flooded_once() -> Outcome {
    // The hexagon, with two nominees' waves interleaved and every packet delivered twice.
    let mut rig = row(&[0; 6])?;
    for nominee in [0, 3] {
        rig.nominate(nominee)?;
        rig.sync(nominee)?;
    }
    let mut claims = 0;
    while !rig.in_flight.is_empty() {
        let packet = rig.in_flight.remove(0);
        if !is_tally(&packet) {
            claims += 1;
            deliver(&mut rig, vec![packet.clone(), packet])?;
        }
        assert!(claims <= 14, "a flood of the hexagon takes 7 messages");
    }
    assert_eq!(claims, 14);
    Ok(())
}

#[test]
fn two_nominees_with_half_each_do_not_keep_them_for_ever() {
    let script = || {
        // Each half has a nominee of its own, as changing damage can bring about, and no majority.
        let mut world = cluster(1)?;
        let lower = |node: usize| node < 3;
        world.partition(lower, true);
        world.run(LEASE * 3 / 2)?;
        world.forge_announcement(2);
        world.forge_announcement(5);
        world.run(LEASE / 4)?;
        assert_eq!(world.leader(), None);
        world.partition(lower, false);
        expect_leader(&mut world, 5, LEASE / 4)
    };
    needs(Rule::NomineesYield, script, |violation| matches!(violation, Violation::NoProgress(_)));
}

#[test]
fn office_runs_from_the_send_time_however_late_the_grants() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        rig.nominate(A)?;
        exchange_with(&mut rig, &[A, B], |packet| !is_tally(packet))?;
        let tallies = hold(&mut rig, is_tally);
        rig.now = rig.now + rig::LEASE / 2;
        deliver(&mut rig, tallies)?;
        assert_leads(&rig, A);
        rig.now = rig.now + rig::LEASE / 2;
        elect(&mut rig, C, &[B, C])
    };
    needs(Rule::SendTimeDeadline, script, two_leaders);
}

#[test]
fn a_slow_leader_is_out_before_fast_voters_are_free() {
    let script = || {
        let limit = Clock::DRIFT_LIMIT;
        let mut rig = row(&[-limit, limit, limit])?;
        elect(&mut rig, A, &[A, B, C])?;
        rig.now = rig.now + rig::LEASE / 4;
        exchange_only(&mut rig, &[A, B, C], |_| true)?;
        rig.now = rig.now + rig::LEASE * 9 / 10;
        rig.nominate(C)?;
        while rig.spells().len() == 1 {
            exchange_only(&mut rig, &[B, C], |_| true)?;
            rig.now = rig.now + rig::LEASE / 2000;
            // A is gone, and B does not wait for it.
            rig.keep_only_link(B, C);
        }
        Ok(())
    };
    needs(Rule::DriftMargin, script, two_leaders);
}

#[test]
fn a_lapsed_leader_does_not_renew_its_old_term() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        elect(&mut rig, A, &[A, B, C])?;
        rig.now = rig.now + rig::LEASE * 2;
        elect(&mut rig, C, &[B, C])?;
        assert_leads(&rig, C);
        rig.now = rig.now + rig::LEASE * 2;
        rig.in_flight.clear();
        exchange(&mut rig, &[A, B])
    };
    needs(Rule::UnbrokenOffice, script, term_fell);
}

#[test]
fn a_grant_waits_for_the_disk() {
    let script = || {
        let mut rig = row(&[0; 3])?;
        rig.nominate(A)?;
        rig.sync(A)?;
        rig.sync(A)?;
        // B hears the claim and answers as far as it may, but its write never lands.
        for _ in 0..4 {
            let packets = rig.in_flight.extract_if(.., |packet| packet.to != C).collect();
            deliver(&mut rig, packets)?;
            rig.now = rig.now + rig::LEASE / 20;
            rig.tick(B)?;
        }
        rig.restart(B)?;
        rig.now = rig.now + rig::LEASE * 2;
        rig.in_flight.clear();
        elect(&mut rig, C, &[B, C])?;
        assert_leads(&rig, C);
        Ok(())
    };
    needs(Rule::DiskBeforeGrant, script, term_fell);
}
