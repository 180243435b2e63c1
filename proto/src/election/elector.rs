//! One node's side of elections: the current round, and carrying its messages round holes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ballot, Election, Note, Plan, Turn};
use crate::mesh::route::{DeadLinks, Planner};
use crate::mesh::{Edge, Link, LinkSet, Mesh, Position};
use crate::message::Invalid;
use crate::types::{Rank, Round, Time};

/// With more dead links or a longer path than these a parcel could overflow its frame. It is
/// dropped, and the round is retried.
const MAX_DEAD_LINKS: usize = 8_000;
const MAX_PATH: usize = 16_000;
/// How many of its own sends a node remembers for the replay of an election. A failover takes
/// about four a node.
const MAX_HOPS_KEPT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElectionMessage {
    Parcel(Box<Parcel>),
    /// The flooded outcome.
    Announce {
        ballot: Ballot,
        step: u32,
    },
}

impl ElectionMessage {
    /// The message as an entry of its sender's record.
    pub fn hop(&self, link: Link) -> Hop {
        let ((phase, ballot), step) = match self {
            Self::Parcel(parcel) => (parcel.note.summary(), parcel.step),
            Self::Announce { ballot, step } => ((3, *ballot), *step),
        };
        Hop { link, phase: phase as u8, step, best: ballot.best.map(|rank| rank.id) }
    }
}

/// A note on its way to entry `cursor` of its list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    note: Note,
    cursor: u32,
    dead: DeadLinks,
    /// The links still to take, last first. It is planned again only when `dead` grows.
    path: Vec<Link>,
    /// Hops since the detector.
    step: u32,
    /// The round challenges a leader in office, so nodes in their hold-down do not bid.
    challenge: bool,
}

/// What a node brings to an election at this moment.
#[derive(Clone, Copy, Debug)]
pub struct Voice {
    pub up: LinkSet,
    pub own: Ballot,
    /// Whether its bid also stands against a leader in office.
    pub may_challenge: bool,
}

/// What one call brought about.
#[derive(Debug, Default)]
pub struct Progress {
    pub sends: Vec<(Link, ElectionMessage)>,
    /// The outcome, when this node has just learnt it or a better one.
    pub outcome: Option<Ballot>,
    /// A ring or group that this node has just gathered, and its result.
    pub gathered: Option<(u32, Ballot)>,
}

/// One message over one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub link: Link,
    /// From 0 to 3.
    pub phase: u8,
    /// Hops since the detector, this one included. It orders a replay without any clock.
    pub step: u32,
    /// The highest ID that the message had gathered.
    pub best: Option<u64>,
}

/// This node's share of one round.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub round: Round,
    pub detector: bool,
    /// Messages sent over links, by phase.
    pub sent: [u32; 4],
    /// Notes sent, by phase: one each, however many links it crossed.
    pub notes: [u32; 4],
    pub outcome: Option<Ballot>,
    /// From this node's first part in the round until it knew the outcome.
    pub took: Duration,
    pub hops: Vec<Hop>,
}

/// What exists only once a round has reached this node.
struct Underway {
    election: Box<dyn Election>,
    began: Time,
    record: Record,
    /// This node's links that the round has used, and that it knows to be dead.
    used: LinkSet,
    avoided: LinkSet,
}

pub struct Elector {
    mesh: Arc<Mesh>,
    plan: Plan,
    rank: Rank,
    round: Round,
    underway: Option<Underway>,
    /// The last earlier round that had an outcome.
    previous: Option<Record>,
}

impl Elector {
    pub fn new(mesh: Arc<Mesh>, plan: Plan, rank: Rank) -> Self {
        Self { mesh, plan, rank, round: Round::default(), underway: None, previous: None }
    }

    pub fn round(&self) -> Round {
        self.round
    }

    /// Whether the current round has reached this node.
    pub fn is_underway(&self) -> bool {
        self.underway.is_some()
    }

    /// Whether the round has sent anything over `link`.
    pub fn has_used(&self, link: Link) -> bool {
        self.underway.as_ref().is_some_and(|round| round.used.contains(link))
    }

    /// Whether the round already takes `link` for dead.
    pub fn avoids(&self, link: Link) -> bool {
        self.underway.as_ref().is_some_and(|round| round.avoided.contains(link))
    }

    /// The last round that had an outcome.
    pub fn record(&self) -> Option<&Record> {
        let current = self.underway.as_ref().map(|round| &round.record);
        current.filter(|record| record.outcome.is_some()).or(self.previous.as_ref())
    }

    /// Drops the current round for a higher one.
    pub fn adopt(&mut self, round: Round) {
        assert!(round > self.round, "rounds only rise");
        self.round = round;
        let ended = self.underway.take().map(|round| round.record);
        self.previous = ended.filter(|record| record.outcome.is_some()).or(self.previous.take());
    }

    /// Acts as a detector in the current round. The links of `failed` are dead from the start.
    pub fn detect(
        &mut self,
        now: Time,
        voice: Voice,
        failed: Option<Position>,
        challenge: bool,
    ) -> Progress {
        let mut dead = DeadLinks::default();
        if let Some(failed) = failed {
            self.mesh
                .links(failed)
                .iter()
                .for_each(|link| _ = dead.insert(Edge::new(failed, link)));
        }
        let mut call = self.call(now, voice);
        let mut turn = call.turn(challenge);
        call.round.record.detector = true;
        call.round.election.detect(&mut turn);
        call.follow_up(turn, &dead, 0, challenge);
        call.finish()
    }

