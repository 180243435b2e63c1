//! The daemon's end of a watchdog.

use std::future::pending;
use std::io::{self, PipeWriter, Write};
use std::process::Command;

use hm_proto::duty::{Report, WatchdogOrder};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;

use super::children::Children;
use super::messages::{ToDaemon, ToWatchdog, Variables, to_line};
use super::tree;
use crate::daemon::logging;

/// Dropping it closes the watchdog's orders, which the watchdog takes for the daemon's death.
pub struct WatchdogHandle {
    pid: Pid,
    children: Children,
    /// What the daemon had adopted when the watchdog was last seen alive. The commands' own orphans
    /// stay below a live watchdog, so none of these is theirs.
    strangers: Vec<Pid>,
    orders: PipeWriter,
    reports: Lines<BufReader<pipe::Receiver>>,
}

impl WatchdogHandle {
    pub(super) fn spawn(mut watchdog: Command, children: &Children) -> io::Result<Self> {
        let (their_orders, orders) = io::pipe()?;
        let (reports, their_reports) = io::pipe()?;
        fcntl_setfl(&orders, OFlags::NONBLOCK)?;
        let reports = pipe::Receiver::from_owned_fd(reports.into())?;
        watchdog.stdin(their_orders).stdout(their_reports);
        Ok(Self {
            strangers: children.adopted(),
            pid: children.spawn_watchdog(&mut watchdog)?,
            children: children.clone(),
            orders,
            reports: BufReader::new(reports).lines(),
        })
    }

    /// It never waits. A watchdog that has stopped reading is killed, since it might otherwise act
    /// on an older order.
    pub fn order(&mut self, order: WatchdogOrder, variables: Variables) {
        // It is one write of less than a page, so it arrives whole or not at all.
        let line = to_line(&ToWatchdog { order, variables });
        if self
            .orders
            .write(line.as_bytes())
            .is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)
        {
            self.kill();
        }
    }

    /// Call it after a batch of orders. A watchdog that has been stopped by a signal would not act on them.
    pub fn keep_awake(&mut self) {
        let adopted = self.children.adopted();
        if self.children.is_alive(self.pid) {
            self.strangers = adopted;
            tree::signal_all(&[self.pid], Signal::CONT);
        }
    }

    /// The next report. It is cancel-safe.
    pub async fn report(&mut self) -> Report {
        loop {
            let line = self.reports.next_line().await.ok().flatten().unwrap_or_default();
            match serde_json::from_str(&line) {
                Ok(ToDaemon::Report(report)) => return report,
                Ok(ToDaemon::DroppedLines(count)) => logging::count_dropped_in_watchdog(count),
                Err(_) => return Report::Lost,
            }
        }
    }

    /// The same, for a watchdog that has been told to end, and runs no hook. Meanwhile the daemon
    /// kills the job too, in case the watchdog cannot.
    pub async fn report_while_killing_job(&mut self) -> Report {
        let pid = self.pid;
        let children = self.children.clone();
        let killing = async {
            tree::kill_until_gone(|| children.is_alive(pid).then(|| tree::children(pid))).await;
            pending().await
        };
        tokio::select! {
            biased;
            report = self.report() => report,
            never = killing => never,
        }
    }

    /// Sends SIGKILL to the watchdog and to every process below it.
    pub fn kill(&self) {
        if self.children.is_alive(self.pid) {
            tree::kill_all(vec![self.pid]);
        }
    }

    /// For a watchdog that has died, or been killed, without a last report.
    pub fn into_orphans(self) -> Orphans {
        Orphans { watchdog: self.pid, children: self.children, strangers: self.strangers }
    }
}

/// What was below a watchdog that has died. The daemon adopts it.
#[derive(Clone)]
pub struct Orphans {
    watchdog: Pid,
    children: Children,
    strangers: Vec<Pid>,
}

impl Orphans {
    /// Returns once the last of them has gone, which is never if one is stuck in the kernel.
    pub async fn kill(&self) {
        tree::kill_until_gone(|| {
            // They are the daemon's only once the watchdog has exited altogether.
            let is_exiting = self.children.is_alive(self.watchdog);
            let mut orphans = self.children.adopted();
            orphans.retain(|orphan| !self.strangers.contains(orphan));
            (is_exiting || !orphans.is_empty()).then_some(orphans)
        })
        .await;
    }
}
