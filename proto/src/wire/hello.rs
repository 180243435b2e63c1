//! The first message on every connection.

use serde::{Deserialize, Serialize};

use super::codec::{self, Malformed};
use crate::config::{MemberId, Parameters};
use crate::types::BootId;

/// Raised with every change to a message that an older program would misread.
pub const WIRE_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub name: String,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub parameters: Parameters,
    /// `None` from `hmctl`.
    pub node: Option<(MemberId, BootId)>,
    /// It means nothing from the end that was dialled.
    pub intent: Intent,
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
