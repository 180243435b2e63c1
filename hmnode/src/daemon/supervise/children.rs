//! The daemon's child processes: its watchdogs, and whatever it has adopted. As PID 1, or started
//! with `exec` from a shell that had children, it adopts orphans that are none of its own.

use std::collections::BTreeSet;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::process::{self as os, Pid, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::tree;

#[derive(Clone, Default)]
pub struct Children {
    /// Those not yet reaped, so none of these pids can have gone to another process.
    watchdogs: Arc<Mutex<BTreeSet<i32>>>,
}

impl Children {
    /// Reaps every child from now on.
    pub fn start_reaping() -> io::Result<Self> {
        let (children, mut exits) = (Self::default(), signal(SignalKind::child())?);
        let reaper = children.clone();
        tokio::spawn(async move {
            loop {
                reaper.reap();
                exits.recv().await;
            }
        });
        Ok(children)
    }

    pub(super) fn spawn_watchdog(&self, command: &mut Command) -> io::Result<Pid> {
        let pid = Pid::from_child(&command.spawn()?);
        self.watchdogs().insert(pid.as_raw_pid());
        Ok(pid)
    }

    pub(super) fn is_alive(&self, watchdog: Pid) -> bool {
        self.reap();
        self.watchdogs().contains(&watchdog.as_raw_pid())
    }

    pub(super) async fn watchdogs_gone(&self) {
        let mut exits = signal(SignalKind::child()).expect("SIGCHLD can be handled");
        self.reap();
        while !self.watchdogs().is_empty() {
            exits.recv().await;
            self.reap();
        }
    }

    /// Every child that is not a watchdog.
    pub(super) fn adopted(&self) -> Vec<Pid> {
        self.reap();
        let mut children = tree::children(os::getpid());
        children.retain(|child| !self.watchdogs().contains(&child.as_raw_pid()));
        children
    }

    fn reap(&self) {
        while let Ok(Some((pid, _))) = os::wait(WaitOptions::NOHANG) {
            self.watchdogs().remove(&pid.as_raw_pid());
        }
    }

    fn watchdogs(&self) -> MutexGuard<'_, BTreeSet<i32>> {
        self.watchdogs.lock().expect("nothing panics under this lock")
    }
}
