//! An exhaustive check of the lease code: every schedule of three nodes, within stated bounds.
//!
//! The nodes stand in a row, A–B–C, so B decides between the nominees A and C. A's clock is slow by
//! the drift limit and the others' are fast by it. C has seen one term more than the others. At
//! each step the search tries *every* move: deliver any message in flight, finish any write, run
//! any timer that is due, or use up one of the bounded events. A message or write that is never
//! picked is lost, and a node that is never picked is frozen.
//!
//! A search of handovers begins later: A leads, and has sealed one for B. Any node may be nominated.
//! One of changes begins there too, once for each phase of a change that leaves A as the only member.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use hm_proto::lease::HardState;
use hm_proto::types::Term;
use hm_proto::wire::Notice;

use crate::clock::Clock;
use crate::harness::{Harness, LEASE, Side, founded};
use crate::invariants::Violation;

const NODES: usize = 3;
const NOMINEES: [usize; 2] = [0, 2];

/// How many times each may happen in one schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub nominations: u8,
    /// Just under half a lease passes. Two of these end a fast node's promise, and would not yet
    /// end A's leadership if there were no drift margin.
    pub waits: u8,
    /// A node crashes and starts again, with its disk or without.
    pub crashes: u8,
    pub releases: u8,
    /// Messages delivered. Renewals would otherwise go on for ever.
    pub deliveries: u8,
    /// If false, B's other link is down whenever it hears one, so A and C never hear each other.
    /// An election then takes two deliveries instead of four, and the search reaches further.
    pub relay: bool,
    /// Notices delivered. With any, the search is one of handovers, and a handover counts as a release.
    pub notices: u8,
    /// Steps of configuration. With any, the search is one of changes.
    pub steps: u8,
}

/// The searches that are run, smallest first. Each spends its bounds on one kind of trouble.
pub const SEARCHES: [Bounds; 11] = [
    Bounds { nominations: 2, crashes: 1, releases: 1, deliveries: 6, ..NONE },
    Bounds { nominations: 2, releases: 1, deliveries: 8, relay: true, ..NONE },
    Bounds { nominations: 2, waits: 2, deliveries: 4, ..NONE },
    Bounds { waits: 2, releases: 1, deliveries: 2, notices: 1, ..RELAYED },
    Bounds { crashes: 1, releases: 1, deliveries: 4, notices: 2, ..RELAYED },
    Bounds { releases: 1, deliveries: 5, notices: 1, steps: 2, ..RELAYED },
    Bounds { crashes: 1, releases: 1, deliveries: 5, notices: 1, steps: 2, ..RELAYED },
    Bounds { waits: 2, deliveries: 4, steps: 2, ..RELAYED },
    Bounds { nominations: 2, crashes: 1, releases: 2, deliveries: 5, notices: 2, ..RELAYED },
    Bounds { nominations: 3, crashes: 1, releases: 1, deliveries: 7, ..NONE },
    Bounds { nominations: 2, waits: 2, crashes: 1, deliveries: 4, ..NONE },
];
const NONE: Bounds = Bounds {
    nominations: 0,
    waits: 0,
    crashes: 0,
    releases: 0,
    deliveries: 0,
    relay: false,
    notices: 0,
    steps: 0,
};
const RELAYED: Bounds = Bounds { nominations: 1, relay: true, ..NONE };
/// How many of them run with the tests, and how many by the end of the system tests.
pub const QUICK_SEARCHES: usize = 4;
pub const TESTED_SEARCHES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// By its place among those in flight.
    Deliver(usize),
    Sync(usize),
    Tick(usize),
    Wait,
    Nominate(usize),
    Release(usize),
    HandOver(usize),
    Step(usize),
    /// The node is given the notice at this place among those sent.
    Notify(usize, usize),
    Restart(usize),
    Wipe(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub states: usize,
    /// States in which a second leadership has begun: those that put the promises to the test.
    pub successions: usize,
    /// A broken promise, and the schedule that leads to it.
    pub violation: Option<(Violation, Vec<Move>)>,
}

/// States are remembered by a 64-bit hash. The set is never iterated, so its order cannot matter.
#[allow(clippy::disallowed_types)]
type Seen = std::collections::HashSet<u64>;

