//! Whether a node may lead.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::storage::DiskFault;
use crate::types::Time;

/// How long a node stands aside when asked. If it is not stopped by then, the asker has gone.
const STAND_ASIDE: Duration = Duration::from_secs(10);

/// Why a node may not lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ineligibility {
    Stopping,
    ZeroId,
    Drained,
    Unhealthy,
    DiskFailed,
    DiskSlow,
    BackingOff,
    /// It is being added, or has not been.
    Joining,
    Removed,
    /// What it started as leader is not known to have stopped.
    CleaningUp,
    /// That of a floating address.
    DeviceDown,
}

impl Ineligibility {
    /// Whether a sitting leader hands over for it. Renewals need no disk, so a bad one can wait.
    pub(super) fn ends_leadership(self) -> bool {
        matches!(
            self,
            Self::Stopping
                | Self::ZeroId
                | Self::Drained
                | Self::Unhealthy
                | Self::Removed
                | Self::DeviceDown
        )
    }
}

impl fmt::Display for Ineligibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stopping => "stopping",
            Self::ZeroId => "its ID is 0",
            Self::Drained => "drained",
            Self::Unhealthy => "health check not passing",
            Self::DiskFailed => "cannot write its disk",
            Self::DiskSlow => "its disk is slower than a lease",
            Self::BackingOff => "backing off",
            Self::Joining => "not yet a member",
            Self::Removed => "being removed",
            Self::CleaningUp => "cleaning up",
            Self::DeviceDown => "its device is down",
        })
    }
}

pub(super) struct Eligibility {
    pub healthy: bool,
    pub stopping: bool,
    pub has_leftovers: bool,
    pub device_down: bool,
    /// What the configuration holds against the node.
    pub barred: Option<Ineligibility>,
    aside_until: Option<Time>,
    /// Both as of the last [`Eligibility::update`].
    pub lacking: Option<Ineligibility>,
    pub since: Time,
}

impl Eligibility {
    pub(super) fn new(now: Time, barred: Option<Ineligibility>, healthy: bool) -> Self {
        let (stopping, has_leftovers, device_down, aside_until, lacking) = Default::default();
        let since = now;
        Self { healthy, stopping, has_leftovers, device_down, barred, aside_until, lacking, since }
    }

    pub(super) fn stand_aside(&mut self, now: Time, aside: bool) {
        self.aside_until = aside.then(|| now + STAND_ASIDE);
    }

    /// Works it out again, and says whether it has changed.
    pub(super) fn update(
        &mut self,
        now: Time,
        drained: bool,
        disk: Option<DiskFault>,
        backing_off: bool,
        cleaning_up: bool,
    ) -> bool {
        self.aside_until.take_if(|until| now >= *until);
        let reasons = [
            (self.stopping || self.aside_until.is_some(), Ineligibility::Stopping),
            (self.barred.is_some(), self.barred.unwrap_or(Ineligibility::ZeroId)),
            (drained, Ineligibility::Drained),
            (cleaning_up || self.has_leftovers, Ineligibility::CleaningUp),
            (self.device_down, Ineligibility::DeviceDown),
            (!self.healthy, Ineligibility::Unhealthy),
            (disk == Some(DiskFault::Failed), Ineligibility::DiskFailed),
            (disk == Some(DiskFault::Slow), Ineligibility::DiskSlow),
            (backing_off, Ineligibility::BackingOff),
        ];
        let lacking = reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        if self.lacking.is_some() {
            self.since = now;
        }
        std::mem::replace(&mut self.lacking, lacking) != lacking
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.aside_until
    }
}
