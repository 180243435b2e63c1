//! Keeping a node that fails as leader from winning every election that it causes.
//!
//! A node that backs off comes after every other candidate, but it still leads if no other can.

use std::cmp::Reverse;
use std::time::Duration;

use super::settings::Settings;
use crate::config::Standing;
use crate::lease::Role;
use crate::types::Time;

/// The back-off doubles up to this many times its first length.
const CAP: u32 = 20;
/// Leading for this many first back-offs clears the count of failures.
const STEADY_TERM: u32 = 10;
/// So does staying up and eligible for this many since the last try, for a node that does not lead.
const STEADY_LIFE: u32 = 200;

/// After failed work or a crash, a node lets a term last this long for each of its failures before
/// it stands to begin the next. That keeps a cluster whose job fails everywhere from spinning.
const PAUSE_STEP: Duration = Duration::from_secs(1);
/// The cluster may have no leader meanwhile, so the pause grows no longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The node or its work has ended. That may happen again at once, so it calls for a pause.
    Ended,
    /// A lease was lost or never won. That takes a lease each time, so it cannot spin.
    Late,
}

#[derive(Clone, Copy)]
struct Running {
    until: Time,
    standing: Standing,
    pause: Duration,
}

pub(super) struct BackOff {
    /// Recent tries at leading that did not end in order. Each is counted as it begins, and taken
    /// off if it does end in order. So a crash leaves it there, and costs no write of its own.
    pub failures: u8,
    running: Option<Running>,
    /// As of the last [`BackOff::update`].
    paused_until: Option<Time>,
    last_try: Time,
}

impl BackOff {
    pub(super) fn new(now: Time, failures: u8, settings: &Settings) -> Self {
        let mut back_off = Self { failures, running: None, paused_until: None, last_try: now };
        back_off.begin_if_repeated(now, Failure::Ended, settings);
        back_off
    }

    pub(super) fn note_try(&mut self, now: Time) {
        self.failures = self.failures.saturating_add(1);
        self.last_try = now;
    }

    pub(super) fn note_orderly_end(&mut self) {
        self.failures = self.failures.saturating_sub(1);
    }

    pub(super) fn begin(&mut self, now: Time, failure: Failure, settings: &Settings) {
        let pause = match failure {
            Failure::Ended => (PAUSE_STEP * self.failures.max(1).into()).min(LONGEST_PAUSE),
            Failure::Late => Duration::ZERO,
        };
        let until = now + settings.first_back_off() * self.factor();
        let standing = Standing::BackingOff(Reverse(self.failures));
        self.running = Some(Running { until, standing, pause });
    }

    /// One crash or expiry is bad luck.
    pub(super) fn begin_if_repeated(&mut self, now: Time, failure: Failure, settings: &Settings) {
        if self.failures >= 2 {
            self.begin(now, failure, settings);
        }
    }

    /// The node leads all the same. Its failures stay on the count.
    pub(super) fn end(&mut self) {
        self.running = None;
    }

    /// Clears the count, but for a try that is under way.
    pub(super) fn reset(&mut self, role: &Role) {
        self.failures = if role.is_follower() { 0 } else { self.failures.min(1) };
        self.end();
    }

    /// Ends what has run out, given when the cluster's latest term began. Says whether a pause has ended.
    pub(super) fn update(&mut self, now: Time, term_began: Time) -> bool {
        self.running.take_if(|running| now >= running.until);
        let was_paused = self.is_paused();
        self.paused_until = self.running.map(|it| term_began + it.pause).filter(|&end| now < end);
        was_paused && !self.is_paused()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub(super) fn until(&self) -> Option<Time> {
        self.running.map(|running| running.until)
    }

    pub(super) fn standing(&self) -> Standing {
        self.running.map_or(Standing::Normal, |running| running.standing)
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.until().into_iter().chain(self.paused_until).min()
    }

    /// What the back-off and the hold-down are multiplied by.
    pub(super) fn factor(&self) -> u32 {
        (1 << self.failures.saturating_sub(1).min(8)).min(CAP)
    }

    /// When the count is to be cleared, given since when the node has been eligible.
    pub(super) fn steady_at(
        &self,
        role: &Role,
        eligible_since: Option<Time>,
        settings: &Settings,
    ) -> Option<Time> {
        if self.failures == 0 {
            return None;
        }
        let first = settings.first_back_off();
        match role.leadership() {
            Some(leadership) => Some(leadership.since + first * STEADY_TERM),
            None => Some(eligible_since?.max(self.last_try) + first * STEADY_LIFE),
        }
    }
}