pub fn search(bounds: Bounds) -> Findings {
    let (limit, fresh) = (Clock::DRIFT_LIMIT, founded());
    let ahead = HardState { term: Term(1), ..fresh };
    let mut harness = Harness::new([(-limit, fresh), (limit, fresh), (limit, ahead)]);
    if bounds.notices + bounds.steps > 0 {
        harness = Harness::new([(limit, fresh), (-limit, fresh), (limit, fresh)]);
        harness.volunteer(1, 1);
        let sealed = harness.nominate(0).and_then(|()| harness.seal(&[0, 1, 2]));
        assert!(
            sealed.is_ok() && harness.nodes[0].lease.seal().is_some(),
            "A has sealed a handover"
        );
    }
    let (mut findings, mut path) = (Findings::default(), Vec::new());
    let mut seen = Seen::new();
    for _ in 0..if bounds.steps > 0 { 3 } else { 1 } {
        if let Err(violation) = explore(&harness, bounds, &mut seen, &mut path, &mut findings) {
            findings.violation = Some((violation, path));
            break;
        }
        let stepped = harness.step(0, &Side::of(&[0])).and_then(|()| harness.seal(&[0, 1, 2]));
        stepped.expect("nothing is amiss yet");
    }
    findings
}

fn explore(
    harness: &Harness,
    left: Bounds,
    seen: &mut Seen,
    path: &mut Vec<Move>,
    findings: &mut Findings,
) -> Result<(), Violation> {
    if !seen.insert(FixedState::default().hash_one((harness, left))) {
        return Ok(());
    }
    findings.states += 1;
    findings.successions += usize::from(harness.terms().len() > 1);
    for step in moves(
        harness,
        !harness.notices.is_empty()
            || left.steps > 0
            || path.iter().any(|it| matches!(it, Move::Step(_))),
    ) {
        let Some(left) = spend(left, step) else { continue };
        let mut next = harness.clone();
        path.push(step);
        make(&mut next, step, left)?;
        explore(&next, left, seen, path, findings)?;
        path.pop();
    }
    Ok(())
}

fn moves(harness: &Harness, all_stand: bool) -> Vec<Move> {
    let mut moves: Vec<Move> = (0..harness.in_flight.len()).map(Move::Deliver).collect();
    for (node, member) in harness.nodes.iter().enumerate() {
        moves.extend(member.writing.map(|_| Move::Sync(node)));
        moves.extend(harness.is_due(node).then_some(Move::Tick(node)));
    }
    for node in (0..NODES).filter(|node| all_stand || NOMINEES.contains(node)) {
        moves.extend(harness.nodes[node].lease.seal().map(|_| Move::HandOver(node)));
        moves.extend(harness.nodes[node].lease.prepared_handover().map(|_| Move::Step(node)));
        for (nth, notice) in harness.notices.iter().enumerate() {
            let is_for_it = matches!(notice, Notice::Release(_)) || node == 1;
            moves.extend(is_for_it.then_some(Move::Notify(node, nth)));
        }
        let idle = harness.nodes[node].lease.role().is_follower();
        moves.push(if idle { Move::Nominate(node) } else { Move::Release(node) });
    }
    moves.push(Move::Wait);
    moves.extend((0..NODES).flat_map(|node| [Move::Restart(node), Move::Wipe(node)]));
    moves
}

fn spend(mut left: Bounds, step: Move) -> Option<Bounds> {
    let budget = match step {
        Move::Sync(_) | Move::Tick(_) => return Some(left),
        Move::Deliver(_) => &mut left.deliveries,
        Move::Wait => &mut left.waits,
        Move::Nominate(_) => &mut left.nominations,
        Move::Release(_) | Move::HandOver(_) => &mut left.releases,
        Move::Step(_) => &mut left.steps,
        Move::Notify(..) => &mut left.notices,
        Move::Restart(_) | Move::Wipe(_) => &mut left.crashes,
    };
    *budget = budget.checked_sub(1)?;
    Some(left)
}

fn make(harness: &mut Harness, step: Move, left: Bounds) -> Result<(), Violation> {
    match step {
        Move::Deliver(nth) => {
            let packet = harness.in_flight.remove(nth);
            if !left.relay {
                harness.keep_only_link(packet.to, packet.from);
            }
            harness.deliver(packet)?;
        }
        Move::Sync(node) => harness.sync(node)?,
        Move::Tick(node) => harness.tick(node)?,
        Move::Wait => harness.now = harness.now + LEASE * 4985 / 10_000,
        Move::Nominate(node) => harness.nominate(node)?,
        Move::Release(node) => harness.release(node)?,
        Move::HandOver(node) => harness.hand_over(node)?,
        Move::Step(node) => harness.step(node, &Side::of(&[node]))?,
        Move::Notify(node, nth) => harness.notify(node, harness.notices[nth])?,
        Move::Restart(node) if left.notices > 0 => harness.crash(node)?,
        Move::Restart(node) => harness.restart(node)?,
        Move::Wipe(node) => harness.wipe(node)?,
    }
    // States that differ only in order, or in messages that can never arrive, are one state.
    harness.in_flight.retain(|_| left.deliveries > 0);
    harness.in_flight.sort_by_key(|packet| (packet.from, packet.to));
    Ok(())
}
