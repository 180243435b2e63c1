//! When a hook that has failed is run again.

use std::time::Duration;

use crate::types::Time;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Each pause is twice as long as the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Retry {
    pause: Duration,
}

impl Retry {
    pub fn new() -> Self {
        Self { pause: FIRST_PAUSE }
    }

    /// Counts a failure, and gives the time of the next try.
    pub fn after_failure(&mut self, now: Time) -> Time {
        let next_try = now + self.pause;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        next_try
    }
}
