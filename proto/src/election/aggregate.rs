//! What elections compare and gather.

use serde::{Deserialize, Serialize};

use crate::mesh::Position;

/// A node's rank in an election: the higher ID wins, and the position breaks a tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank {
    pub id: u64,
    pub position: Position,
}

/// What an election gathers: the best eligible node, and how many nodes it has met.
///
/// The count keeps a group with no majority from claiming, so that it uses no terms and no disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    pub best: Option<Rank>,
    pub voters: u32,
}

impl Aggregate {
    pub fn merge(self, other: Self) -> Self {
        Self { best: self.best.max(other.best), voters: self.voters.saturating_add(other.voters) }
    }

    /// The node that should claim the lease, if there is one and it can win.
    pub fn nominee(self, quorum: usize) -> Option<Rank> {
        self.best.filter(|_| self.voters as usize >= quorum)
    }
}
