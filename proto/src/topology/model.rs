//! A cluster's settings and nodes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::address::Address;
use crate::config::{Algorithm, Grouping, MemberId, Parameters};
use crate::election::{Plan, Rank};
use crate::mesh::{Mesh, Position};
use crate::node::NodeOptions;
use crate::policy::{PolicySettings, Preempt};
use crate::timing::{DEFAULT_HOLD_DOWN, Timing};
use crate::wire::codec::{self, Malformed};

/// The version of the file's format.
pub const FORMAT: u64 = 1;
/// Room for the largest mesh with long names. A larger file is refused unread.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// As long as a DNS label.
pub const MAX_NAME_BYTES: usize = 63;

/// 500 ms up to size 3, then in proportion to the diameter, to the nearest 100 ms.
pub fn default_lease(mesh: &Mesh) -> Duration {
    Duration::from_millis((5 * u64::from(mesh.diameter().max(11)) + 5) / 11 * 100)
}

/// The shortest lease that is accepted: 2 ms for each hop of the diameter, and at least 20 ms.
/// Below this a wave cannot cross the mesh and come back between two renewals.
pub fn least_lease(mesh: &Mesh) -> Duration {
    Duration::from_millis(2 * u64::from(mesh.diameter().max(10)))
}

/// All of a topology but its list of nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub cluster_id: String,
    pub mesh: Arc<Mesh>,
    pub algorithm: Algorithm,
    pub grouping: Grouping,
    pub lease: Duration,
    pub preempt: Preempt,
    pub hold_down: Duration,
}

impl Settings {
    /// The defaults for `mesh`.
    pub fn new(cluster_id: String, mesh: Mesh) -> Self {
        Self {
            cluster_id,
            algorithm: Algorithm::default(),
            grouping: Grouping::default(),
            lease: default_lease(&mesh),
            preempt: Preempt::default(),
            hold_down: DEFAULT_HOLD_DOWN,
            mesh: Arc::new(mesh),
        }
    }

    pub fn plan(&self) -> Plan {
        let seed = crc32fast::hash(self.cluster_id.as_bytes());
        Plan::new(self.algorithm, self.grouping, &self.mesh, seed.into())
    }

    pub fn parameters(&self) -> Parameters {
        let Self { ref cluster_id, ref mesh, lease, algorithm, grouping, .. } = *self;
        Parameters {
            cluster_id: cluster_id.clone(),
            size: mesh.size(),
            nodes: mesh.count() as u32,
            positions: mesh.digest(),
            lease,
            algorithm,
            grouping: (algorithm == Algorithm::ClusteredRing).then_some(grouping),
        }
    }

    /// Gives each node's options for the state machine. They share what they can.
    pub fn node_options(&self) -> impl Fn(Rank) -> NodeOptions + use<> {
        let Self { lease, preempt, hold_down, .. } = *self;
        let (mesh, members, plan) = (self.mesh.clone(), Arc::new(self.mesh.members()), self.plan());
        let round_time = lease * plan.leases_per_round(&mesh);
        move |rank| NodeOptions {
            members: members.clone(),
            mesh: mesh.clone(),
            plan: plan.clone(),
            timing: Timing::new(lease),
            rank,
            policy: PolicySettings { id: rank.id, preempt, hold_down, round_time, healthy: true },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEntry {
    pub name: String,
    pub position: Position,
    pub id: u64,
    pub address: Address,
    pub control_address: Option<Address>,
}

impl NodeEntry {
    pub fn member(&self) -> MemberId {
        Mesh::member_at(self.position)
    }

    pub fn rank(&self) -> Rank {
        Rank { id: self.id, position: self.position }
    }

    /// Where `hmctl` dials.
    pub fn control(&self) -> &Address {
        self.control_address.as_ref().unwrap_or(&self.address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub settings: Settings,
    /// In row order.
    pub nodes: Vec<NodeEntry>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no node is called {query:?}; give a name such as {name}, or a position such as {position}"
)]
pub struct UnknownNode {
    query: String,
    name: String,
    position: Position,
}

impl Topology {
    /// A form that is far quicker to read than the file. It is for this release only, and is not checked again.
    pub fn pack(&self) -> Vec<u8> {
        let Settings { ref cluster_id, ref mesh, algorithm, grouping, lease, preempt, hold_down } =
            self.settings;
        let head = (cluster_id, mesh.size(), algorithm, grouping, lease, preempt, hold_down);
        [codec::encode(&head)]
            .into_iter()
            .chain(self.nodes.iter().map(codec::encode))
            .flatten()
            .collect()
    }

    pub fn unpack(bytes: &[u8]) -> Result<Self, Malformed> {
        let ((cluster_id, size, algorithm, grouping, lease, preempt, hold_down), mut rest) =
            codec::decode_prefix(bytes)?;
        let mut nodes: Vec<NodeEntry> = Vec::new();
        while !rest.is_empty() {
            let node;
            (node, rest) = codec::decode_prefix(rest)?;
            nodes.push(node);
        }
        let mesh = Arc::new(Mesh::new(size, nodes.iter().map(|node| node.position)));
        Ok(Self {
            settings: Settings { cluster_id, mesh, algorithm, grouping, lease, preempt, hold_down },
            nodes,
        })
    }

    /// The place in [`Topology::nodes`] of the node at `position`.
    pub fn index_of(&self, position: Position) -> Option<usize> {
        self.nodes.binary_search_by_key(&position, |node| node.position).ok()
    }

    /// Finds a node by its name in any letter case, by `n7` for `n07`, or by its position.
    pub fn find(&self, query: &str) -> Result<usize, UnknownNode> {
        let wanted = query.trim().to_lowercase();
        let by_name = |spell: fn(&str) -> String| {
            let wanted = spell(&wanted);
            let mut all = (0..self.nodes.len())
                .filter(|&index| spell(&self.nodes[index].name.to_lowercase()) == wanted);
            all.next().filter(|_| all.next().is_none())
        };
        let found = by_name(str::to_owned)
            .or_else(|| by_name(unpadded))
            .or_else(|| self.index_of(wanted.parse().ok()?));
        let NodeEntry { name, position, .. } = &self.nodes[0];
        found.ok_or_else(|| UnknownNode {
            query: query.trim_matches(['(', ')']).into(),
            name: name.clone(),
            position: *position,
        })
    }
}

/// The name without the leading zeros of the number that it ends in.
fn unpadded(name: &str) -> String {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    format!("{stem}{}", name[stem.len()..].trim_start_matches('0'))
}
