//! What goes into the state machine, and what comes out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{MemberId, Members};
use crate::election::{Plan, Rank};
use crate::lease::HardState;
use crate::mesh::Mesh;
use crate::policy::{Event, PolicySettings, PolicyState};
use crate::timing::Timing;
use crate::wire::{Frame, Will};

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub members: Arc<Members>,
    pub mesh: Arc<Mesh>,
    pub plan: Plan,
    pub timing: Timing,
    pub rank: Rank,
    pub policy: PolicySettings,
}

/// All that a node keeps on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskState {
    pub hard: HardState,
    pub policy: PolicyState,
}

/// What the driver must do, in order. Nothing here waits for the disk: a grant that needs a write
/// is not produced until that write has been reported as synced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "the largest is by far the commonest")]
pub enum Effect {
    Send(MemberId, Frame),
    /// Replace the stored state and sync it. Only one write is asked for at a time.
    Write(DiskState),
    /// Ask this member for a bridge, and report its answer.
    Knock(MemberId),
    /// Close the connection to this peer. The node has already written it off.
    Hangup(MemberId),
    /// Send this will now, as a watchdog would. The node has stepped down, and its work has stopped.
    Execute(Will),
    Report(Event),
}

/// The paper's three states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Normal,
    /// Taking part in an election, or waiting for its nominee.
    Candidate,
    Leader,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Candidate => "candidate",
            Self::Leader => "leader",
        }
    }
}
