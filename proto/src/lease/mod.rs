//! The lease: how a nominee takes office and keeps it. All of safety is in this module.
//!
//! A claimant floods a [`Claim`]. Every node votes on it (`voter.rs`) and sends the set of grants
//! back up the flood's own tree (`wave.rs`). A majority for one wave gives office until that
//! wave's send time plus the lease, less the drift margin (`role.rs`). Two majorities share a
//! node, and a node promises one claimant at a time, so two spells in office cannot overlap.

mod memory;
mod role;
mod store;
mod voter;
mod wave;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use role::Office;
pub use store::{DiskFault, Promisee, Store, Stored};

use crate::mesh::{Link, LinkSet, Mesh, NodeSet, Position};
use crate::message::Invalid;
use crate::rules::Rule;
use crate::timing::{MAX_SPAN, Timing};
use crate::types::{BootId, MAX_COUNTER, Rank, Term, Time};
use memory::Memory;
use role::Role;
use voter::{Vote, Voter};
use wave::Wave;

/// A healthy mesh has about five waves a lease, and a struggling one about twenty. Past this many
/// a new claim is ignored: forgetting a live wave instead would flood it again.
const MAX_WAVES: usize = 256;

/// The ID in the renewals of a leader that keeps its place. No node has one as high, so none
/// challenges it.
pub const KEEPS_PLACE: u64 = u64::MAX;

/// A node *in one of its lives*. A restarted node is a stranger to the promises made to it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claimant {
    pub position: Position,
    pub boot: BootId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WaveId {
    pub claimant: Claimant,
    pub term: Term,
    pub seq: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// The sender is not yet in office.
    First,
    /// A first claim that also asks a lower leader to step down.
    Preempt,
    Renew,
    /// A renewal from a leader that is stopping its job, and will release.
    Leaving,
}

impl Purpose {
    pub fn is_renewal(self) -> bool {
        matches!(self, Self::Renew | Self::Leaving)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub wave: WaveId,
    pub id: u64,
    pub purpose: Purpose,
}

impl Claim {
    pub fn rank(&self) -> Rank {
        Rank { id: self.id, position: self.wave.claimant.position }
    }
}

/// Why some nodes did not grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    /// The highest stored term that stood in the way.
    pub term: Option<Term>,
    /// The shortest time for which a promise to another claimant still ran.
    pub wait: Option<Duration>,
}

impl Refusal {
    fn merge(self, other: Self) -> Self {
        Self {
            term: self.term.max(other.term),
            wait: self.wait.into_iter().chain(other.wait).min(),
        }
    }
}

/// The votes of a subtree so far. It is a set, so a node that is reported twice counts once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tally {
    pub wave: WaveId,
    pub granted: NodeSet,
    pub refusal: Refusal,
    /// False while the sender still expects more.
    pub settled: bool,
}

/// The claimant will never again hold office with this term or a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub claimant: Claimant,
    pub term: Term,
}

impl Release {
    fn covers(&self, claimant: Claimant, term: Term) -> bool {
        self.claimant == claimant && term <= self.term
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LeaseMessage {
    Claim(Claim),
    Tally(Tally),
    Release(Release),
}

/// What the rest of the node should know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeaseEvent {
    /// A new wave has passed, this node's own included.
    Claim(Claim),
    /// A new release has passed, this node's own included.
    Release(Release),
    Claiming(Term),
    TookOffice(Term),
    /// Office has run out for want of a majority.
    Lapsed(Term),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outbox {
    pub sends: Vec<(Link, LeaseMessage)>,
    pub events: Vec<LeaseEvent>,
}

/// One node's side of the lease. After any call that takes `&mut self`, call [`Lease::advance`],
/// then empty [`Lease::outbox`] and start the write that [`Store::next_write`] asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    mesh: Arc<Mesh>,
    timing: Timing,
    me: Claimant,
    id: u64,
    keeps_place: bool,
    up: LinkSet,
    /// Links that have left a claim unanswered. They get the next one last, so that a neighbour
    /// whose replies are being lost does not become the parent of half the mesh.
    suspects: LinkSet,
    voter: Voter,
    /// Every wave of the last lease.
    waves: Vec<Wave>,
    memory: Memory,
    role: Role,
    seq: u64,
    /// How long this node's waves have lately taken to gather their majority.
    usual: Duration,
    pub store: Store,
    pub outbox: Outbox,
}

impl Lease {
    pub fn new(
        now: Time,
        mesh: Arc<Mesh>,
        timing: Timing,
        rank: Rank,
        boot: BootId,
        stored: Stored,
    ) -> Self {
        let boot = if Rule::BootId.holds() { boot } else { BootId(0) };
        Self {
            mesh,
            timing,
            me: Claimant { position: rank.position, boot },
            id: rank.id,
            keeps_place: false,
            up: LinkSet::default(),
            suspects: LinkSet::default(),
            voter: Voter::new(now, &stored, timing.lease),
            waves: Vec::new(),
            memory: Memory::default(),
            role: Role::Follower,
            seq: 0,
            usual: timing.overdue,
            store: Store::new(stored, timing.lease),
            outbox: Outbox::default(),
        }
    }

