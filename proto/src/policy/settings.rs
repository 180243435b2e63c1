//! The configuration, as one node's policy reads it.

use std::sync::Arc;
use std::time::Duration;

use super::conditions::Ineligibility;
use crate::config::{MemberId, Members, Phase, Preempt};
use crate::timing::Timing;
use crate::topology::Configuration;
use crate::types::Time;

/// It is replaced whole with each edition, and no rule keeps a copy of any part.
pub(super) struct Settings {
    configuration: Arc<Configuration>,
    /// The topology's ID for this node. `None` while it is coming or going.
    id: Option<u64>,
    /// When this node took the edition.
    pub since: Time,
}

impl Settings {
    pub fn new(now: Time, configuration: Arc<Configuration>, me: MemberId) -> Self {
        let id = configuration.current().find(me).map(|row| row.id);
        Self { configuration, id, since: now }
    }

    pub fn id(&self) -> u64 {
        self.id.unwrap_or(0)
    }

    pub fn members(&self) -> &Members {
        &self.configuration.members
    }

    pub fn timing(&self) -> &Timing {
        &self.configuration.timing
    }

    pub fn lease(&self) -> Duration {
        self.timing().lease
    }

    pub fn preempt(&self) -> Preempt {
        self.configuration.current().settings.preempt
    }

    pub fn hold_down(&self) -> Duration {
        self.configuration.current().settings.hold_down
    }

    /// Long enough for another node to be elected meanwhile, even with no hold-down.
    pub fn first_back_off(&self) -> Duration {
        self.hold_down().max(self.lease() * 2)
    }

    /// How long an election may take.
    pub fn round_time(&self) -> Duration {
        let mesh = &self.configuration.current().settings.mesh;
        self.lease() * self.configuration.plan.leases_per_round(mesh)
    }

    /// What the configuration holds against this node.
    pub fn bar(&self) -> Option<Ineligibility> {
        match (self.id, self.configuration.phase()) {
            (Some(0), _) => Some(Ineligibility::ZeroId),
            (Some(_), _) => None,
            (None, Phase::Announced | Phase::Preparing | Phase::Abandoned) => {
                Some(Ineligibility::Joining)
            }
            (None, Phase::Joint | Phase::Retiring | Phase::Done) => Some(Ineligibility::Removed),
        }
    }
}
