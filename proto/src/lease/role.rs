//! The claimant's side: from follower to candidate to leader, and back.

use crate::storage::Revision;
use crate::timing::Timing;
use crate::types::{Term, Time};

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
}

impl Leadership {
    /// It rests on promises that were all made after `sent`.
    pub(super) fn new(term: Term, now: Time, sent: Time, timing: &Timing) -> Self {
        let until = sent + timing.leadership;
        let kill_at = until.earlier_by(timing.kill_margin);
        Self { term, since: now, until, kill_at, renewed: sent, leaving: false }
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
    /// leadership is counted from `sent`, however long the tally took.
    pub(super) fn win(&mut self, now: Time, sent: Time, timing: &Timing) -> bool {
        let won = Leadership::new(self.term().unwrap_or_default(), now, sent, timing);
        match self {
            // With less time left than this, the job would be started only to be killed.
            Self::Candidate(_) if now + timing.renew < won.until => *self = Self::Leader(won),
            // What a longer lease has won is not taken back: the work has been told of it.
            Self::Leader(it) if sent > it.renewed => {
                (it.until, it.kill_at) = (it.until.max(won.until), it.kill_at.max(won.kill_at));
                it.renewed = sent;
            }
            _ => return false,
        }
        true
    }
}
