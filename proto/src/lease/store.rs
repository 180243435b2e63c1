//! What a node keeps on disk, and which of its changes have got there.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Claimant;
use crate::types::{Term, Time};

/// Whom the node last promised, and for how long each promise ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Promisee {
    pub claimant: Claimant,
    pub lease: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stored {
    /// The highest term seen, and who claimed it.
    pub term: Term,
    pub owner: Option<Claimant>,
    /// Apart from the term's owner, because a nominee's term is stored while an older promise runs.
    pub promisee: Option<Promisee>,
    pub drained: bool,
    /// This node's recent tries at office that ended early and not in order.
    pub short_spells: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DiskFault {
    Failed,
    /// A write has taken longer than a lease.
    Slow,
}

/// Counts changes to what should be on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(u64);

/// At most one write is under way, and it always carries every change made before it began.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    wanted: Stored,
    revision: Revision,
    durable: Revision,
    /// The write under way, and when it will count as slow.
    writing: Option<(Revision, Time)>,
    fault: Option<DiskFault>,
    /// When to try again after a failure.
    retry_at: Option<Time>,
    lease: Duration,
}

impl Store {
    /// What was read at the start may have been in a cache only, so it is the first thing written.
    pub(super) const AT_START: Revision = Revision(1);

    pub(super) fn new(stored: Stored, lease: Duration) -> Self {
        Self {
            wanted: stored,
            revision: Self::AT_START,
            durable: Revision(0),
            writing: None,
            fault: None,
            retry_at: None,
            lease,
        }
    }

    /// The state with every change applied, on disk yet or not.
    pub fn wanted(&self) -> &Stored {
        &self.wanted
    }

    pub fn fault(&self) -> Option<DiskFault> {
        self.fault
    }

    /// Whether every change is on disk.
    pub fn is_saved(&self) -> bool {
        self.has(self.revision)
    }

    pub(super) fn has(&self, revision: Revision) -> bool {
        self.durable >= revision
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Stored)) -> Revision {
        let before = self.wanted;
        change(&mut self.wanted);
        self.revision.0 += u64::from(self.wanted != before);
        self.revision
    }

    /// The write to start now, if any. A faulty disk is written to until it behaves.
    pub fn next_write(&mut self, now: Time) -> Option<Stored> {
        if let Some((_, slow_at)) = self.writing {
            if now >= slow_at {
                self.fault.get_or_insert(DiskFault::Slow);
            }
            return None;
        }
        if (self.is_saved() && self.fault.is_none()) || Some(now) < self.retry_at {
            return None;
        }
        self.retry_at = None;
        self.writing = Some((self.revision, now + self.lease));
        Some(self.wanted)
    }

    pub fn finish_write(&mut self, now: Time, succeeded: bool) {
        let (revision, slow_at) = self.writing.take().expect("a write was under way");
        if succeeded {
            self.durable = revision;
            self.fault = (now >= slow_at).then_some(DiskFault::Slow);
        } else {
            self.fault = Some(DiskFault::Failed);
            self.retry_at = Some(now + self.lease);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        let turns_slow = self.writing.filter(|_| self.fault.is_none()).map(|(_, at)| at);
        turns_slow.or(self.retry_at).unwrap_or(Time::NEVER)
    }
}