    /// From now on this node's renewals outrank every challenger.
    pub fn keep_place(&mut self) {
        self.keeps_place = true;
    }

    pub fn keeps_place(&self) -> bool {
        self.keeps_place
    }

    pub fn set_links(&mut self, up: LinkSet) {
        self.up = up;
        self.suspects = self.suspects.intersection(up);
    }

    pub fn validate(&self, message: &LeaseMessage) -> Result<(), Invalid> {
        let (claimant, term) = match message {
            LeaseMessage::Claim(claim) => (claim.wave.claimant, claim.wave.term),
            LeaseMessage::Release(release) => (release.claimant, release.term),
            LeaseMessage::Tally(tally) => {
                Invalid::unless(
                    self.mesh.covers(&tally.granted),
                    "a grant from a vacant position",
                )?;
                Invalid::unless(tally.refusal.wait <= Some(MAX_SPAN), "an endless promise")?;
                (tally.wave.claimant, tally.refusal.term.unwrap_or_default())
            }
        };
        Invalid::unless(self.mesh.contains(claimant.position), "a claimant from outside the mesh")?;
        Invalid::unless(term.0 <= MAX_COUNTER, "a term that is out of range")
    }

    /// Handles a valid message.
    pub fn receive(&mut self, now: Time, from: Link, message: LeaseMessage) {
        self.suspects = self.suspects.without(from);
        match message {
            LeaseMessage::Claim(claim) => self.hear_claim(now, from, claim),
            LeaseMessage::Release(release) => self.spread_release(now, Some(from), release),
            LeaseMessage::Tally(tally) => {
                if let Some(wave) = self.wave(tally.wave) {
                    wave.add_tally(from, &tally);
                }
            }
        }
    }

    /// Does all that is due at `now`.
    pub fn advance(&mut self, now: Time) {
        self.end_lapsed_office(now);
        self.claim_if_due(now);
        let slot = self.mesh.slot(self.me.position);
        for wave in self.waves.iter_mut().filter(|wave| wave.is_active()) {
            if matches!(wave.vote, Vote::Held(until) if until <= now) {
                wave.vote = self.voter.vote(now, &wave.claim, &mut self.store, &self.timing);
            }
            wave.count_own_vote(slot, &self.store);
            let put_off = wave.take_put_off(now, self.suspects, &self.timing).iter();
            self.outbox.sends.extend(put_off.map(|link| (link, LeaseMessage::Claim(wave.claim))));
            self.suspects = self.suspects.union(wave.stop_waiting(now, self.up, &self.timing));
            if let Some((parent, tally)) = wave.report(now, &self.timing) {
                self.outbox.sends.push((parent, LeaseMessage::Tally(tally)));
            }
        }
        self.count_grants(now);
    }

    /// When [`Lease::advance`] is next due, if nothing arrives before.
    pub fn deadline(&self) -> Time {
        let waves = self.waves.iter().filter(|wave| wave.is_active());
        let own = self.role.deadline().min(self.store.deadline());
        waves.map(|wave| wave.deadline(&self.timing)).fold(own, Time::min)
    }

    fn wave(&mut self, id: WaveId) -> Option<&mut Wave> {
        self.waves.iter_mut().rev().find(|wave| wave.claim.wave == id)
    }

    fn hear_claim(&mut self, now: Time, from: Link, claim: Claim) {
        if let Some(wave) = self.wave(claim.wave) {
            wave.is_no_child(from);
        } else if claim.wave.claimant != self.me
            // A tally could not go back over a link that works one way only.
            && self.up.contains(from)
            && !self.memory.is_stale(claim.wave)
        {
            self.join_wave(now, Some(from), claim);
        }
    }

    fn join_wave(&mut self, now: Time, parent: Option<Link>, claim: Claim) {
        self.forget(now);
        if self.waves.len() < MAX_WAVES {
            let onward = self.onward(parent);
            let put_off = onward.intersection(self.suspects);
            self.flood(onward.difference(put_off), LeaseMessage::Claim(claim));
            let vote = self.voter.vote(now, &claim, &mut self.store, &self.timing);
            self.waves.push(Wave::new(now, claim, parent, onward, put_off, vote, &self.timing));
            self.outbox.events.push(LeaseEvent::Claim(claim));
        }
    }

    fn spread_release(&mut self, now: Time, from: Option<Link>, release: Release) {
        if !self.memory.release(release) {
            return;
        }
        self.voter.release(release);
        for wave in &mut self.waves {
            if release.covers(wave.claim.wave.claimant, wave.claim.wave.term) {
                wave.abandon();
            }
        }
        self.flood(self.onward(from), LeaseMessage::Release(release));
        self.outbox.events.push(LeaseEvent::Release(release));
        self.claim_again_after(now, release);
    }

    fn onward(&self, from: Option<Link>) -> LinkSet {
        from.map_or(self.up, |link| self.up.without(link))
    }

    fn flood(&mut self, links: LinkSet, message: LeaseMessage) {
        self.outbox.sends.extend(links.iter().map(|link| (link, message.clone())));
    }

    fn forget(&mut self, now: Time) {
        let lease = self.timing.lease;
        for wave in self.waves.extract_if(.., |wave| now >= wave.heard + lease) {
            self.memory.forget(wave.claim.wave);
        }
    }
}
