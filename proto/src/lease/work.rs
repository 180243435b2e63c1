//! A leader's side of its work: the stop time that it asks for, and its bookings.

use std::time::Duration;

use super::leadership::Leadership;
use crate::config::MemberId;
use crate::types::Booking;
use crate::wire::Duties;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Work {
    /// The longest stop time of this term, since work may be counting on it.
    asked: Duration,
    /// Whether the work has begun, and so has dealt with the last leader's.
    pub has_begun: bool,
    /// What this leader has booked, and has yet to win.
    pub booking: Option<Booking>,
}

impl Work {
    /// What a renewal says, if the node now needs `stop_time`.
    pub(super) fn announce(
        &mut self,
        leadership: &Leadership,
        me: MemberId,
        stop_time: Duration,
    ) -> Duties {
        self.asked = self.asked.max(stop_time);
        let is_owed = !self.has_begun && !self.asked.is_zero();
        let unfenced = if is_owed { leadership.unfenced(me) } else { Default::default() };
        Duties { stop_time: self.asked, booked: leadership.booked, unfenced }
    }
}
