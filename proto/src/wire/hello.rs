//! The first message on every connection.
//!
//! If two nodes' stamps name different topologies, the one with the newer then sends its packed
//! configuration, or `None` if that does not list the other.

use serde::{Deserialize, Serialize};

use super::codec::{self, Malformed};
use super::lease::Claimant;
use crate::config::{Parameters, Stamp};

/// Raised with every change to a message that an older program would misread.
pub const WIRE_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub name: String,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub cluster_id: String,
    /// `None` from `hmctl`.
    pub node: Option<Greeting>,
    /// It means nothing from the end that was dialled.
    pub intent: Intent,
}

impl Body {
    pub fn check_cluster(&self, ours: &str) -> Result<(), String> {
        let theirs = &self.cluster_id;
        if theirs == ours { Ok(()) } else { Err(format!("its cluster_id is {theirs}, not {ours}")) }
    }
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    pub life: Claimant,
    pub stamp: Stamp,
    /// Of the last topology whose change is complete.
    pub version: u64,
    pub parameters: Parameters,
}

impl Greeting {
    /// How their file differs from ours, if that keeps the two apart: no leader has chosen between them.
    pub fn conflict(&self, theirs: &Self) -> Option<String> {
        let are_seeds = self.stamp.is_seed() && theirs.stamp.is_seed();
        are_seeds.then(|| self.parameters.difference(&theirs.parameters))?
    }
}

/// Why a connection was dialled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// To stay: a link, a standing bridge, or `hmctl`'s session.
    #[default]
    Stay,
    /// To ask for a bridge. It ends with the answer.
    Knock,
    /// To be the bridge that was asked for.
    CallBack,
    /// To compare configurations, and then to ask as `hmctl` does.
    Consult,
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
