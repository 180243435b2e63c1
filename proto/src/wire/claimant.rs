//! Who asks for the lease, and its word that it has finished.

use serde::{Deserialize, Serialize};

use crate::config::MemberId;
use crate::types::{BootId, Term};

/// A member *in one of its lives*. A restarted node is a stranger to the promises made to it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Claimant {
    pub member: MemberId,
    pub boot: BootId,
}

/// The claimant will never again lead with this term or a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub claimant: Claimant,
    pub term: Term,
}

impl Release {
    pub(crate) fn covers(&self, claimant: Claimant, term: Term) -> bool {
        self.claimant == claimant && term <= self.term
    }
}
