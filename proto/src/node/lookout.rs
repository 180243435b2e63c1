//! Whom a node takes for the leader, and when it should start an election.

use std::time::Duration;

use crate::lease::{Claim, Claimant, Purpose, Release};
use crate::mesh::Position;
use crate::timing::Timing;
use crate::types::{BootId, Rank, Term, Time};

/// Rounds that bring no leader come further and further apart, up to this many round times.
const MAX_ROUND_BACK_OFF: u32 = 8;

/// The last renewal heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sighting {
    pub claimant: Claimant,
    pub rank: Rank,
    pub term: Term,
    pub leaving: bool,
}

pub(super) struct Lookout {
    timing: Timing,
    round_time: Duration,
    /// This node's own delay, so that nodes that notice together do not all start together.
    stagger: Duration,
    pub leader: Option<Sighting>,
    last_renewal: Option<Time>,
    /// Since when renewals have come with no gap longer than a lease.
    pub in_touch_since: Time,
    /// The nominee or leader whose loss its neighbours answer at once.
    pub watched: Option<Position>,
    /// Who sent the last renewal, even if it has since released.
    pub last_leader: Option<Position>,
    /// When the current round reached this node, until it brings an outcome or a renewal comes.
    running_since: Option<Time>,
    /// Rounds since the last renewal.
    pub attempts: u32,
    /// The election that is due if nothing more is heard.
    retry_at: Time,
    /// The election that is due because the mesh or this node has changed.
    change_at: Time,
}

impl Lookout {
    pub(super) fn new(now: Time, timing: Timing, round_time: Duration, boot: BootId) -> Self {
        let stagger = timing.stagger * (boot.0 % 1024) as u32 / 1024;
        Self {
            timing,
            round_time,
            stagger,
            leader: None,
            last_renewal: None,
            in_touch_since: now,
            watched: None,
            last_leader: None,
            running_since: None,
            attempts: 0,
            retry_at: now + timing.quiet + stagger,
            change_at: Time::NEVER,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Notes a claim, and says whether it is current rather than a straggler from an older term.
    pub(super) fn heard_claim(&mut self, now: Time, claim: &Claim) -> bool {
        let (claimant, term) = (claim.wave.claimant, claim.wave.term);
        if self.leader.is_some_and(|leader| term < leader.term) {
            return false;
        }
        self.watched = Some(claimant.position);
        if !self.is_running() || claim.purpose.is_renewal() {
            self.retry_at = now + self.timing.quiet + self.stagger;
        }
        if claim.purpose.is_renewal() {
            if self.last_renewal.is_none_or(|last| now >= last + self.timing.lease) {
                self.in_touch_since = now;
            }
            self.last_leader = Some(claimant.position);
            let leaving = claim.purpose == Purpose::Leaving;
            self.leader = Some(Sighting { claimant, rank: claim.rank(), term, leaving });
            (self.last_renewal, self.running_since, self.attempts) = (Some(now), None, 0);
            if !leaving {
                self.change_at = Time::NEVER;
            }
        }
        true
    }

    pub(super) fn heard_release(&mut self, release: Release) {
        self.leader
            .take_if(|leader| leader.claimant == release.claimant && leader.term <= release.term);
        if let Some(leader) = self.leader
            && self.watched == Some(release.claimant.position)
        {
            self.watched = Some(leader.rank.position);
        }
    }

    /// A neighbour is in a higher round, which may be on its way here.
    pub(super) fn heard_of_round(&mut self, now: Time) {
        self.running_since = None;
        self.retry_at = self.retry_at.max(now + self.round_time + self.stagger);
    }

    /// A round has reached this node. It will see the mesh as it is now.
    pub(super) fn round_began(&mut self, now: Time) {
        let back_off = (1 << self.attempts.min(8)).min(MAX_ROUND_BACK_OFF);
        self.retry_at = now + self.round_time * back_off + self.stagger;
        (self.running_since, self.change_at) = (Some(now), Time::NEVER);
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(super) fn round_ended(&mut self, now: Time, nominee: Option<Rank>) {
        self.running_since = None;
        if let Some(nominee) = nominee {
            self.watched = Some(nominee.position);
            self.retry_at = now + self.timing.lease + self.stagger;
        }
    }

    /// An election might now end otherwise: hold one, unless a leader is heard first.
    pub(super) fn note_change(&mut self, now: Time) {
        self.call_election(now + self.timing.listen + self.stagger);
    }

    pub(super) fn call_election(&mut self, at: Time) {
        self.change_at = self.change_at.min(at);
    }

    /// A change does not cut a running round short, or constant change would let none finish.
    pub(super) fn election_at(&self) -> Time {
        let round_over = self.running_since.map(|since| since + self.round_time * 2);
        self.retry_at.min(self.change_at.max(round_over.unwrap_or_default()))
    }

    pub(super) fn expire(&mut self, now: Time) {
        if now >= self.leader_expiry() {
            self.leader = None;
        }
    }

    pub(super) fn leader_expiry(&self) -> Time {
        let last = self.last_renewal.filter(|_| self.leader.is_some());
        last.map_or(Time::NEVER, |last| last + self.timing.lease)
    }
}
