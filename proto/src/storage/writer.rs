//! When to write, and whether the disk is fit for a leader.

use std::time::Duration;

use crate::types::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    Failed,
    /// A write has taken longer than a lease.
    Slow,
}

/// At most one write is under way. Its `Receipt` says what it carries.
pub struct Writer<Receipt> {
    /// The write under way, and when it will count as slow.
    writing: Option<(Receipt, Time)>,
    fault: Option<DiskFault>,
    /// When to try again after a failure.
    retry_at: Option<Time>,
    pub(crate) lease: Duration,
}

impl<Receipt> Writer<Receipt> {
    pub fn new(lease: Duration) -> Self {
        Self { writing: None, fault: None, retry_at: None, lease }
    }

    pub fn fault(&self) -> Option<DiskFault> {
        self.fault
    }

    /// Says whether a write starts now. A faulty disk is written to until it behaves.
    pub fn start(&mut self, now: Time, is_saved: bool, receipt: Receipt) -> bool {
        if let Some((_, slow_at)) = self.writing {
            if now >= slow_at {
                self.fault.get_or_insert(DiskFault::Slow);
            }
            return false;
        }
        if (is_saved && self.fault.is_none()) || Some(now) < self.retry_at {
            return false;
        }
        (self.writing, self.retry_at) = (Some((receipt, now + self.lease)), None);
        true
    }

    /// Returns the write's receipt if it is on disk.
    pub fn finish(&mut self, now: Time, succeeded: bool) -> Option<Receipt> {
        let (receipt, slow_at) = self.writing.take().expect("a write was under way");
        if succeeded {
            self.fault = (now >= slow_at).then_some(DiskFault::Slow);
        } else {
            (self.fault, self.retry_at) = (Some(DiskFault::Failed), Some(now + self.lease));
        }
        succeeded.then_some(receipt)
    }

    pub fn deadline(&self) -> Time {
        let turns_slow = self.writing.as_ref().filter(|_| self.fault.is_none()).map(|&(_, at)| at);
        turns_slow.or(self.retry_at).unwrap_or(Time::NEVER)
    }
}
