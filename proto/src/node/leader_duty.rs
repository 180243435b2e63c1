//! The leader's own duties: their grant is the leadership, and their progress goes to policy.

use crate::config::MemberId;
use crate::duty::{Grant, Progress};
use crate::lease::Leadership;
use crate::policy::Order;
use crate::timing::Timing;
use crate::types::Time;

/// `addresses_free_at` is when a leader that has exited with no handover has lost its addresses.
pub(super) fn grant(
    leadership: &Leadership,
    me: MemberId,
    timing: &Timing,
    addresses_free_at: Time,
) -> Grant {
    let has_unfenced = leadership.unfenced(me).members().next().is_some();
    Grant {
        term: leadership.term,
        deadline: leadership.kill_at,
        stop_time: leadership.stop_time,
        lease: timing.lease,
        is_ending: leadership.leaving,
        won: leadership.won,
        addresses_free_at: if has_unfenced { addresses_free_at } else { Time::default() },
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
