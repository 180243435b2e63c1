//! Which versions of the wire a program speaks, and which of its optional parts.

use std::collections::BTreeSet;
use std::fmt;

/// The first version whose hello gives a range. Earlier programs spoke one version only.
pub(super) const FIRST_WITH_RANGE: u32 = 3;

/// Two programs work together if their ranges overlap, and then speak the newest version of both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub oldest: u32,
    pub newest: u32,
    /// The names of additions that are of no use unless the receiver acts on them. One that it may
    /// skip needs no name, and no new version.
    pub features: BTreeSet<String>,
}

impl Dialect {
    pub fn ours() -> Self {
        Self::only(3)
    }

    pub(super) fn only(version: u32) -> Self {
        Self { oldest: version, newest: version, features: BTreeSet::new() }
    }

    /// What both speak, if anything.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        let shared = Self {
            oldest: self.oldest.max(other.oldest),
            newest: self.newest.min(other.newest),
            features: &self.features & &other.features,
        };
        (shared.oldest <= shared.newest).then_some(shared)
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.oldest == self.newest {
            write!(f, "{}", self.newest)
        } else {
            write!(f, "{} to {}", self.oldest, self.newest)
        }
    }
}
