//! A leader's side of its work: the stop time that it asks for, and the clean-up that it owes.

use std::time::Duration;

use super::role::Leadership;
use crate::config::MemberId;
use crate::types::{Booking, Term};
use crate::wire::Duties;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Work {
    /// The term whose work may outlast it, until its stop is confirmed. So long, this node neither
    /// claims nor releases: either could end the promises that keep a successor waiting.
    pub unconfirmed: Option<Term>,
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
        self.unconfirmed = (!self.asked.is_zero()).then_some(leadership.term);
        let is_owed = !self.has_begun && !self.asked.is_zero();
        let unfenced = if is_owed { leadership.unfenced(me) } else { Default::default() };
        Duties { stop_time: self.asked, booked: leadership.booked, unfenced }
    }
}
