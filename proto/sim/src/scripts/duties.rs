//! Work that takes time to stop, and times of a schedule. `tests/mutants.sh` takes each rule out.

use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::lease::Leadership;
use hm_proto::mesh::Mesh;
use hm_proto::policy::Order;
use hm_proto::types::Booking;

use super::helpers::{LEASE, Outcome, expect_leader, settled};
use super::steps::*;
use crate::harness::{self, Harness, Side, founded};
use crate::{DutyFault, Setup, Violation, World};

const STOP_TIME: Duration = Duration::from_secs(4);
const NOON: Booking = Booking(43_200);

/// Three nodes with hooks, whose service lingers for eight leases after their job has been killed. C leads.
fn with_slow_job() -> Result<World, Violation> {
    started_with_slow_job(3)
}

fn started_with_slow_job(nodes: usize) -> Result<World, Violation> {
    let mut setup = Setup::new(Mesh::with_nodes(nodes), 1);
    setup.job = Some(Duration::ZERO);
    setup.has_hooks = true;
    setup.stop_time = STOP_TIME;
    let mut world = World::new(setup);
    world.start_all();
    expect_worker(&mut world, nodes - 1, STOP_TIME + LEASE * 3)?;
    world.run(LEASE * 5)?;
    Ok(world)
}

fn expect_worker(world: &mut World, node: usize, within: Duration) -> Outcome {
    world.run_until(within, "the job", |world| world.worker() == Some(node))
}

/// Whom the leader must take to be running still.
fn unfenced(world: &World) -> Vec<usize> {
    let node = world.node(world.leader().expect("a leader").node).expect("it runs");
    let unfenced =
        node.leadership(Default::default()).expect("it leads").unfenced(node.me().member);
    unfenced.members().map(|member| world.index_of(member)).collect()
}

#[test]
fn a_silent_leader_is_given_its_stop_time_and_no_more() -> Outcome {
    let mut world = with_slow_job()?;
    world.partition(|node| node == C, true);
    expect_worker(&mut world, B, STOP_TIME + LEASE * 3 / 2)?;
    assert_eq!(unfenced(&world), [C]);
    Ok(())
}

#[test]
fn a_restarted_voter_keeps_the_stop_time() -> Outcome {
    let mut world = with_slow_job()?;
    world.partition(|node| node == C, true);
    for node in [A, B] {
        world.kill(node);
        world.start(node);
    }
    expect_worker(&mut world, B, STOP_TIME + LEASE * 2)?;
    assert_eq!(unfenced(&world), [C]);
    Ok(())
}

#[test]
fn a_cluster_that_is_wiped_whole_still_waits_for_the_clean_up() -> Outcome {
    let mut world = with_slow_job()?;
    for node in [A, B, C] {
        world.wipe(node);
        world.kill_both(node);
        world.start(node);
    }
    world.run(STOP_TIME + LEASE * 3)?;
    assert_eq!(world.counts.jobs, 2);
    Ok(())
}

#[test]
fn a_handover_ends_the_wait() -> Outcome {
    let mut world = with_slow_job()?;
    world.order(C, Order::Drain(true));
    expect_worker(&mut world, B, LEASE / 10)?;
    assert_eq!(unfenced(&world), []);
    Ok(())
}

#[test]
fn a_handover_that_is_lost_costs_a_lease_and_no_stop_time() -> Outcome {
    for order in [Order::Drain(true), Order::Stop] {
        let mut world = started_with_slow_job(5)?;
        world.freeze(3);
        world.order(4, order);
        expect_worker(&mut world, 2, LEASE * 2)?;
        assert_eq!(unfenced(&world), []);
    }
    Ok(())
}

#[test]
fn a_node_that_is_cleaning_up_neither_claims_nor_releases() -> Outcome {
    let mut harness = triangle();
    harness.nodes[A].lease.set_stop_time(STOP_TIME);
    elect(&mut harness, A, &[A, B, C])?;
    let term = leadership(&harness, A).term;
    harness.now = harness.now + harness::LEASE * 2;
    harness.tick(A)?;
    harness.nominate(A)?;
    harness.release(A)?;
    exchange(&mut harness, &[A, B, C])?;
    elect(&mut harness, B, &[A, B, C])?;
    assert_eq!(harness.leader(), None);

    harness.nodes[A].lease.confirm_stop(term);
    exchange(&mut harness, &[A, B, C])?;
    assert_eq!(leadership(&harness, B).unfenced(MemberId::named("n2")).members().count(), 0);
    Ok(())
}

#[test]
fn a_failed_release_hook_frees_no_promise() -> Outcome {
    let mut world = with_slow_job()?;
    world.set_duty_fault(C, Some(DutyFault::ReleaseFails));
    world.order(C, Order::Drain(true));
    expect_worker(&mut world, B, STOP_TIME + LEASE * 2)
}

#[test]
fn a_successor_starts_slow_work_only_on_a_majority_of_its_own() -> Outcome {
    let mut harness = triangle();
    harness.volunteer(B, 1);
    harness.nominate(A)?;
    harness.seal(&[A, B, C])?;
    harness.nodes[B].lease.set_stop_time(STOP_TIME);
    hand_over(&mut harness)?;
    assert_eq!(leadership(&harness, B).stop_time, Duration::ZERO);
    exchange(&mut harness, &[A, B, C])?;
    assert_eq!(leadership(&harness, B).stop_time, STOP_TIME);
    Ok(())
}

