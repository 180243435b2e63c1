//! When a node starts an election.

use std::time::Duration;

use super::settings::Settings;
use crate::config::MemberId;
use crate::types::{BootId, Time};
use crate::wire::Purpose;

/// Rounds that bring no leader come further and further apart, up to this many round times.
const MAX_ROUND_BACK_OFF: u32 = 8;
/// A node's stagger is a whole number of this many parts of the longest.
const STAGGER_PARTS: u32 = 1024;

pub(super) struct ElectionTimer {
    stagger_parts: u32,
    /// When the current round reached this node, until it brings an outcome or a renewal comes.
    running_since: Option<Time>,
    /// When the last outcome will have reached its nominee, unless a claim shows that it has.
    told_at: Time,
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
    pub fn new(now: Time, boot: BootId, settings: &Settings) -> Self {
        let mut timer = Self {
            stagger_parts: (boot.0 % u64::from(STAGGER_PARTS)) as u32,
            running_since: None,
            told_at: now,
            attempts: 0,
            retry_at: now,
            change_at: Time::NEVER,
            lost: None,
        };
        timer.start_afresh(now, settings);
        timer
    }

    /// A round that was running has ended with its mesh.
    pub fn start_afresh(&mut self, now: Time, settings: &Settings) {
        self.running_since = None;
        self.retry_at = now + settings.timing().quiet + self.stagger(settings);
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub fn handle_claim(&mut self, now: Time, purpose: Purpose, settings: &Settings) {
        self.told_at = now;
        if purpose.is_renewal() {
            self.running_since = None;
            self.attempts = 0;
            self.lost = None;
        }
        if purpose == Purpose::Renew {
            self.change_at = Time::NEVER;
        }
        if !self.is_running() {
            self.retry_at = now + settings.timing().quiet + self.stagger(settings);
        }
    }

    /// A peer is in a higher round, which may be on its way here.
    pub fn handle_higher_round(&mut self, now: Time, settings: &Settings) {
        self.running_since = None;
        self.retry_at = self.retry_at.max(now + settings.round_time() + self.stagger(settings));
    }

    /// A round has reached this node. It will see the links as they are now.
    pub fn handle_round(&mut self, now: Time, settings: &Settings) {
        let back_off = (1 << self.attempts.min(8)).min(MAX_ROUND_BACK_OFF);
        self.retry_at = now + settings.round_time() * back_off + self.stagger(settings);
        self.running_since = Some(now);
        self.change_at = Time::NEVER;
        self.lost = None;
        self.attempts = self.attempts.saturating_add(1);
    }

    pub fn end_round(&mut self) {
        self.running_since = None;
    }

    /// The round has named a nominee, which has a lease to claim in. In a ring election it may be the
    /// last to hear of that, and a new round would stop the telling. That is allowed what a ring's round
    /// has over a flood's, or as long as the gathering took.
    pub fn await_nominee(&mut self, now: Time, settings: &Settings) {
        let gathering = self.running_since.map(|since| now - since).unwrap_or_default();
        self.told_at = now + gathering.max(settings.round_time() - settings.lease());
        self.retry_at = self.told_at + settings.lease() + self.stagger(settings);
    }

    /// An election might now end otherwise: hold one, unless a leader is heard first.
    pub fn handle_change(&mut self, now: Time, settings: &Settings) {
        self.call_election(now + settings.timing().listen + self.stagger(settings));
    }

    pub fn put_off(&mut self, until: Time, settings: &Settings) {
        let at = until + self.stagger(settings);
        self.retry_at = self.retry_at.max(at);
        self.change_at = self.change_at.max(at);
    }

    pub fn call_election(&mut self, at: Time) {
        self.change_at = self.change_at.min(at);
    }

    /// A change does not cut a running round short, or constant change would let none finish.
    pub fn election_at(&self, settings: &Settings) -> Time {
        let round_over = self.running_since.map(|since| since + settings.round_time() * 2);
        let lost = self.lost.map_or(Time::NEVER, |(_, at)| at);
        self.retry_at.min(lost).min(self.change_at.max(round_over.unwrap_or(self.told_at)))
    }

    /// This node's own delay, so that nodes that notice together do not all start together.
    fn stagger(&self, settings: &Settings) -> Duration {
        settings.timing().stagger * self.stagger_parts / STAGGER_PARTS
    }
}
