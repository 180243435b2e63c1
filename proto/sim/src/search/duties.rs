//! What the search knows of the leaders' duties, and the two promises that it checks for them.
//!
//! Both are checked as soon as a node leads, which is stricter than waiting for its duties to start,
//! and needs a shorter schedule.

use std::time::Duration;

use hm_proto::types::{Booking, Term, Time};

use crate::harness::Harness;
use crate::invariants::Violation;

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Duties {
    /// Every node's. With none, nothing outlives a leadership.
    pub stop_time: Duration,
    pub running: Option<Work>,
    /// The latest scheduled time that a leader has been allowed to run.
    pub last_run: Booking,
}

/// Duties that start as early as the lease allows, and take their whole stop time to stop.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Work {
    pub node: usize,
    pub term: Term,
    /// In true time.
    until: Time,
}

impl Duties {
    /// The work has stopped early, if it is the one that is described.
    pub fn stop_if(&mut self, is_it: impl FnOnce(&Work) -> bool) {
        self.running.take_if(|work| is_it(work));
    }

    /// Call it after every move.
    pub fn observe(&mut self, harness: &Harness) -> Result<(), Violation> {
        self.stop_if(|work| work.until <= harness.now);
        for node in 0..harness.nodes.len() {
            let Some(leadership) = harness.leadership(node) else { continue };
            if let Some(earlier) = self.running.filter(|work| work.term != leadership.term) {
                return Err(Violation::TwoJobs { first: earlier.node, second: node });
            }
            if leadership.booked < self.last_run {
                return Err(Violation::Misbehaved(node, "could book a time that has already run"));
            }
            self.last_run = self.last_run.max(leadership.won);
            if !self.stop_time.is_zero() && leadership.stop_time >= self.stop_time {
                let until = harness.true_time(node, leadership.until) + self.stop_time;
                self.running = Some(Work { node, term: leadership.term, until });
            }
        }
        Ok(())
    }
}
