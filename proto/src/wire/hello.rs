//! The first message on every connection.
//!
//! If two nodes' stamps name different topologies, the one with the newer then sends its packed
//! configuration, or `None` if that does not list the other.

use serde::{Deserialize, Serialize};

use super::claimant::Claimant;
use super::codec::{self, Malformed};
use super::dialect::{Dialect, FIRST_WITH_RANGE};
use super::sections::{self, Tag, Writer};
use crate::config::{Parameters, Stamp};

const DIALECT: Tag = 0;
const BODY: Tag = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub name: String,
    pub dialect: Dialect,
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
    #[error("it speaks wire version {dialect}, and this program speaks {}", Dialect::ours())]
    Version { name: String, dialect: Dialect },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Hello {
    /// That of this program.
    pub fn new(name: &str, body: Body) -> Self {
        Self { name: name.into(), dialect: Dialect::ours(), body }
    }

    /// The oldest version and the name come first in every version, so that a mismatch can be
    /// named. The rest is a list of sections.
    pub fn encode(&self) -> Vec<u8> {
        let Dialect { oldest, newest, features } = &self.dialect;
        let mut sections = Writer::new();
        sections.push(DIALECT, &(newest, features));
        sections.push(BODY, &self.body);
        [codec::encode(&(oldest, &self.name)), sections.finish()].concat()
    }

    /// Refuses the hello of a program that has no version in common with this one.
    pub fn decode(bytes: &[u8]) -> Result<Self, BadHello> {
        let ((oldest, name), rest) = codec::decode_prefix(bytes)?;
        if !(FIRST_WITH_RANGE..=Dialect::ours().newest).contains(&oldest) {
            return Err(BadHello::Version { name, dialect: Dialect::only(oldest) });
        }
        let mut spoken = None;
        let mut body = None;
        sections::read(rest, |tag, content| match tag {
            DIALECT => sections::fill(&mut spoken, codec::decode(content)?),
            BODY => sections::fill(&mut body, codec::decode(content)?),
            _ => Ok(()),
        })?;
        let (newest, features) = sections::require(spoken)?;
        let dialect = Dialect { oldest, newest, features };
        match dialect.shared_with(&Dialect::ours()) {
            Some(_) => Ok(Self { name, dialect, body: sections::require(body)? }),
            None => Err(BadHello::Version { name, dialect }),
        }
    }
}
