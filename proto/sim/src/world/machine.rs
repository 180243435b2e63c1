//! One simulated machine.

use std::sync::Arc;
use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::duty::{Duty, Grant};
use hm_proto::history::{Entry, Recorder};
use hm_proto::mesh::FixedPeer;
use hm_proto::node::{DiskState, StateMachine};
use hm_proto::topology::{Configuration, Roster};
use hm_proto::types::{Term, Time};

use super::host::Host;
use crate::clock::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Sound,
    /// Each write takes this long.
    Slow(Duration),
    /// Each write reports failure, and may or may not have landed.
    Failing,
}

/// A daemon's duty machine, with what its driver remembers.
pub(super) struct DutyDriver {
    pub duty: Duty,
    pub taken_term: Option<Term>,
    /// What the machine was last told.
    pub grant: Option<Grant>,
    pub other_leader: Option<Term>,
    /// Since when it has had a grant, and has not been running.
    pub idle_since: Option<Time>,
}

pub(super) struct Machine {
    /// The number of the node that it runs, and that node's identity.
    pub role: usize,
    pub member: MemberId,
    /// `None` while the daemon is not running.
    pub node: Option<StateMachine>,
    pub frozen: bool,
    /// Without power, not even a refusal comes from it.
    pub powered: bool,
    pub clock: Clock,
    pub stored: Option<DiskState>,
    /// The last topology file that has listed it. A spare has none.
    pub file: Option<Arc<Configuration>>,
    /// As its daemon last knew them.
    pub fixed: Vec<FixedPeer>,
    pub disk: Disk,
    /// The write under way, with the time that it ends.
    pub writing: Option<(Time, DiskState)>,
    /// `None` too while the daemon waits for what its last life has left to go.
    pub driver: Option<DutyDriver>,
    pub host: Host,
    /// That of its last daemon, and what all of them have stored.
    pub recorder: Recorder,
    pub history: Vec<Entry>,
    pub timer: Time,
    pub duty_timer: Time,
    /// Until when it dials its silent links often, and since when it has had too many peers.
    pub hurries_until: Time,
    pub crowded_since: Option<Time>,
    /// When a tally with its grant last set out on a path that a fault has delayed.
    pub grant_delayed: Option<Time>,
    /// When a fault of this machine last began or ended.
    pub disturbed: Option<Time>,
}

impl Machine {
    pub fn new(role: usize, member: MemberId, clock: Clock) -> Self {
        Self {
            role,
            member,
            node: None,
            frozen: false,
            powered: true,
            clock,
            stored: None,
            file: None,
            fixed: Vec::new(),
            disk: Disk::Sound,
            writing: None,
            driver: None,
            host: Host::default(),
            recorder: Recorder::new(member, []),
            history: Vec::new(),
            duty_timer: Time::NEVER,
            timer: Time::NEVER,
            hurries_until: Time::default(),
            crowded_since: None,
            grant_delayed: None,
            disturbed: None,
        }
    }

    /// The topology file of a machine whose daemon has started.
    pub fn filed(&self) -> &Roster {
        &self.file.as_ref().expect("a daemon starts only with a file").new
    }

    pub fn is_running(&self) -> bool {
        self.node.is_some() && !self.frozen
    }
}
