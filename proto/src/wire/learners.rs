//! Empty members that have granted, each in the life that did. A tally brings them to the leader,
//! and its next renewal names them.

use serde::{Deserialize, Serialize};

use super::claimant::Claimant;

/// One message holds this many. The rest wait for a later wave.
pub const MAX_LEARNERS: usize = 1024;

/// Every link of a new cluster carries all of them, so each is one number, as random as its boot ID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Learners(Vec<u64>);

impl Learners {
    pub fn of(life: Claimant) -> Self {
        Self(vec![token(life)])
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, life: Claimant) -> bool {
        self.0.contains(&token(life))
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        if other.count() > 0 {
            self.0.extend(&other.0);
            self.0.sort();
            self.0.dedup();
            self.0.truncate(MAX_LEARNERS);
        }
    }
}

fn token(life: Claimant) -> u64 {
    life.member.0 ^ life.boot.0
}
