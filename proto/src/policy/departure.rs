//! When a node that has been told to stop may exit.
//!
//! A whole cluster may be stopping. If its followers left at once, the leader's lease would end
//! before its work had had its time to stop. So they stay while it says that it is leaving.
//!
//! A successor stays until the leader has unsealed its handover, which its next life could not take.

use std::time::Duration;

use super::tracker::KnownLeader;
use crate::config::MemberId;
use crate::timing::Timing;
use crate::types::Time;

/// With a lease so long that this misses a renewal, the rest of that lease is time enough.
const MAX_LISTEN: Duration = Duration::from_secs(3);

pub(super) struct Departure {
    /// Until then it listens for the news that its leader is stopping too.
    listens_until: Option<Time>,
    /// Until then it waits to be the successor no longer.
    resigns_until: Option<Time>,
}

impl Departure {
    /// `listens` is whether a leader of this cluster may have work to stop.
    pub(super) fn new(now: Time, listens: bool, timing: &Timing) -> Self {
        Self {
            listens_until: listens.then(|| now + timing.quiet.min(MAX_LISTEN)),
            resigns_until: Some(now + timing.lease.min(MAX_LISTEN)),
        }
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.listens_until.take_if(|until| now >= *until);
        self.resigns_until.take_if(|until| now >= *until);
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.listens_until.or(self.resigns_until)
    }

    pub(super) fn is_free(&self, me: MemberId, leader: Option<KnownLeader>) -> bool {
        leader.is_none_or(|leader| {
            let is_named = self.resigns_until.is_some() && leader.successor == Some(me);
            self.listens_until.is_none() && !leader.leaving && !is_named
        })
    }
}
