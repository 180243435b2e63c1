//! The job and its watchdog, which go on while their daemon is frozen or dead.

use std::time::Duration;

use hm_proto::policy::Order;
use hm_proto::types::{Term, Time};

/// All its times are true times.
pub(super) struct Job {
    pub machine: usize,
    pub term: Term,
    /// When the watchdog kills it, unless the daemon says otherwise first.
    deadline: Time,
    /// How long it takes to die then.
    dying: Duration,
    /// When it exits by itself.
    exit: Time,
    /// False once its daemon has gone.
    pub has_daemon: bool,
    /// The end that was last asked for.
    known_end: Time,
}

impl Job {
    pub fn new(machine: usize, term: Term, deadline: Time, dying: Duration) -> Self {
        Self {
            machine,
            term,
            deadline,
            dying,
            exit: Time::NEVER,
            has_daemon: true,
            known_end: Time::NEVER,
        }
    }

    /// A renewal that comes after the killing has begun saves nothing.
    pub fn set_deadline(&mut self, now: Time, deadline: Time) {
        if now < self.deadline {
            self.deadline = deadline.max(now);
        }
    }

    pub fn exit_by(&mut self, at: Time) {
        self.exit = self.exit.min(at);
    }

    /// When its last process has gone.
    pub fn end(&self) -> Time {
        self.exit.min(self.deadline + self.dying)
    }

    /// The same, if it has changed since the last call.
    pub fn new_end(&mut self) -> Option<Time> {
        let end = self.end();
        (std::mem::replace(&mut self.known_end, end) != end).then_some(end)
    }

    /// Its daemon has exited, so the watchdog kills it at once.
    pub fn orphan(&mut self, now: Time) {
        self.set_deadline(now, now);
        self.has_daemon = false;
    }

    /// What its daemon makes of its end.
    pub fn report(&self) -> Option<Order> {
        let order =
            if self.deadline <= self.exit { Order::LeaseExpiring } else { Order::WorkStopped };
        self.has_daemon.then(|| order(self.term))
    }
}
