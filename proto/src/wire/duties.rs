//! What waves say of the work that a leader starts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::claimant::Claimant;
use crate::config::MemberId;
use crate::types::{Booking, Term};

/// A renewal's part in that. A first claim has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Duties {
    /// How much longer than a lease it is to be promised, for its clean-up.
    pub stop_time: Duration,
    /// The last time of the schedule that any leader may have run.
    pub booked: Booking,
    /// Until the claimant has dealt with them.
    pub unfenced: Unfenced,
}

/// Earlier leaders that never confirmed their stop: the last three, the latest first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Unfenced([Option<MemberId>; 3]);

impl Unfenced {
    pub fn members(self) -> impl Iterator<Item = MemberId> {
        self.0.into_iter().flatten()
    }
}

impl FromIterator<MemberId> for Unfenced {
    fn from_iter<I: IntoIterator<Item = MemberId>>(members: I) -> Self {
        let mut members = members.into_iter();
        Self(std::array::from_fn(|_| members.next()))
    }
}

/// The last leadership whose renewal a node has heard. Of two, the greater is the later word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LastLeader {
    pub term: Term,
    /// Whether it has released or handed over, which it does only once its work has stopped.
    pub stopped: bool,
    pub claimant: Claimant,
    pub unfenced: Unfenced,
}