#[test]
fn a_leader_that_has_not_fenced_its_predecessor_leaves_that_to_the_next() -> Outcome {
    for has_fenced in [false, true] {
        let mut world = with_slow_job()?;
        world.set_duty_fault(B, (!has_fenced).then_some(DutyFault::AcquireHangs));
        world.cut_power(C);
        expect_leader(&mut world, B, STOP_TIME + LEASE * 2)?;
        world.run(LEASE)?;
        world.fail_job(B);
        expect_worker(&mut world, A, STOP_TIME + LEASE * 2)?;
        assert_eq!(unfenced(&world), if has_fenced { vec![] } else { vec![C] });
    }
    Ok(())
}

#[test]
fn two_silent_leaders_are_both_to_be_fenced_and_no_node_is_to_fence_itself() -> Outcome {
    let mut world = with_slow_job()?;
    [A, B].into_iter().for_each(|node| world.set_duty_fault(node, Some(DutyFault::AcquireHangs)));
    world.cut_power(C);
    expect_leader(&mut world, B, STOP_TIME + LEASE * 2)?;
    world.cut_power(B);
    world.start(C);
    world.order(C, Order::Drain(true));
    expect_leader(&mut world, A, STOP_TIME + LEASE * 4)?;
    assert_eq!(unfenced(&world), [B, C]);
    world.cut_power(A);
    world.set_duty_fault(A, None);
    world.start(A);
    expect_worker(&mut world, A, STOP_TIME + LEASE * 4)?;
    assert_eq!(unfenced(&world), [B, C]);
    Ok(())
}

#[track_caller]
fn leadership(harness: &Harness, node: usize) -> Leadership {
    assert_leads(harness, node);
    harness.nodes[node].lease.leadership(Default::default()).expect("it leads")
}

/// From A to B.
fn hand_over(harness: &mut Harness) -> Outcome {
    harness.hand_over(A)?;
    harness.notify(B, *harness.notices.last().expect("A had a seal"))
}

/// A books noon among these nodes.
fn book(harness: &mut Harness, nodes: &[usize], stuck: Option<usize>) -> Outcome {
    harness.nodes[A].lease.book(NOON);
    harness.renew(A, nodes, stuck)?;
    harness.exchange(nodes, stuck, |_| true)
}

#[test]
fn a_time_is_won_only_once_a_quorum_has_it_on_disk() -> Outcome {
    let mut harness = triangle();
    elect(&mut harness, A, &[A, B, C])?;
    harness.renew(A, &[A, B, C], None)?;
    pair(&mut harness, A, B);
    book(&mut harness, &[A, B], Some(B))?;
    assert_eq!(leadership(&harness, A).won, Booking::default());
    book(&mut harness, &[A, B], None)?;
    assert_eq!(leadership(&harness, A).won, NOON);
    Ok(())
}

#[test]
fn the_wave_that_has_won_one_time_does_not_win_the_next() -> Outcome {
    let mut harness = triangle();
    elect(&mut harness, A, &[A, B, C])?;
    harness.nodes[A].lease.book(NOON);
    harness.renew(A, &[A, B, C], None)?;
    harness.nodes[A].lease.book(NOON.next());
    harness.tick(A)?;
    assert_eq!(leadership(&harness, A).won, NOON);
    Ok(())
}

#[test]
fn a_new_leader_learns_the_last_time_from_its_voters() -> Outcome {
    let mut harness = triangle();
    elect(&mut harness, A, &[A, B, C])?;
    pair(&mut harness, A, B);
    book(&mut harness, &[A, B], None)?;
    harness.restart(B)?;
    harness.now = harness.now + harness::LEASE * 2;
    pair(&mut harness, B, C);
    elect(&mut harness, C, &[B, C])?;
    harness.nodes[C].lease.book(NOON);
    harness.renew(C, &[B, C], None)?;
    let Leadership { booked, won, .. } = leadership(&harness, C);
    assert_eq!((booked, won), (NOON, Booking::default()));
    Ok(())
}

#[test]
fn a_handover_carries_the_last_time() -> Outcome {
    let mut harness = triangle();
    harness.volunteer(B, 1);
    harness.nominate(A)?;
    harness.seal(&[A, B, C])?;
    pair(&mut harness, A, C);
    book(&mut harness, &[A, C], None)?;
    assert_eq!(leadership(&harness, A).won, NOON);
    hand_over(&mut harness)?;
    assert_eq!(leadership(&harness, B).booked, NOON);
    Ok(())
}

#[test]
fn new_members_have_the_last_time_before_the_old_ones_go() -> Outcome {
    let mut harness = Harness::among(Side::of(&[A]), [(0, founded()); 2]);
    elect(&mut harness, A, &[A])?;
    book(&mut harness, &[A], None)?;
    harness.in_flight.clear();
    for _ in 0..3 {
        harness.step(A, &Side::of(&[A, B]))?;
        exchange(&mut harness, &[A, B])?;
        harness.renew(A, &[A, B], None)?;
    }
    harness.restart(B)?;
    assert_eq!(harness.nodes[B].lease.state().value().booked, NOON);
    Ok(())
}

#[test]
fn a_schedule_goes_on_through_failovers_with_wall_clocks_apart() -> Outcome {
    let mut setup = Setup::new(Mesh::whole(1), 1);
    setup.job = Some(Duration::ZERO);
    setup.schedule = Some(LEASE);
    let mut world = settled(setup)?;
    for fault in [World::kill, World::freeze, World::cut_power, World::wipe] {
        let (leader, runs) = (world.leader().expect("a leader").node, world.counts.jobs);
        fault(&mut world, leader);
        world.run(LEASE * 10)?;
        assert!(world.counts.jobs > runs);
        world.start(leader);
        world.run(LEASE * 20)?;
    }
    Ok(())
}
