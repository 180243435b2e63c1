//! Whether a node may take office, and when it may take it from another.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lease::{DiskFault, Store};
use crate::types::Time;

/// The back-off doubles up to this many times its first length.
const BACK_OFF_CAP: u32 = 20;
/// A spell in office of this many first back-offs wipes the record of short ones.
const STEADY_SPELL: u32 = 10;
/// So does staying up and eligible for this many since its last try, for a node that does not get to lead.
const STEADY_LIFE: u32 = 200;
/// How long a node stands aside when asked. If it is not stopped by then, the asker has gone.
const STAND_ASIDE: Duration = Duration::from_secs(10);

/// Whether a node with a higher ID takes over from a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preempt {
    /// It does, unless the leader has work. A node that has been away may hold stale data.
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
        [Self::Auto, Self::Always, Self::Never]
            .into_iter()
            .find(named)
            .ok_or("write \"auto\", true or false")
    }
}

/// Why a node is ineligible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bar {
    Stopping,
    ZeroId,
    Drained,
    Unhealthy,
    DiskFailed,
    DiskSlow,
    BackingOff,
}

impl Bar {
    /// Whether a sitting leader hands over for it. Renewals need no disk, so a bad one can wait.
    pub(super) fn ends_office(self) -> bool {
        matches!(self, Self::Stopping | Self::Drained | Self::Unhealthy)
    }
}

impl fmt::Display for Bar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stopping => "stopping",
            Self::ZeroId => "its ID is 0",
            Self::Drained => "drained",
            Self::Unhealthy => "health check not passing",
            Self::DiskFailed => "cannot write its disk",
            Self::DiskSlow => "its disk is slower than a lease",
            Self::BackingOff => "backing off",
        })
    }
}

pub(super) struct Standing {
    pub healthy: bool,
    pub stopping: bool,
    /// The bar in force, as of the last [`Standing::update`].
    pub bar: Option<Bar>,
    zero_id: bool,
    hold_down: Duration,
    first_back_off: Duration,
    pub backing_off_until: Option<Time>,
    aside_until: Option<Time>,
    eligible_since: Time,
    last_try: Time,
}

impl Standing {
    pub(super) fn new(now: Time, config: &super::Config, short_spells: u8) -> Self {
        let mut standing = Self {
            healthy: config.healthy,
            stopping: false,
            bar: None,
            zero_id: config.rank.id == 0,
            hold_down: config.hold_down,
            // Long enough for another node to be elected meanwhile, even with no hold-down.
            first_back_off: config.hold_down.max(config.timing.lease * 2),
            backing_off_until: None,
            aside_until: None,
            eligible_since: now,
            last_try: now,
        };
        standing.back_off_if_repeated(now, short_spells);
        standing
    }

    /// One crash or lapse is bad luck. A node that keeps having them must not win every election
    /// that it causes.
    pub(super) fn back_off_if_repeated(&mut self, now: Time, short_spells: u8) {
        if short_spells >= 2 {
            self.back_off(now, short_spells);
        }
    }

    pub(super) fn stand_aside(&mut self, now: Time) {
        self.aside_until = Some(now + STAND_ASIDE);
    }

    pub(super) fn stop_standing_aside(&mut self) {
        self.aside_until = None;
    }

    pub(super) fn note_try(&mut self, now: Time) {
        self.last_try = now;
    }

    pub(super) fn back_off(&mut self, now: Time, short_spells: u8) {
        self.backing_off_until = Some(now + self.first_back_off * doubling(short_spells));
    }

    /// Works the bar out again, and says whether it has changed.
    pub(super) fn update(&mut self, now: Time, store: &Store) -> bool {
        self.backing_off_until.take_if(|until| now >= *until);
        self.aside_until.take_if(|until| now >= *until);
        let reasons = [
            (self.stopping || self.aside_until.is_some(), Bar::Stopping),
            (self.zero_id, Bar::ZeroId),
            (store.wanted().drained, Bar::Drained),
            (!self.healthy, Bar::Unhealthy),
            (store.fault() == Some(DiskFault::Failed), Bar::DiskFailed),
            (store.fault() == Some(DiskFault::Slow), Bar::DiskSlow),
            (self.backing_off_until.is_some(), Bar::BackingOff),
        ];
        let bar = reasons.into_iter().find_map(|(applies, bar)| applies.then_some(bar));
        if self.bar.is_some() {
            self.eligible_since = now;
        }
        std::mem::replace(&mut self.bar, bar) != bar
    }

    /// When the hold-down ends, for a node that has heard a leader since `in_touch_since`.
    pub(super) fn ready_at(&self, in_touch_since: Time, short_spells: u8) -> Time {
        let in_touch = in_touch_since + self.hold_down * doubling(short_spells);
        in_touch.max(self.eligible_since + self.hold_down)
    }

    /// When the node will have proved steady, given when its present spell began.
    pub(super) fn steady_at(&self, in_office_since: Option<Time>) -> Option<Time> {
        let calm_since = self.eligible_since.max(self.last_try);
        let as_follower =
            self.bar.is_none().then(|| calm_since + self.first_back_off * STEADY_LIFE);
        in_office_since.map(|since| since + self.first_back_off * STEADY_SPELL).or(as_follower)
    }

    pub(super) fn deadline(&self) -> Time {
        self.backing_off_until.unwrap_or(Time::NEVER).min(self.aside_until.unwrap_or(Time::NEVER))
    }
}

fn doubling(short_spells: u8) -> u32 {
    (1 << short_spells.saturating_sub(1).min(8)).min(BACK_OFF_CAP)
}
