//! A watchdog's deadline, and the count of the process groups that must have ended by it.

use std::collections::BTreeSet;
use std::time::Duration;

use hm_proto::types::Time;
use rustix::process::{Pid, getpgid, getpid};

use super::tree;
use super::tripwire::Tripwires;
use crate::clock;

/// The command's process groups are listed this often, or less often if that would take more than
/// a hundredth of a processor.
const CENSUS_PAUSE: Duration = Duration::from_millis(100);
/// One call kills a group, but each group woken to die competes with the watchdog for a processor.
/// So killing begins this much earlier for each.
const TIME_PER_GROUP: Duration = Duration::from_micros(500);

/// Keeps the tripwires up to date, and works out when the killing must begin.
pub struct Guard {
    pub tripwires: Tripwires,
    groups: u32,
    pub deadline: Time,
    next_census: Time,
    /// Half-way to the deadline a renewal is overdue. The groups are counted one last time then.
    last_census: Time,
}

impl Guard {
    /// It has no deadline yet.
    pub fn new() -> Self {
        Self {
            tripwires: Tripwires::default(),
            groups: 1,
            deadline: Time::NEVER,
            next_census: Time::NEVER,
            last_census: Time::NEVER,
        }
    }

    /// A command has started, in a group of its own.
    pub fn cover(&mut self, first: Pid) {
        self.tripwires.cover(&[first.as_raw_pid()].into());
        self.next_census = clock::now() + CENSUS_PAUSE / 10;
    }

    pub fn extend(&mut self, deadline: Time) {
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            let now = clock::now();
            self.last_census = now + (deadline - now) / 2;
        }
    }

    pub fn next_wake(&self) -> Time {
        match self.last_census {
            Time::NEVER => self.deadline.earlier_by(TIME_PER_GROUP * self.groups),
            last => self.next_census.min(last),
        }
    }

    /// Does what is due at [`Guard::next_wake`], and says whether that is to kill.
    pub fn handle_wake(&mut self) -> bool {
        let began = clock::now();
        if self.last_census == Time::NEVER || began >= self.deadline {
            return true;
        }
        let groups = groups_below(tree::children(getpid()));
        self.tripwires.cover(&groups);
        self.groups = groups.len() as u32;
        let pause = CENSUS_PAUSE.max((clock::now() - began) * 100);
        self.next_census = if groups.is_empty() { Time::NEVER } else { began + pause };
        if began >= self.last_census {
            self.last_census = Time::NEVER;
        }
        false
    }
}

/// The groups of `roots`, and of all below them.
pub fn groups_below(roots: Vec<Pid>) -> BTreeSet<i32> {
    let processes = tree::with_descendants(roots).into_iter();
    processes.filter_map(|pid| Some(getpgid(Some(pid)).ok()?.as_raw_pid())).collect()
}
