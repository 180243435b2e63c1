//! When a node starts an election.

use std::time::Duration;

use crate::config::MemberId;
use crate::timing::Timing;
use crate::types::{BootId, Time};
use crate::wire::Purpose;

/// Rounds that bring no leader come further and further apart, up to this many round times.
const MAX_ROUND_BACK_OFF: u32 = 8;

pub(super) struct ElectionTimer {
    timing: Timing,
    round_time: Duration,
    /// This node's own delay, so that nodes that notice together do not all start together.
    stagger: Duration,
    /// When the current round reached this node, until it brings an outcome or a renewal comes.
    running_since: Option<Time>,
    /// Rounds since the last renewal.
    pub attempts: u32,
    /// The election that is due if nothing more is heard.
    retry_at: Time,
    /// The election that is due because the links or this node have changed.
    change_at: Time,
    /// A leader whose link has gone, and until when its successor is waited for.
    pub lost: Option<(MemberId, Time)>,
}

impl ElectionTimer {
    pub(super) fn new(now: Time, timing: Timing, round_time: Duration, boot: BootId) -> Self {
        let stagger = timing.stagger * (boot.0 % 1024) as u32 / 1024;
        Self {
            timing,
            round_time,
            stagger,
            running_since: None,
            attempts: 0,
            retry_at: now + timing.quiet + stagger,
            change_at: Time::NEVER,
            lost: None,
        }
    }

    /// A round that was running has ended with its mesh.
    pub(super) fn reconfigure(&mut self, now: Time, timing: Timing, round_time: Duration) {
        self.stagger = self.stagger.mul_f64(timing.lease.div_duration_f64(self.timing.lease));
        (self.timing, self.round_time, self.running_since) = (timing, round_time, None);
        self.retry_at = now + timing.quiet + self.stagger;
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub(super) fn heard_claim(&mut self, now: Time, purpose: Purpose) {
        if purpose.is_renewal() {
            (self.running_since, self.attempts, self.lost) = (None, 0, None);
        }
        if purpose == Purpose::Renew {
            self.change_at = Time::NEVER;
        }
        if !self.is_running() {
            self.retry_at = now + self.timing.quiet + self.stagger;
        }
    }

    /// A peer is in a higher round, which may be on its way here.
    pub(super) fn heard_of_round(&mut self, now: Time) {
        self.running_since = None;
        self.retry_at = self.retry_at.max(now + self.round_time + self.stagger);
    }

    /// A round has reached this node. It will see the links as they are now.
    pub(super) fn round_began(&mut self, now: Time) {
        let back_off = (1 << self.attempts.min(8)).min(MAX_ROUND_BACK_OFF);
        self.retry_at = now + self.round_time * back_off + self.stagger;
        (self.running_since, self.change_at, self.lost) = (Some(now), Time::NEVER, None);
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(super) fn round_ended(&mut self, now: Time, has_nominee: bool) {
        self.running_since = None;
        if has_nominee {
            self.retry_at = now + self.timing.lease + self.stagger;
        }
    }

    /// An election might now end otherwise: hold one, unless a leader is heard first.
    pub(super) fn note_change(&mut self, now: Time) {
        self.call_election(now + self.timing.listen + self.stagger);
    }

    pub(super) fn put_off(&mut self, until: Time) {
        let at = until + self.stagger;
        (self.retry_at, self.change_at) = (self.retry_at.max(at), self.change_at.max(at));
    }

    pub(super) fn call_election(&mut self, at: Time) {
        self.change_at = self.change_at.min(at);
    }

    /// A change does not cut a running round short, or constant change would let none finish.
    pub(super) fn election_at(&self) -> Time {
        let round_over = self.running_since.map(|since| since + self.round_time * 2);
        let lost = self.lost.map_or(Time::NEVER, |(_, at)| at);
        self.retry_at.min(lost).min(self.change_at.max(round_over.unwrap_or_default()))
    }
}
