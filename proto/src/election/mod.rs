//! Elections. One names a nominee, and no more: safety rests on the lease alone.
//!
//! An algorithm implements [`Election`]. It sends [`Note`]s, each of which names an ordered list
//! of nodes, and the [`Elector`] carries each to the first node of its list that can be reached.

mod clustered;
mod elector;
mod groups;
mod honeycomb;
mod ring;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use elector::{ElectionMessage, Elector, Hop, Parcel, Progress, Record, Voice};
pub use groups::{Grouping, Groups};

use crate::mesh::{Mesh, Position};
use crate::types::Rank;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[default]
    Honeycomb,
    ClusteredRing,
    Ring,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::Honeycomb, Self::ClusteredRing, Self::Ring];

    pub fn name(self) -> &'static str {
        match self {
            Self::Honeycomb => "honeycomb",
            Self::ClusteredRing => "clustered-ring",
            Self::Ring => "ring",
        }
    }

    /// What its four phases are called. An empty name marks a phase that it does not have.
    pub fn phases(self) -> [&'static str; 4] {
        match self {
            Self::Honeycomb => ["inform", "ring", "result", "announce"],
            Self::ClusteredRing => ["wake", "group", "leaders", "circulate"],
            Self::Ring => ["", "ring", "", "circulate"],
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|a| a.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or("the algorithms are honeycomb, clustered-ring and ring")
    }
}

/// An algorithm with all that every node derives alike from the topology. Clones share it.
#[derive(Clone, Debug)]
pub enum Plan {
    Honeycomb,
    ClusteredRing(Arc<Groups>),
    Ring,
}

impl Plan {
    pub fn new(algorithm: Algorithm, grouping: Grouping, mesh: &Mesh, seed: u64) -> Self {
        match algorithm {
            Algorithm::Honeycomb => Self::Honeycomb,
            Algorithm::ClusteredRing => {
                let groups = Groups::new(mesh, grouping, mesh.count().isqrt(), seed);
                Self::ClusteredRing(Arc::new(groups))
            }
            Algorithm::Ring => Self::Ring,
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Honeycomb => Algorithm::Honeycomb,
            Self::ClusteredRing(_) => Algorithm::ClusteredRing,
            Self::Ring => Algorithm::Ring,
        }
    }

    /// The part of the node at `me` in a new round.
    pub fn begin(&self, mesh: &Arc<Mesh>, me: Position) -> Box<dyn Election> {
        match self {
            Self::Honeycomb => Box::new(honeycomb::Honeycomb::new(mesh.rings(), me)),
            Self::ClusteredRing(groups) => Box::new(clustered::Clustered::new(groups.clone(), me)),
            Self::Ring => Box::new(ring::Ring::new(mesh.clone(), me)),
        }
    }

    /// How many leases a round may take. A lease is sized for a few diameters' worth of hops,
    /// which is all that an election needs unless it goes twice round every node.
    pub fn leases_per_round(&self, mesh: &Mesh) -> u32 {
        match self {
            Self::Honeycomb => 1,
            Self::ClusteredRing(_) => 2,
            Self::Ring => mesh.size().into(),
        }
    }
}

/// One node's part in one round of one algorithm.
pub trait Election: Send {
    /// This node has noticed that there is no leader.
    fn detect(&mut self, turn: &mut Turn);

    /// Entry `cursor` of the note's list, or `None` past its end. Vacant positions may be listed.
    fn addressee(&self, note: &Note, cursor: u32) -> Option<Position>;

    /// The note has reached this node, which is entry `cursor` of its list.
    fn arrive(&mut self, note: Note, cursor: u32, turn: &mut Turn);

    /// Nobody on the rest of the note's list can be reached.
    fn stranded(&mut self, _note: Note, _turn: &mut Turn) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Honeycomb(honeycomb::Step),
    Clustered(clustered::Step),
    Ring(ring::Step),
}

impl Note {
    /// The phase, from 0 to 3, and what has been gathered so far.
    pub fn summary(&self) -> (usize, Ballot) {
        match self {
            Self::Honeycomb(step) => step.summary(),
            Self::Clustered(step) => step.summary(),
            Self::Ring(step) => step.summary(),
        }
    }
}

/// What an election gathers: the best eligible node, and how many nodes it has met.
///
/// The count keeps a group with no majority from claiming, so that it uses no terms and no disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub best: Option<Rank>,
    pub voters: u32,
}

impl Ballot {
    pub fn merge(self, other: Self) -> Self {
        Self { best: self.best.max(other.best), voters: self.voters.saturating_add(other.voters) }
    }

    /// The node that should claim office, if there is one and it can win.
    pub fn nominee(self, mesh: &Mesh) -> Option<Rank> {
        self.best.filter(|_| self.voters as usize >= mesh.quorum())
    }
}

/// What an algorithm is told, and what it decides, while it handles one event.
pub struct Turn {
    pub rank: Rank,
    /// This node's own entry: its rank if it is eligible, and itself as one voter.
    pub own: Ballot,
    /// Notes to send, each with the entry of its list to start from.
    pub sends: Vec<(Note, u32)>,
    /// Set when this node learns the outcome.
    pub outcome: Option<Ballot>,
    /// Set with the outcome, to flood it over the whole mesh.
    pub flood: bool,
    /// Set when this node has gathered a whole ring: its number, and its result.
    pub gathered: Option<(u32, Ballot)>,
}

impl Turn {
    pub fn new(rank: Rank, own: Ballot) -> Self {
        Self { rank, own, sends: Vec::new(), outcome: None, flood: false, gathered: None }
    }

    fn send(&mut self, note: impl Into<Note>) {
        self.sends.push((note.into(), 0));
    }

    /// Sends a note that arrived here at `cursor` on down the same list.
    fn pass_on(&mut self, note: impl Into<Note>, cursor: u32) {
        self.sends.push((note.into(), cursor + 1));
    }
}
