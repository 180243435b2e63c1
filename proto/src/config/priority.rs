//! How nodes are ordered as candidates and as successors.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// What counts before a node's ID does. A later variant beats an earlier one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Standing {
    /// It has failed as leader this many times. Of two such nodes, the one with fewer is the better.
    BackingOff(Reverse<u8>),
    #[default]
    Normal,
    /// It has a higher ID than the leader, and has waited out its hold-down.
    Preempting,
    /// An operator has asked for it to lead.
    Chosen,
    /// It leads, and is not to be preempted.
    KeepsPlace,
}

/// Of two, the greater is the better. Policy sets and compares these, and no vote depends on them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Priority {
    pub standing: Standing,
    /// The topology's ID for the node.
    pub id: u64,
}

impl Priority {
    pub fn normal(id: u64) -> Self {
        Self { standing: Standing::Normal, id }
    }
}