    pub fn validate(&self, message: &ElectionMessage) -> Result<(), Invalid> {
        let ballot = match message {
            ElectionMessage::Announce { ballot, .. } => *ballot,
            ElectionMessage::Parcel(parcel) => {
                let edges = parcel.dead.edges();
                let real = edges.iter().all(|edge| self.mesh.contains(edge.black));
                Invalid::unless(real && edges.is_sorted(), "a bad list of dead links")?;
                parcel.note.summary().1
            }
        };
        let known = ballot.best.is_none_or(|best| self.mesh.contains(best.position));
        Invalid::unless(known, "a nominee that is not in the mesh")
    }

    /// Handles a valid message of the current round.
    pub fn receive(
        &mut self,
        now: Time,
        voice: Voice,
        from: Link,
        message: ElectionMessage,
    ) -> Progress {
        let mut call = self.call(now, voice);
        match message {
            ElectionMessage::Parcel(parcel) => call.in_hand.push(*parcel),
            ElectionMessage::Announce { ballot, step } => {
                call.conclude(ballot, voice.up.without(from), step);
            }
        }
        call.finish()
    }

    fn call(&mut self, now: Time, voice: Voice) -> Call<'_> {
        let round = self.underway.get_or_insert_with(|| Underway {
            election: self.plan.begin(&self.mesh, self.rank.position),
            began: now,
            record: Record { round: self.round, ..Record::default() },
            used: LinkSet::default(),
            avoided: LinkSet::default(),
        });
        let (mesh, rank) = (&*self.mesh, self.rank);
        Call { mesh, rank, now, voice, round, in_hand: Vec::new(), progress: Progress::default() }
    }
}

/// The work that one event sets off.
struct Call<'a> {
    mesh: &'a Mesh,
    rank: Rank,
    now: Time,
    voice: Voice,
    round: &'a mut Underway,
    in_hand: Vec<Parcel>,
    progress: Progress,
}

impl Call<'_> {
    fn finish(mut self) -> Progress {
        while let Some(parcel) = self.in_hand.pop() {
            self.carry(parcel);
        }
        self.progress
    }

    fn turn(&self, challenge: bool) -> Turn {
        let best = self.voice.own.best.filter(|_| !challenge || self.voice.may_challenge);
        Turn::new(self.rank, Ballot { best, ..self.voice.own })
    }

    /// Sends the parcel one hop on, or hands its note to the algorithm here.
    fn carry(&mut self, mut parcel: Parcel) {
        let me = self.rank.position;
        for link in self.mesh.links(me).iter() {
            let edge = Edge::new(me, link);
            if !self.voice.up.contains(link) && parcel.dead.insert(edge) {
                parcel.path.clear();
            }
            if parcel.dead.contains(edge) {
                self.round.avoided = self.round.avoided.with(link);
            }
        }
        let mut addressee = None;
        if !parcel.path.last().is_some_and(|&link| self.voice.up.contains(link)) {
            addressee = self.plan_path(&mut parcel);
        }
        if let Some(link) = parcel.path.pop() {
            if parcel.dead.edges().len() <= MAX_DEAD_LINKS && parcel.path.len() <= MAX_PATH {
                parcel.step = parcel.step.saturating_add(1);
                self.send(link, ElectionMessage::Parcel(Box::new(parcel)));
            }
            return;
        }
        let mut turn = self.turn(parcel.challenge);
        match addressee {
            Some(_) => self.round.election.arrive(parcel.note, parcel.cursor, &mut turn),
            None => self.round.election.stranded(parcel.note, &mut turn),
        }
        self.follow_up(turn, &parcel.dead, parcel.step, parcel.challenge);
    }

    /// Moves the cursor to the first reachable entry, and returns that with the path set.
    fn plan_path(&self, parcel: &mut Parcel) -> Option<Position> {
        let mut planner = Planner::new(self.mesh, &parcel.dead, self.rank.position);
        parcel.path.clear();
        loop {
            let addressee = self.round.election.addressee(&parcel.note, parcel.cursor)?;
            if let Some(path) = planner.path(addressee) {
                parcel.path = path;
                return Some(addressee);
            }
            parcel.cursor += 1;
        }
    }

    fn follow_up(&mut self, turn: Turn, dead: &DeadLinks, step: u32, challenge: bool) {
        for (note, cursor) in turn.sends.into_iter().rev() {
            self.round.record.notes[note.summary().0] += 1;
            let (dead, path) = (dead.clone(), Vec::new());
            self.in_hand.push(Parcel { note, cursor, dead, path, step, challenge });
        }
        self.progress.gathered = turn.gathered.or(self.progress.gathered);
        if let Some(ballot) = turn.outcome {
            self.conclude(
                ballot,
                if turn.flood { self.voice.up } else { LinkSet::default() },
                step,
            );
        }
    }

    /// Changing damage can give one round two outcomes. The higher nominee wins.
    fn conclude(&mut self, ballot: Ballot, onward: LinkSet, step: u32) {
        let record = &mut self.round.record;
        if record.outcome.is_some_and(|old| old.nominee(self.mesh) >= ballot.nominee(self.mesh)) {
            return;
        }
        (record.outcome, record.took) = (Some(ballot), self.now - self.round.began);
        self.progress.outcome = Some(ballot);
        for link in onward.iter() {
            self.send(link, ElectionMessage::Announce { ballot, step: step.saturating_add(1) });
        }
    }

    fn send(&mut self, link: Link, message: ElectionMessage) {
        let (record, hop) = (&mut self.round.record, message.hop(link));
        record.sent[usize::from(hop.phase)] += 1;
        if record.hops.len() < MAX_HOPS_KEPT {
            record.hops.push(hop);
        }
        self.round.used = self.round.used.with(link);
        self.progress.sends.push((link, message));
    }
}
