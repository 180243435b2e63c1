//! The follow hook, which a waiting node runs once for each term of another holder.

use std::time::Duration;

use super::io::Action;
use super::retry::Retry;
use crate::types::{Term, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The hook is to run at this time.
    Due(Time),
    Running {
        gives_up_at: Time,
    },
    Done,
}

/// The hook's runs for one term.
#[derive(Clone, Copy, Debug)]
pub(super) struct Follow {
    pub term: Term,
    state: State,
    retry: Retry,
}

impl Follow {
    pub fn new(now: Time, term: Term) -> Self {
        Self { term, state: State::Due(now), retry: Retry::new() }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether the hook's watchdog, which times it out, has itself stopped answering.
    pub fn is_overdue(&self, now: Time) -> bool {
        matches!(self.state, State::Running { gives_up_at } if now >= gives_up_at)
    }

    pub fn start_if_due(&mut self, now: Time, limit: Duration) -> Option<Action> {
        if !matches!(self.state, State::Due(at) if now >= at) {
            return None;
        }
        self.state = State::Running { gives_up_at: now + limit };
        Some(Action::Follow(self.term))
    }

    pub fn note_success(&mut self) {
        self.state = State::Done;
    }

    pub fn note_failure(&mut self, now: Time) {
        self.state = State::Due(self.retry.after_failure(now));
    }

    pub fn timeout(&self) -> Time {
        match self.state {
            State::Due(at) => at,
            State::Running { gives_up_at } => gives_up_at,
            State::Done => Time::NEVER,
        }
    }
}
