//! Each rule for changing the configuration, with the schedule that breaks the simpler rule in its
//! place. A leads at first. `tests/mutants.sh` takes each rule out.

use hm_proto::config::{Edition, Peer, Phase};
use hm_proto::types::{BootId, Term};
use hm_proto::wire::{Claimant, LeaseMessage, Release};

use super::helpers::Outcome;
use super::steps::*;
use crate::Violation;
use crate::harness::{Harness, LEASE, Packet, Side, founded};

const D: usize = 3;
const E: usize = 4;
const ALL: [usize; 5] = [A, B, C, D, E];

/// Five machines, of which `first` are the members.
fn led_by_a(first: Side) -> Result<Harness, Violation> {
    let mut harness = Harness::among(first, [(0, founded()); 5]);
    join(&mut harness, &ALL);
    elect(&mut harness, A, &ALL)?;
    harness.renew(A, &ALL, None)?;
    assert_leads(&harness, A);
    Ok(harness)
}

fn long(nodes: &[usize]) -> Side {
    Side { lease: LEASE * 4, ..Side::of(nodes) }
}

/// From now on these hear each other and nobody else, and all that was on its way is lost.
fn join(harness: &mut Harness, nodes: &[usize]) {
    harness.in_flight.clear();
    for &node in nodes {
        let others = nodes.iter().filter(|&&other| other != node);
        harness.nodes[node].lease.set_peers(others.map(|&other| Peer(other as u8)).collect());
    }
}

/// The first of `nodes` tries so many steps, and renews among them after each.
fn advance(harness: &mut Harness, nodes: &[usize], new: &Side, steps: usize) -> Outcome {
    join(harness, nodes);
    (0..steps).try_for_each(|_| {
        harness.step(nodes[0], new).and_then(|()| harness.renew(nodes[0], nodes, None))
    })
}

/// `to` hears of the stamp that `from` has, and of no wave.
fn introduce(harness: &mut Harness, from: usize, to: usize) -> Outcome {
    let nobody = Claimant { member: hm_proto::config::MemberId::named("nobody"), boot: BootId(0) };
    let message = LeaseMessage::Release(Release { claimant: nobody, term: Term(0) });
    harness.deliver(Packet { from, to, stamp: harness.nodes[from].lease.stamp(), message })
}

/// For two leases the first of `one` renews among those, and the first of `other` stands among those.
fn compete(harness: &mut Harness, one: &[usize], other: &[usize]) -> Outcome {
    join(harness, one);
    join(harness, other);
    (0..20).try_for_each(|_| {
        harness.renew(one[0], one, None).and_then(|()| elect(harness, other[0], other))
    })
}

fn phase(harness: &Harness, node: usize) -> Phase {
    harness.nodes[node].lease.stamp().edition.phase
}

#[test]
fn the_new_members_alone_cannot_leave_the_old_behind() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B, C]))?, Side::of(&[A]));
    advance(&mut harness, &[A, B, C], &new, 1)?;
    advance(&mut harness, &[A], &new, 3)?;
    compete(&mut harness, &[A], &[B, C])?;
    assert_leads(&harness, B);
    Ok(())
}

#[test]
fn the_old_members_alone_cannot_pass_the_vote_to_the_new() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A]))?, Side::of(&[A, B, C]));
    advance(&mut harness, &[A, B, C], &new, 1)?;
    for _ in 0..12 {
        harness.now = harness.now + LEASE / 10;
        advance(&mut harness, &[A], &new, 0).and_then(|()| harness.renew(A, &[A], None))?;
    }
    advance(&mut harness, &[A], &new, 2)?;
    introduce(&mut harness, A, B)?;
    join(&mut harness, &[B, C]);
    elect(&mut harness, B, &[B, C])?;
    assert_eq!(phase(&harness, A), Phase::Joint);
    Ok(())
}

#[test]
fn a_step_waits_until_the_last_is_on_a_quorum_of_disks() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B, C]))?, Side::of(&[A]));
    advance(&mut harness, &[A, B, C], &new, 1)?;
    join(&mut harness, &[A, B]);
    for _ in 0..2 {
        harness.step(A, &new)?;
        harness.renew(A, &[A, B], Some(B))?;
    }
    harness.restart(B)?;
    compete(&mut harness, &[A], &[B, C])?;
    assert_leads(&harness, B);
    Ok(())
}

#[test]
fn a_voter_refuses_a_configuration_that_it_has_left_behind() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B, C]))?, Side::of(&[A]));
    advance(&mut harness, &[A, B, C], &new, 1)?;
    advance(&mut harness, &[A, B], &new, 2)?;
    assert_eq!(phase(&harness, A), Phase::Retiring);
    // The tallies reach C without the stamp that would have told it.
    join(&mut harness, &[A]);
    join(&mut harness, &[B, C]);
    let stale = harness.nodes[C].lease.stamp();
    for _ in 0..20 {
        harness.now = harness.now + LEASE / 10;
        harness.renew(A, &[A], None)?;
        harness.nominate(C)?;
        for _ in 0..3 {
            harness.exchange_now(&[B, C], None, |it| it.to == B || it.stamp == stale)?;
            harness.in_flight.iter_mut().for_each(|packet| packet.stamp = stale);
        }
    }
    assert_leads(&harness, A);
    Ok(())
}

