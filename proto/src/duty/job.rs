//! How far the job has come, while its duty is running or stopping.

use std::time::Duration;

use super::io::{Due, JobEnd};
use crate::types::{Booking, Time};

/// A program that goes into the background has done so by then.
const FORKING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// There is none, it has ended, or its schedule has nothing due.
    Idle,
    /// A majority has yet to store this time.
    Booking(Due),
    /// The watchdog has been told to start it, and has yet to say that it has.
    Launching {
        time: Option<Booking>,
        gives_up_at: Time,
    },
    Alive {
        time: Option<Booking>,
        since: Time,
    },
}

impl Job {
    /// Whether it may have a process.
    pub fn is_launched(self) -> bool {
        matches!(self, Self::Launching { .. } | Self::Alive { .. })
    }

    pub fn is_scheduled_run(self) -> bool {
        matches!(self, Self::Launching { time: Some(_), .. } | Self::Alive { time: Some(_), .. })
    }

    /// What it means that the job has exited by itself, with this result, though nobody asked it to.
    pub fn judge_exit(self, now: Time, result: &Result<(), String>) -> JobEnd {
        match (self, result) {
            (Self::Alive { time: Some(_), .. }, Ok(())) => JobEnd::Expected,
            (Self::Alive { since, .. }, Ok(())) if now < since + FORKING_TIME => {
                JobEnd::LeftForeground
            }
            _ => JobEnd::Failed,
        }
    }
}
