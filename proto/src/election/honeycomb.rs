//! The four-phase election of Al-Refai and others, with lists that survive holes.

use serde::{Deserialize, Serialize};

use super::{Ballot, Election, Note, Turn};
use crate::mesh::{Position, Rings, Seat};
use crate::types::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Phase 1. Its list: seat `index` of `ring`, the rest of that ring, then the rings beyond.
    Inform { ring: u16, index: u16, outward: bool },
    /// Phase 2. Its list: the seats after `origin` in its direction, as members; then the ring
    /// from its start, as accumulator. So a ring's accumulator is its first reachable node.
    Ring { ring: u16, origin: u16, forward: bool, initiator: Rank, ballot: Ballot },
    /// Phase 3. Its list: `ring` from its start, then the rings inside it.
    Result { ring: u16, ballot: Ballot },
}

impl Step {
    pub(super) fn summary(&self) -> (usize, Ballot) {
        match *self {
            Self::Inform { .. } => (0, Ballot::default()),
            Self::Ring { ballot, .. } => (1, ballot),
            Self::Result { ballot, .. } => (2, ballot),
        }
    }
}

impl From<Step> for Note {
    fn from(step: Step) -> Self {
        Self::Honeycomb(step)
    }
}

/// What a node knows on one of its rings.
struct Part {
    seat: Seat,
    /// A node on two rings bids on both, but counts as a voter on one only.
    counts: bool,
    /// The highest initiator seen here. Lower ones' messages die.
    initiator: Option<Rank>,
    /// As accumulator: that initiator's backward and forward messages.
    halves: [Option<Ballot>; 2],
    own_result: Option<Ballot>,
    outer_result: Option<Ballot>,
    passed_inward: bool,
}

impl Part {
    fn bid(&self, turn: &Turn) -> Ballot {
        Ballot { voters: turn.own.voters * u32::from(self.counts), ..turn.own }
    }

    /// Starts phase 2 on this ring and informs the next ones, unless the ring is under way. Then
    /// its initiator has informed them, or was informed by them.
    fn initiate(&mut self, directions: &[bool], last_ring: u16, turn: &mut Turn) {
        if self.initiator.is_some() {
            return;
        }
        let (Seat { ring, index }, initiator) = (self.seat, turn.rank);
        self.initiator = Some(initiator);
        for &outward in directions {
            let next = if outward { ring + 1 } else { ring - 1 };
            if (1..=last_ring).contains(&next) {
                turn.send(Step::Inform { ring: next, index, outward });
            }
        }
        for (forward, ballot) in [(true, self.bid(turn)), (false, Ballot::default())] {
            turn.send(Step::Ring { ring, origin: index, forward, initiator, ballot });
        }
    }

    /// Whether a ring message from `initiator` lives on here.
    fn admits(&mut self, initiator: Rank) -> bool {
        if Some(initiator) > self.initiator {
            self.initiator = Some(initiator);
            self.halves = [None; 2];
        }
        Some(initiator) == self.initiator
    }

    fn accumulate(&mut self, forward: bool, half: Ballot, turn: &mut Turn) {
        self.halves[usize::from(forward)] = Some(half);
        if let ([Some(one), Some(other)], None) = (self.halves, self.own_result) {
            self.own_result = Some(one.merge(other));
            turn.gathered = Some((self.seat.ring.into(), one.merge(other)));
            self.pass_inward(turn);
        }
    }

    fn pass_inward(&mut self, turn: &mut Turn) {
        if let (Some(own), Some(outer), false) =
            (self.own_result, self.outer_result, self.passed_inward)
        {
            self.passed_inward = true;
            turn.send(Step::Result { ring: self.seat.ring - 1, ballot: own.merge(outer) });
        }
    }
}

pub(super) struct Honeycomb {
    rings: Rings,
    parts: Vec<Part>,
}

impl Honeycomb {
    pub(super) fn new(rings: Rings, me: Position) -> Self {
        let part = |(nth, seat): (usize, Seat)| Part {
            seat,
            counts: nth == 0,
            initiator: None,
            halves: [None; 2],
            own_result: None,
            outer_result: (seat.ring == rings.count()).then(Ballot::default),
            passed_inward: false,
        };
        Self { rings, parts: rings.seats(me).enumerate().map(part).collect() }
    }

    /// How many entries of a ring message's list are members, before the accumulators begin.
    fn members_ahead(&self, origin: u16, forward: bool) -> i64 {
        let (origin, length) = (i64::from(origin), i64::from(self.rings.length()));
        if forward { length - 1 - origin } else { origin }
    }

    fn listed_seat(&self, step: Step, cursor: u32) -> Option<Seat> {
        let (cursor, length) = (i64::from(cursor), i64::from(self.rings.length()));
        let (ring, index) = match step {
            Step::Inform { ring, index, outward } => {
                let beyond = cursor / length * if outward { 1 } else { -1 };
                (i64::from(ring) + beyond, (i64::from(index) + cursor) % length)
            }
            Step::Ring { ring, origin, forward, .. } => {
                let members = self.members_ahead(origin, forward);
                let member = i64::from(origin) + (cursor + 1) * if forward { 1 } else { -1 };
                (ring.into(), if cursor < members { member } else { cursor - members })
            }
            Step::Result { ring, .. } => (i64::from(ring) - cursor / length, cursor % length),
        };
        let exists =
            (1..=self.rings.count().into()).contains(&ring) && (0..length).contains(&index);
        exists.then_some(Seat { ring: ring as u16, index: index as u16 })
    }
}

impl Election for Honeycomb {
    fn detect(&mut self, turn: &mut Turn) {
        self.parts[0].initiate(&[true, false], self.rings.count(), turn);
    }

    fn addressee(&self, note: &Note, cursor: u32) -> Option<Position> {
        let Note::Honeycomb(step) = *note else { return None };
        self.listed_seat(step, cursor).map(|seat| self.rings.position(seat))
    }

    fn arrive(&mut self, note: Note, cursor: u32, turn: &mut Turn) {
        let Note::Honeycomb(step) = note else { return };
        let seat = self.listed_seat(step, cursor);
        let as_member = matches!(step, Step::Ring { origin, forward, .. }
            if i64::from(cursor) < self.members_ahead(origin, forward));
        let part = self.parts.iter_mut().find(|part| Some(part.seat) == seat);
        let part = part.expect("a note arrives only at a node on its list");
        match step {
            Step::Inform { outward, .. } => part.initiate(&[outward], self.rings.count(), turn),
            Step::Ring { initiator, .. } if !part.admits(initiator) => {}
            Step::Ring { ring, origin, forward, initiator, ballot } if as_member => {
                let ballot = ballot.merge(part.bid(turn));
                turn.pass_on(Step::Ring { ring, origin, forward, initiator, ballot }, cursor);
            }
            Step::Ring { forward, ballot, .. } => part.accumulate(forward, ballot, turn),
            Step::Result { ballot, .. } => {
                part.outer_result = Some(ballot);
                part.pass_inward(turn);
            }
        }
    }

    fn stranded(&mut self, note: Note, turn: &mut Turn) {
        match note {
            // No outer ring can be reached, so none will start phase 3.
            Note::Honeycomb(Step::Inform { ring, outward: true, .. }) => {
                let ring = ring.saturating_sub(1);
                turn.send(Step::Result { ring, ballot: Ballot::default() });
            }
            // Phase 4: no ring is left inside this one.
            Note::Honeycomb(Step::Result { ballot, .. }) => {
                (turn.outcome, turn.flood) = (Some(ballot), true);
            }
            _ => {}
        }
    }
}
