//! The leader's own duties: their grant is the leadership, and their progress goes to policy.

use crate::config::MemberId;
use crate::duty::{Grant, Progress};
use crate::lease::Leadership;
use crate::policy::Order;
use crate::timing::Timing;
use crate::types::Time;

/// `exited_at` is when a leader was last heard to have exited with no handover.
pub(super) fn grant(
    leadership: &Leadership,
    me: MemberId,
    timing: &Timing,
    exited_at: Option<Time>,
) -> Grant {
    let has_unfenced = leadership.unfenced(me).members().next().is_some();
    Grant {
        term: leadership.term,
        deadline: leadership.kill_at,
        stop_time: leadership.stop_time,
        lease: timing.longest_lease,
        is_ending: leadership.leaving,
        won: leadership.won,
        holder_exited_at: exited_at.filter(|_| has_unfenced),
    }
}

impl From<Progress> for Order {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Acquired(term) => Self::WorkBegun(term),
            Progress::Book(term, time) => Self::Book(term, time),
            Progress::Stopped(term) => Self::WorkStopped(term),
            Progress::Expired(term) => Self::LeaseExpiring(term),
            Progress::Unconfirmed(_) => Self::StopUnconfirmed,
            Progress::Recovered => Self::Leftovers(false),
        }
    }
}
