//! The daemon's end of a watchdog.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hm_proto::types::Time;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, Lines};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tracing::info;

use super::children::Children;
use super::leftovers::{self, Mark};
use super::orders::{self, Brief, Order, Outcome, Report, Variables};
use super::testament::{self, Testament};
use super::{tree, watchdog};
use crate::daemon::logging::JOB_OUTPUT;

/// A longer line of output is logged in pieces.
const MAX_LINE_BYTES: u64 = 8 << 10;
/// How much of a command's last line of output is shown with its failure.
const SHOWN_CHARS: usize = 120;
/// How long to wait for the last output, in case the pipe has been handed to an outsider.
pub const OUTPUT_LIMIT: Duration = Duration::from_millis(200);
/// What a service manager has told the node about itself, and what is not meant for this command.
const WITHHELD_VARIABLES: [&str; 9] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "HM_TERM",
    testament::VARIABLE,
    hm_client::files::PARSED_VARIABLE,
];

/// The last line of a watchdog's commands that was not blank.
pub struct LastLine(watch::Receiver<String>);

impl LastLine {
    /// Waits for the output to end, but no longer than `limit`: it may be held by an outsider.
    pub async fn settle(&mut self, limit: Duration) {
        _ = tokio::time::timeout(limit, self.0.wait_for(|_| false)).await;
    }

    /// Adds it to the account of a failure.
    pub async fn explain(&mut self, failure: impl std::fmt::Display, limit: Duration) -> String {
        self.settle(limit).await;
        match self.0.borrow().as_str() {
            "" => failure.to_string(),
            said => format!("{failure}: {said:.SHOWN_CHARS$}"),
        }
    }
}

pub struct Supervisor {
    node: String,
    children: Children,
    testament: Testament,
    /// That of the leader's watchdog.
    pub brief: Brief,
    mark: Mark,
    has_hooks: bool,
}

impl Supervisor {
    /// Returns once nothing is left of an earlier job. The node holds the lock of `state_dir`.
    pub async fn new(
        node: String,
        state_dir: &Path,
        children: Children,
        testament: Testament,
        brief: Brief,
        has_hooks: bool,
    ) -> io::Result<Self> {
        let mark = Mark::of(state_dir)?;
        mark.kill_leftovers(brief.hook_timeout).await;
        let supervisor = Self { node, children, testament, brief, mark, has_hooks };
        supervisor.note_job(false);
        Ok(supervisor)
    }

    /// Whether a job may be running. A hook may be at any time.
    pub fn note_job(&self, may_run: bool) {
        self.mark.set_running(may_run || self.has_hooks);
    }

    /// Starts the leader's watchdog, which waits for orders. The last one must have ended.
    pub fn stand_by(&self, job: &[OsString], realtime: bool) -> io::Result<(Run, LastLine)> {
        self.note_job(!job.is_empty());
        let brief = Brief { realtime, ..self.brief.clone() };
        let source = if job.is_empty() { "hook" } else { "job" };
        let mut watchdog = self.watchdog(job);
        watchdog.env(leftovers::VARIABLE, &self.mark.value);
        self.testament.entrust(watchdog, |watchdog| self.start(watchdog, &brief, Some(source)))
    }

    /// Removes the addresses and runs the release hook, for a watchdog that has not.
    pub async fn release(&self) -> Result<(), String> {
        self.finish(&self.brief, Variables::new()).await
    }

    pub async fn follow(&self, line: &str, variables: Variables) -> Result<(), String> {
        self.finish(&Brief { last_hook: Some(line.into()), ..self.plain_brief() }, variables).await
    }

    pub(super) fn start_check(
        &self,
        check: &[OsString],
        deadline: Time,
    ) -> io::Result<(Run, LastLine)> {
        let (mut run, last_line) = self.start(self.watchdog(check), &self.plain_brief(), None)?;
        run.order(&Order::Deadline(deadline));
        run.order(&Order::Command(Variables::new()));
        Ok((run, last_line))
    }

    fn plain_brief(&self) -> Brief {
        Brief { acquire: None, vips: Vec::new(), last_hook: None, debt: None, ..self.brief.clone() }
    }

    /// Starts a watchdog that only ends.
    async fn finish(&self, brief: &Brief, variables: Variables) -> Result<(), String> {
        let mut watchdog = self.watchdog(&[]);
        watchdog.env(leftovers::VARIABLE, &self.mark.value).envs(variables);
        let started = self.start(watchdog, brief, Some("hook"));
        let (run, mut last_line) =
            started.map_err(|it| Outcome::NotStarted(it.to_string()).to_string())?;
        match run.end(true).await.unwrap_or(Err(Outcome::WatchdogDied.to_string())) {
            Ok(()) => Ok(()),
            Err(why) => Err(last_line.explain(why, OUTPUT_LIMIT).await),
        }
    }

    fn watchdog(&self, command: &[OsString]) -> Command {
        // This path still works after an upgrade has replaced the program's file.
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0(watchdog::NAME).args(command).env("HM_NODE", &self.node);
        WITHHELD_VARIABLES.iter().for_each(|name| _ = watchdog.env_remove(name));
        // In a group of its own it is not frozen by a Ctrl-Z, or killed with the daemon's group.
        watchdog.process_group(0);
        watchdog
    }

