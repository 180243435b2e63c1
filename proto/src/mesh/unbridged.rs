//! Whether the leader's renewals reach a node without a bridge.
//!
//! The leader marks each renewal. Every frame carries the newest mark that its sender has had by
//! fixed links alone, so the marks travel with the waves and cost no message in a whole mesh. A
//! bridge between two nodes that both get them is needless, and closing every such bridge at once
//! cannot cut anybody off.

use std::time::Duration;

use crate::types::{Mark, Time};

/// An old mark is forgotten after this many leases, in case terms have begun again.
const KEPT_LEASES: u32 = 4;

pub struct UnbridgedRenewals {
    pub(crate) lease: Duration,
    newest: Option<(Mark, Time)>,
}

impl UnbridgedRenewals {
    pub fn new(lease: Duration) -> Self {
        Self { lease, newest: None }
    }

    /// Notes a mark that has crossed no bridge, and says whether it is news.
    pub fn raise(&mut self, now: Time, mark: Mark) -> bool {
        let is_news =
            self.newest.is_none_or(|(old, at)| mark > old || now >= at + self.lease * KEPT_LEASES);
        if is_news {
            self.newest = Some((mark, now));
        }
        is_news
    }

    /// The newest mark, if it has come within the last two renewals or so.
    pub fn fresh(&self, now: Time) -> Option<Mark> {
        self.newest.filter(|&(_, at)| now < at + self.lease / 2).map(|(mark, _)| mark)
    }
}
