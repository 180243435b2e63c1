//! The claimant's side: from follower to candidate to leader, and back.

use std::time::Duration;

use crate::broadcast::Votes;
use crate::config::MemberId;
use crate::storage::Revision;
use crate::timing::Timing;
use crate::types::{Booking, Term, Time};
use crate::wire::{LastLeader, Unfenced};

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
    /// It rests on promises that were all made after `sent`.
    pub(super) fn new(term: Term, now: Time, sent: Time, timing: &Timing) -> Self {
        let until = sent + timing.leadership;
        let kill_at = until.earlier_by(timing.kill_margin);
        let (leaving, stop_time, last_leader, booked, won) = Default::default();
        let (since, renewed) = (now, sent);
        Self { term, since, until, kill_at, renewed, leaving, stop_time, last_leader, booked, won }
    }

    pub(super) fn inherit(&mut self, last: Option<LastLeader>, booked: Booking) {
        (self.last_leader, self.booked) = (last, booked);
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Follower,
    /// A candidate claims only once its own disk has the term. So one whose disk is bad disturbs
    /// nobody, and no restart makes it use a term twice.
    Storing(Term, Revision),
    Candidate(Term),
    Leader(Leadership),
}

impl Role {
    pub fn term(self) -> Option<Term> {
        match self {
            Self::Follower => None,
            Self::Storing(term, _) | Self::Candidate(term) => Some(term),
            Self::Leader(leadership) => Some(leadership.term),
        }
    }

    /// Leader to follower, if its time is up. The term is over for good, however many grants are
    /// on their way.
    pub(super) fn expire(&mut self, now: Time) -> Option<Term> {
        let Self::Leader(Leadership { term, until, .. }) = *self else { return None };
        (now >= until).then(|| {
            *self = Self::Follower;
            term
        })
    }

    /// Candidate to leader, or a leader's renewal. Says whether the quorum was of any use.
    ///
    /// Every granter heard the wave after `sent`, and keeps its promise for a lease from then. So
    /// leadership is counted from `sent`, however long the tally took. A quorum has promised
    /// `stop_time` more.
    pub(super) fn win(
        &mut self,
        now: Time,
        votes: &Votes,
        stop_time: Duration,
        timing: &Timing,
    ) -> bool {
        let sent = votes.heard;
        let mut won = Leadership::new(self.term().unwrap_or_default(), now, sent, timing);
        match self {
            // With less time left than this, the job would be started only to be killed.
            Self::Candidate(_) if now + timing.renew < won.until => {
                won.inherit(votes.answers.last_leader, votes.answers.booked);
                *self = Self::Leader(won);
            }
            // What a longer lease has won is not taken back: the work has been told of it.
            Self::Leader(it) if sent > it.renewed => {
                let clear = (it.until + it.stop_time).max(won.until + stop_time);
                (it.until, it.kill_at) = (it.until.max(won.until), it.kill_at.max(won.kill_at));
                (it.renewed, it.stop_time) = (sent, clear - it.until);
            }
            _ => return false,
        }
        true
    }
}
