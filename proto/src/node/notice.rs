//! What a node tells its operator.

use super::Bar;
use crate::election::Ballot;
use crate::mesh::{Link, Position};
use crate::types::{Round, Term};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Link {
        link: Link,
        up: bool,
    },
    /// This node starts a round. `attempt` counts the rounds since it last heard a leader.
    Detected {
        round: Round,
        attempt: u32,
        cause: Cause,
    },
    /// This node has gathered one ring or group.
    Gathered {
        round: Round,
        attempt: u32,
        ring: u32,
        ballot: Ballot,
    },
    Announced {
        round: Round,
        attempt: u32,
        ballot: Ballot,
    },
    Claiming(Term),
    Withdrew(Term, Withdrawal),
    TookOffice(Term),
    /// The handover has begun: for this bar, or else for a higher node.
    Leaving(Term, Option<Bar>),
    LeftOffice(Term, Ending),
    /// The leader that this node knows of has changed.
    Leader(Option<(Position, Term)>),
    Eligibility(Option<Bar>),
}

/// Why a node starts an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The link to this leader or nominee is down.
    Lost(Position),
    /// A link that carried the last round is down.
    Interrupted,
    NoLeader,
    Handover,
    Preemption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    Outvoted,
    HigherClaim,
    LeaderAlive,
    Ineligible,
    NoMajority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    HandedOver,
    /// Its work ended unasked.
    Failed,
    /// No majority renewed the lease in time.
    Lapsed,
}
