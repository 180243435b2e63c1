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
    /// The leader is handing over: its work should stop, though the lease is still renewed.
    pub leaving: bool,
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
        let until = sent + timing.leadership;
        match self {
            // With less time left than this, the job would be started only to be killed.
            Self::Candidate(term) if now + timing.renew < until => {
                *self = Self::Leader(Leadership { term: *term, since: now, until, leaving: false });
            }
            Self::Leader(leadership) if until > leadership.until => leadership.until = until,
            _ => return false,
        }
        true
    }
}
