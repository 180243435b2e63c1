//! Starting watchdogs.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hm_proto::duty::{Report, WatchdogOrder};
use hm_proto::types::{Term, Time};

use super::children::Children;
use super::config::{self, DutyConfig, Hook, RunAs, Task, WATCHDOG_NAME, WatchdogConfig};
use super::handle::WatchdogHandle;
use super::handover::{self, HandoverAccess};
use super::launch::could_not_run;
use super::leftovers::{self, Mark};
use super::messages::Variables;
use crate::daemon::logging;

/// What a service manager has told the node about itself, and what is not meant for this command.
const WITHHELD_VARIABLES: [&str; 9] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "HM_TERM",
    handover::VARIABLE,
    hm_client::files::PARSED_VARIABLE,
];

pub struct Supervisor {
    node: String,
    pub state_dir: PathBuf,
    children: Children,
    run_as: RunAs,
    pub duty: DutyConfig,
    mark: Mark,
}

impl Supervisor {
    /// Returns once nothing is left of an earlier job. The caller holds the lock of `state_dir`.
    pub async fn new(
        node: String,
        state_dir: &Path,
        children: Children,
        run_as: RunAs,
        duty: DutyConfig,
    ) -> io::Result<Self> {
        let mark = Mark::of(state_dir)?;
        if leftovers::may_have_leftovers(state_dir) {
            mark.kill_leftovers(duty.hook_timeout).await;
        }
        Ok(Self { node, state_dir: state_dir.into(), children, run_as, duty, mark })
    }

    /// Starts a watchdog for the next term, which waits for orders. If the daemon dies, this
    /// watchdog hands over. So no earlier duty may be running, and there must be no other like it.
    pub fn start_duty_watchdog(
        &self,
        job: &[OsString],
        handover: &HandoverAccess,
        is_realtime: bool,
    ) -> io::Result<WatchdogHandle> {
        let mut watchdog = self.watchdog(Task::Duty(self.duty.clone()), is_realtime)?;
        watchdog.args(job);
        handover.lend(watchdog, |watchdog| WatchdogHandle::spawn(watchdog, &self.children))
    }

    /// Removes the addresses and runs the release hook, for a watchdog that has not. Dropping the
    /// future kills the hook.
    pub async fn release(&self, term: Term) -> Result<(), String> {
        let mut watchdog = self.start(Task::Duty(self.duty.clone()), Variables::new())?;
        watchdog.order(WatchdogOrder::Begin { term, deadline: Time::NEVER }, Variables::new());
        watchdog.order(WatchdogOrder::End, Variables::new());
        result_of(watchdog).await
    }

    /// Runs the follow hook. Dropping the future kills the hook.
    pub async fn follow(&self, line: &str, variables: Variables) -> Result<(), String> {
        let hook = Hook { line: line.into(), timeout: self.duty.hook_timeout };
        result_of(self.start(Task::Follow(hook), variables)?).await
    }

    pub(super) fn start_check(
        &self,
        line: &str,
        timeout: Duration,
    ) -> Result<WatchdogHandle, String> {
        self.start(Task::Check(Hook { line: line.into(), timeout }), Variables::new())
    }

    /// Gives the watchdogs that have reported a moment to write the last of their log.
    pub async fn wait_for_watchdogs(&self) {
        _ = tokio::time::timeout(logging::STALL_LIMIT, self.children.watchdogs_gone()).await;
    }

    fn start(&self, task: Task, variables: Variables) -> Result<WatchdogHandle, String> {
        let is_realtime = false;
        let mut watchdog = self.watchdog(task, is_realtime).map_err(could_not_run)?;
        watchdog.envs(variables);
        WatchdogHandle::spawn(watchdog, &self.children).map_err(could_not_run)
    }

    fn watchdog(&self, task: Task, is_realtime: bool) -> io::Result<Command> {
        // This path still works after an upgrade has replaced the program's file.
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0(WATCHDOG_NAME).env("HM_NODE", &self.node);
        for name in WITHHELD_VARIABLES {
            watchdog.env_remove(name);
        }
        if !matches!(task, Task::Check(_)) {
            watchdog.env(leftovers::VARIABLE, &self.mark.value);
        }
        let (log, log_file) = logging::for_watchdog()?;
        let config = WatchdogConfig { task, run_as: self.run_as.clone(), log, is_realtime };
        watchdog.env(config::VARIABLE, serde_json::to_string(&config)?).stderr(log_file);
        // In a group of its own it is not frozen by a Ctrl-Z, or killed with the daemon's group.
        watchdog.process_group(0);
        Ok(watchdog)
    }
}

/// Waits for a watchdog that has one thing to do. If the wait is given up, the watchdog is killed.
async fn result_of(watchdog: WatchdogHandle) -> Result<(), String> {
    struct KillOnDrop(Option<WatchdogHandle>);
    impl Drop for KillOnDrop {
        fn drop(&mut self) {
            self.0.iter().for_each(WatchdogHandle::kill);
        }
    }
    let mut guard = KillOnDrop(Some(watchdog));
    let watchdog = guard.0.as_mut().expect("it was just set");
    let mut report = watchdog.report().await;
    while let Report::Survivor(_) = report {
        report = watchdog.report().await;
    }
    guard.0 = None;
    match report {
        Report::Done(result) | Report::Ended { released: result, .. } => result,
        _ => Err("killed, because its watchdog died".into()),
    }
}