#[test]
fn a_new_leader_outranks_the_step_that_the_last_did_not_commit() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B, C]))?, Side::of(&[B]));
    advance(&mut harness, &[A, B, C], &new, 1)?;
    let edition = harness.nodes[A].lease.stamp().edition;
    harness.step_to(A, Edition { phase: Phase::Abandoned, ..edition })?;
    harness.sync(A)?;
    compete(&mut harness, &[A], &[B, C])?;
    advance(&mut harness, &[B, C], &new, 1)?;
    advance(&mut harness, &[B], &new, 1)?;
    assert_eq!(phase(&harness, B), Phase::Retiring);
    compete(&mut harness, &[B], &[A, C])?;
    assert_leads(&harness, B);
    Ok(())
}

#[test]
fn a_step_voids_the_seal() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B, C]))?, Side::of(&[A, D, E]));
    harness.volunteer(B, 1);
    harness.seal(&ALL)?;
    assert!(harness.nodes[A].lease.seal().is_some());
    advance(&mut harness, &[A, C, D, E], &new, 2)?;
    advance(&mut harness, &[A, D, E], &new, 1)?;
    harness.crash(A)?;
    harness.notify(B, harness.notices[0])?;
    compete(&mut harness, &[B, C], &[D, E])?;
    assert_leads(&harness, D);
    Ok(())
}

#[test]
fn a_term_is_sealed_only_once_the_new_members_have_reserved_it() -> Outcome {
    let (mut harness, new) = (led_by_a(Side::of(&[A, B]))?, Side::of(&[A, D, E]));
    harness.volunteer(B, 1);
    advance(&mut harness, &[A, B], &new, 1)?;
    harness.seal(&[A, B])?;
    assert!(harness.nodes[A].lease.seal().is_some());
    advance(&mut harness, &[A, B], &new, 1)?;
    harness.seal(&[A, B])?;
    assert_eq!(harness.nodes[A].lease.seal(), None);
    join(&mut harness, &[A, B, D]);
    harness.seal(&[A, B, D])?;
    assert!(harness.nodes[A].lease.seal().is_some());
    Ok(())
}

#[test]
fn the_members_stay_until_a_longer_lease_has_run_out() -> Outcome {
    let mut harness = led_by_a(long(&[A, B, C]))?;
    advance(&mut harness, &[A, B, C], &Side::of(&[A, B, C]), 4)?;
    advance(&mut harness, &ALL, &Side::of(&[A, D, E]), 4)?;
    compete(&mut harness, &[A], &[D, E])?;
    assert_leads(&harness, A);
    Ok(())
}

#[test]
fn a_shorter_lease_cuts_no_promise_short() -> Outcome {
    let mut harness = led_by_a(long(&[A, B, C]))?;
    advance(&mut harness, &[A, B, C], &Side::of(&[A, B, C]), 3)?;
    harness.restart(C)?;
    compete(&mut harness, &[A], &[B, C])?;
    assert_leads(&harness, A);
    Ok(())
}

#[test]
fn a_longer_lease_is_on_disk_before_it_is_granted() -> Outcome {
    let mut harness = led_by_a(Side::of(&[A, B, C]))?;
    advance(&mut harness, &[A, B, C], &long(&[A, B, C]), 1)?;
    join(&mut harness, &[A, B]);
    harness.step(A, &long(&[A, B, C]))?;
    harness.renew(A, &[A, B], Some(B))?;
    harness.restart(B)?;
    compete(&mut harness, &[A], &[B, C])?;
    assert_leads(&harness, B);
    Ok(())
}

#[test]
fn a_late_handover_is_not_measured_by_a_later_lease() -> Outcome {
    let mut harness = led_by_a(Side::of(&[A, B, C]))?;
    harness.volunteer(B, 1);
    harness.seal(&[A, B, C])?;
    harness.crash(A)?;
    harness.now = harness.now + LEASE;
    join(&mut harness, &[B, C]);
    elect(&mut harness, C, &[B, C])?;
    harness.renew(C, &[B, C], None)?;
    advance(&mut harness, &[C, B], &long(&[A, B, C]), 2)?;
    harness.notify(B, harness.notices[0])?;
    assert_leads(&harness, C);
    Ok(())
}

#[test]
fn a_longer_lease_is_announced_before_it_is_granted() -> Outcome {
    let mut harness = led_by_a(Side::of(&ALL))?;
    let old = harness.nodes[A].lease.stamp();
    // A's step reaches C, and through it B, but not its own disk.
    harness.step(A, &long(&ALL))?;
    introduce(&mut harness, A, C).and_then(|()| introduce(&mut harness, C, B))?;
    harness.restart(A)?;
    harness.now = harness.now + LEASE * 2;
    join(&mut harness, &[B]);
    (0..3).try_for_each(|_| harness.nominate(B).and_then(|()| harness.release(B)))?;
    join(&mut harness, &[B, C, E]);
    harness.nominate(B)?;
    harness.exchange(&[B, C], None, |_| true)?;
    let late = hold(&mut harness, |packet| (packet.from, packet.to) == (B, E));

    harness.wipe(C)?;
    harness.now = harness.now + LEASE;
    join(&mut harness, &[D, A, E]);
    harness.nominate(D)?;
    harness.exchange(&[D, A, E], None, |packet| packet.to != E || packet.stamp == old)?;
    for _ in 0..15 {
        join(&mut harness, &[D, A, C]);
        harness.now = harness.now + LEASE / 10;
        harness.renew(D, &[D, A, C], None)?;
    }
    harness.keep_only_link(E, B);
    deliver(&mut harness, late)?;
    harness.exchange_now(&[B, E], None, |_| true)?;
    assert_leads(&harness, D);
    Ok(())
}
