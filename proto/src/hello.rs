//! The first message on every connection, and what two ends must agree on.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use crate::codec::{self, Malformed};
use crate::election::{Algorithm, Grouping};
use crate::mesh::Position;
use crate::topology::Settings;
use crate::types::BootId;

/// Raised with every change to a message that an older program would misread.
pub const WIRE_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub name: String,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub terms: Terms,
    /// `None` from `hmctl`.
    pub node: Option<(Position, BootId)>,
}

/// What safety and progress rest on. Addresses, IDs and the other settings are left out, so that
/// they can be changed one node at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub cluster_id: String,
    pub size: u16,
    pub nodes: u32,
    pub positions: u32,
    pub lease: Duration,
    pub algorithm: Algorithm,
    pub grouping: Option<Grouping>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadHello {
    #[error("it speaks wire version {version}, and this program speaks {WIRE_VERSION}")]
    Version { name: String, version: u32 },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Hello {
    /// The version and the name come first in every version, so that a mismatch can be named.
    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&(WIRE_VERSION, &self.name, &self.body))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadHello> {
        match codec::decode_prefix::<(u32, String)>(bytes)? {
            ((WIRE_VERSION, name), rest) => Ok(Self { name, body: codec::decode(rest)? }),
            ((version, name), _) => Err(BadHello::Version { name, version }),
        }
    }
}

impl Terms {
    pub fn new(settings: &Settings) -> Self {
        let Settings { cluster_id, mesh, lease, algorithm, grouping, .. } = settings;
        Self {
            cluster_id: cluster_id.clone(),
            size: mesh.size(),
            nodes: mesh.count() as u32,
            positions: mesh.digest(),
            lease: *lease,
            algorithm: *algorithm,
            grouping: (*algorithm == Algorithm::ClusteredRing).then_some(*grouping),
        }
    }

    /// The first way in which the other end's terms differ from ours, in words.
    pub fn difference(&self, theirs: &Self) -> Option<String> {
        let described = |terms: &Self| {
            [
                ("cluster_id", terms.cluster_id.clone()),
                ("size", terms.size.to_string()),
                ("number of nodes", terms.nodes.to_string()),
                ("checksum of positions", format!("{:08x}", terms.positions)),
                ("lease", format_duration(terms.lease).to_string()),
                ("algorithm", terms.algorithm.to_string()),
                ("groups setting", terms.grouping.unwrap_or_default().to_string()),
            ]
        };
        let mut pairs = described(theirs).into_iter().zip(described(self));
        let ((what, theirs), (_, ours)) = pairs.find(|(theirs, ours)| theirs != ours)?;
        Some(format!("its {what} is {theirs}, not {ours}"))
    }
}
