//! One term as leader, and how long it lasts.

use std::time::Duration;

use crate::config::MemberId;
use crate::timing::Timing;
use crate::types::{Booking, Term, Time};
use crate::wire::{LastLeader, Release, Unfenced};

/// One term as leader. It is over at `until`, whatever else happens or fails to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leadership {
    pub term: Term,
    pub since: Time,
    pub until: Time,
    /// When its work must be stopped by force, so as to have ended by `until`.
    pub kill_at: Time,
    /// When the newest wave that has won was sent.
    renewed: Time,
    /// The leader is handing over: its work should stop, though the lease is still renewed.
    pub leaving: bool,
    /// For how long after `until` no other node can lead. Work that takes time to stop must not
    /// start until this is long enough.
    pub stop_time: Duration,
    last_leader: Option<LastLeader>,
    /// The last time of the schedule that any leader may have run.
    pub booked: Booking,
    /// The last that this one has booked and a quorum has stored. It may run that, and nobody else.
    pub won: Booking,
}

impl Leadership {
    /// It rests on promises that were all made after `sent`, and that each last for a lease. So it is
    /// counted from `sent`, however long the tally took.
    pub(super) fn new(term: Term, now: Time, sent: Time, timing: &Timing) -> Self {
        let until = sent + timing.leadership;
        Self {
            term,
            since: now,
            until,
            kill_at: until.earlier_by(timing.kill_margin),
            renewed: sent,
            leaving: false,
            stop_time: Duration::ZERO,
            last_leader: None,
            booked: Booking::default(),
            won: Booking::default(),
        }
    }

    pub(super) fn inherit(&mut self, last: Option<LastLeader>, booked: Booking) {
        self.last_leader = last;
        self.booked = booked;
    }

    /// The leader before may confirm its stop after this one has been elected.
    pub(super) fn note_release(&mut self, release: Release) {
        if let Some(last) = &mut self.last_leader {
            last.stopped |= release.covers(last.claimant, last.term);
        }
    }

    /// A quorum has granted the wave that was `sent` then, with `stop_time` on top of the lease. Says
    /// whether that is news.
    pub(super) fn renew(&mut self, sent: Time, stop_time: Duration, timing: &Timing) -> bool {
        if sent <= self.renewed {
            return false;
        }
        let won = Self::new(self.term, self.since, sent, timing);
        // What a longer lease has won is not taken back, because the work has been told of it.
        let promised_until = (self.until + self.stop_time).max(won.until + stop_time);
        self.until = self.until.max(won.until);
        self.kill_at = self.kill_at.max(won.kill_at);
        self.stop_time = promised_until - self.until;
        self.renewed = sent;
        true
    }

    pub fn previous(&self) -> Option<MemberId> {
        self.last_leader.map(|last| last.claimant.member)
    }

    /// Those whose work may still be running. A leader that ended before it had fenced them leaves
    /// that to the next. This node is none of them: it cleans up before it stands.
    pub fn unfenced(&self, me: MemberId) -> Unfenced {
        let Some(last) = self.last_leader else { return Unfenced::default() };
        let latest = (!last.stopped).then_some(last.claimant.member);
        latest.into_iter().chain(last.unfenced.members()).filter(|&it| it != me).collect()
    }
}
