//! When a node with a higher ID takes over from a leader.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::tracker::LeaderTracker;
use crate::types::Time;

/// The topology's `preempt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Preempt {
    /// Unless the leader has work: a node that has been away may hold stale data.
    #[default]
    Auto,
    Always,
    Never,
}

impl fmt::Display for Preempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Always => "true",
            Self::Never => "false",
        })
    }
}

impl FromStr for Preempt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |choice: &Self| choice.to_string().eq_ignore_ascii_case(text.trim());
        let found = [Self::Auto, Self::Always, Self::Never].into_iter().find(named);
        found.ok_or("write \"auto\", true or false")
    }
}

pub(super) struct Preemption {
    pub rule: Preempt,
    pub hold_down: Duration,
    /// The earliest that this node may challenge a leader again.
    pub next_challenge: Time,
}

impl Preemption {
    pub(super) fn new(now: Time, rule: Preempt, hold_down: Duration) -> Self {
        Self { rule, hold_down, next_challenge: now }
    }

    pub(super) fn keeps_place(&self, has_work: bool) -> bool {
        has_work && self.rule == Preempt::Auto
    }

    /// When this node's hold-down ends, if there is a lower leader that it may preempt.
    pub(super) fn hold_down_end(
        &self,
        tracker: &LeaderTracker,
        eligible_since: Time,
        back_off_factor: u32,
    ) -> Option<Time> {
        tracker.leader.filter(|leader| leader.is_lower && self.rule != Preempt::Never)?;
        let in_touch = tracker.in_touch_since + self.hold_down * back_off_factor;
        Some(in_touch.max(eligible_since + self.hold_down))
    }
}
