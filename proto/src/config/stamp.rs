//! How configurations are named, and which of two is the newer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::Term;

/// How far a change from one topology to another has got. The quorums of any two phases that may
/// follow each other share a member.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Only if the lease is to grow: nothing changes yet, but a wiped node waits for the longer one.
    Announced,
    /// The old members decide, while the new ones link up and learn the term.
    Preparing,
    /// A quorum is a majority of the old members and one of the new.
    Joint,
    /// The new members decide. The old ones still route, so that the news reaches everyone.
    Retiring,
    /// Only the new topology is left.
    #[default]
    Done,
    /// Only the old one is, because too few of the new members came.
    Abandoned,
}

impl Phase {
    /// What a change from one lease to another begins with.
    pub fn first(old: Duration, new: Duration) -> Self {
        if new > old { Self::Announced } else { Self::Preparing }
    }

    pub fn is_settled(self) -> bool {
        matches!(self, Self::Done | Self::Abandoned)
    }

    pub fn may_follow(self, earlier: Self) -> bool {
        match self {
            Self::Announced => earlier.is_settled(),
            Self::Preparing => earlier.is_settled() || earlier == Self::Announced,
            Self::Joint | Self::Abandoned => earlier == Self::Preparing,
            Self::Retiring => earlier == Self::Joint,
            Self::Done => earlier == Self::Retiring,
        }
    }

    /// Of something old and something new, the one that elections go by, and the other if it is
    /// still or already in use.
    pub fn choose<T>(self, old: T, new: T) -> (T, Option<T>) {
        match self {
            Self::Announced | Self::Preparing => (old, Some(new)),
            Self::Joint | Self::Retiring => (new, Some(old)),
            Self::Done => (new, None),
            Self::Abandoned => (old, None),
        }
    }
}

/// What a configuration says. Nodes with the same edition count alike.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Edition {
    /// Of the old topology and the new.
    pub digest: u64,
    pub phase: Phase,
}

/// An edition, and its place in the cluster's history. Of two, the greater is the newer.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Stamp {
    /// The leadership that has made or confirmed it.
    pub term: Term,
    /// Counted from 1 in each leadership. It is 0 for a *seed*, which a node has taken from its file.
    pub step: u64,
    pub edition: Edition,
}

impl Stamp {
    pub fn is_seed(self) -> bool {
        self.step == 0
    }

    /// Whether a node with this stamp must be sent the topologies before it can take the other.
    pub fn lacks_topologies_of(self, other: Self) -> bool {
        self < other && self.edition.digest != other.edition.digest
    }
}
