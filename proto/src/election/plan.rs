//! An algorithm, ready to run.

use std::sync::Arc;

use super::groups::Groups;
use super::turn::Election;
use super::{clustered, honeycomb, ring};
use crate::config::{Algorithm, Grouping};
use crate::mesh::{Mesh, Position};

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
