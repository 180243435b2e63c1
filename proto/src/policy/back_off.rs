//! Keeping a node that fails as leader from winning every election that it causes.

use std::time::Duration;

use crate::types::Time;

/// The back-off doubles up to this many times its first length.
const CAP: u32 = 20;
/// Leading for this many first back-offs clears the count of failures.
const STEADY_TERM: u32 = 10;
/// So does staying up and eligible for this many since the last try, for a node that does not lead.
const STEADY_LIFE: u32 = 200;

pub(super) struct BackOff {
    /// Recent tries at leading that did not end in order. Each is counted as it begins, and taken
    /// off if it does end in order. So a crash leaves it there, and costs no write of its own.
    pub failures: u8,
    pub until: Option<Time>,
    pub first: Duration,
    last_try: Time,
}

impl BackOff {
    pub(super) fn new(now: Time, failures: u8, first: Duration) -> Self {
        let mut back_off = Self { failures, until: None, first, last_try: now };
        back_off.begin_if_repeated(now);
        back_off
    }

    pub(super) fn note_try(&mut self, now: Time) {
        (self.failures, self.last_try) = (self.failures.saturating_add(1), now);
    }

    pub(super) fn note_orderly_end(&mut self) {
        self.failures = self.failures.saturating_sub(1);
    }

    pub(super) fn begin(&mut self, now: Time) {
        self.until = Some(now + self.first * self.factor(false));
    }

    /// One crash or expiry is bad luck.
    pub(super) fn begin_if_repeated(&mut self, now: Time) {
        if self.failures >= 2 {
            self.begin(now);
        }
    }

    /// If the node `is_trying`, that try stays on the count.
    pub(super) fn reset(&mut self, is_trying: bool) {
        (self.failures, self.until) = (self.failures.min(is_trying.into()), None);
    }

    pub(super) fn is_running(&mut self, now: Time) -> bool {
        self.until.take_if(|until| now >= *until);
        self.until.is_some()
    }

    /// What a wait is multiplied by. If the node `is_trying`, that try has not failed.
    pub(super) fn factor(&self, is_trying: bool) -> u32 {
        let failures = self.failures.saturating_sub(is_trying.into());
        (1 << failures.saturating_sub(1).min(8)).min(CAP)
    }

    /// When the count is to be cleared, given since when the node has led, or been eligible.
    pub(super) fn steady_at(&self, leading: Option<Time>, eligible: Option<Time>) -> Option<Time> {
        let as_leader = leading.map(|since| since + self.first * STEADY_TERM);
        let as_follower = eligible.map(|since| since.max(self.last_try) + self.first * STEADY_LIFE);
        as_leader.or(as_follower).filter(|_| self.failures > 0)
    }
}