    /// What its commands print is logged as from `source`, if there is one, on a thread of its own.
    fn start(
        &self,
        mut watchdog: Command,
        brief: &Brief,
        source: Option<&'static str>,
    ) -> io::Result<(Run, LastLine)> {
        let ((their_orders, orders), (reports, their_reports)) = (io::pipe()?, io::pipe()?);
        let (output, their_output) = io::pipe()?;
        fcntl_setfl(&orders, OFlags::NONBLOCK)?;
        let reports = pipe::Receiver::from_owned_fd(reports.into())?;
        let (said, last_line) = watch::channel(String::new());
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || relay(output, source, &said))?;

        watchdog.env(orders::VARIABLE, serde_json::to_string(brief)?);
        watchdog.stdin(their_orders).stdout(their_reports).stderr(their_output);
        let run = Run {
            watchdog: self.children.spawn_watchdog(&mut watchdog)?,
            children: self.children.clone(),
            strangers: Vec::new(),
            has_hooks: brief.acquire.is_some() || brief.last_hook.is_some(),
            has_started: brief.last_hook.is_some(),
            orders,
            reports: tokio::io::BufReader::new(reports).lines(),
            ending: None,
        };
        Ok((run, LastLine(last_line)))
    }
}

fn relay(output: impl Read, source: Option<&str>, said: &watch::Sender<String>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
    {
        let text =
            String::from_utf8_lossy(&line).replace(|c: char| c.is_control() && c != '\t', " ");
        source.inspect(|source| info!(target: JOB_OUTPUT, "{source}: {}", text.trim_end()));
        if !text.trim().is_empty() {
            said.send_replace(text.trim().to_owned());
        }
        line.clear();
    }
}

pub struct Run {
    watchdog: Pid,
    children: Children,
    /// What the daemon had adopted when the watchdog was last seen alive. The command's own orphans
    /// stay below a live watchdog, so none of these is the command's.
    strangers: Vec<Pid>,
    has_hooks: bool,
    has_started: bool,
    orders: PipeWriter,
    reports: Lines<tokio::io::BufReader<pipe::Receiver>>,
    /// Why the watchdog has ended, and how its release went if it has said.
    ending: Option<(Outcome, Option<Result<(), String>>)>,
}

impl Run {
    /// Says whether the order is on its way. A watchdog that takes none keeps its deadline, which is safe.
    pub fn order(&mut self, order: &Order) -> bool {
        self.has_started |= matches!(order, Order::Acquire(_) | Order::Command(_));
        // It is one write of less than a page, so it arrives whole or not at all.
        let line = serde_json::to_string(order).expect("it is plain data") + "\n";
        let is_sent = self.orders.write(line.as_bytes()).is_ok();
        let adopted = self.children.adopted();
        if self.children.is_alive(self.watchdog) {
            self.strangers = adopted;
            // Were it stopped, it would not report the job's exit.
            tree::signal_all(&[self.watchdog], Signal::CONT);
        }
        is_sent
    }

    /// How the last start has ended or, as `Err`, why the watchdog has. It is cancel-safe.
    pub async fn outcome(&mut self) -> Result<Outcome, Outcome> {
        loop {
            if let Some((outcome, _)) = &self.ending {
                return Err(outcome.clone());
            }
            let line = self.reports.next_line().await.ok().flatten().unwrap_or_default();
            self.ending = Some(match serde_json::from_str(&line) {
                Ok(Report::Done(outcome)) => return Ok(outcome),
                Ok(Report::Ended(outcome, released)) => (outcome, Some(released)),
                Err(_) => (Outcome::WatchdogDied, None),
            });
        }
    }

    /// Kills whatever is left of its commands, and returns once that has gone: with how the release
    /// went, or `None` if the watchdog died first.
    pub async fn end(mut self, is_owed: bool) -> Option<Result<(), String>> {
        self.order(&Order::End { is_owed });
        // The daemon helps, in case the watchdog is stopped again. It could not tell a hook from the job.
        let (children, watchdog, has_hooks) =
            (self.children.clone(), self.watchdog, self.has_hooks);
        let help = async {
            tree::kill_until_gone(|| {
                children.is_alive(watchdog).then(|| {
                    tree::signal_all(&[watchdog], Signal::CONT);
                    if has_hooks { Vec::new() } else { tree::children(watchdog) }
                })
            })
            .await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = async { while self.outcome().await.is_ok() {} } => {}
            () = help => {}
        }
        // A watchdog reports only once nothing is left below it.
        let (_, released) = self.ending.take()?;
        if released.is_none() && self.has_started {
            tree::kill_until_gone(|| {
                // Its orphans are the daemon's only once it has exited altogether.
                let exiting = children.is_alive(watchdog);
                let mut orphans = children.adopted();
                orphans.retain(|orphan| !self.strangers.contains(orphan));
                (exiting || !orphans.is_empty()).then_some(orphans)
            })
            .await;
        }
        released
    }
}
