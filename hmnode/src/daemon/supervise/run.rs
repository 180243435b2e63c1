//! The daemon's end of one command under a watchdog.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use hm_proto::types::Time;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::children::Children;
use super::leftovers::{self, Mark};
use super::testament::{self, Testament};
use super::tree;
use super::watchdog::{self, Outcome};
use crate::daemon::realtime;
use crate::handle::Handle;
use crate::node::Node;

/// A longer line of output is logged in pieces.
const MAX_LINE_BYTES: u64 = 8 << 10;
/// What a service manager has told the node about itself, and what is not meant for this command.
const WITHHELD_VARIABLES: [&str; 10] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "HM_TERM",
    testament::VARIABLE,
    watchdog::REALTIME,
    hm_client::files::PARSED_VARIABLE,
];

/// Resolves, once the command's output has ended, to its last line that was not blank.
pub(super) type LastLine = oneshot::Receiver<String>;

pub struct Supervisor {
    engine: Handle,
    children: Children,
    testament: Testament,
    pub(super) mark: Mark,
}

impl Supervisor {
    /// Returns once nothing is left of an earlier job. The node holds the lock of `state_dir`.
    pub async fn new(
        node: &Node,
        state_dir: &Path,
        children: Children,
        testament: Testament,
    ) -> io::Result<Self> {
        let mark = Mark::of(state_dir)?;
        mark.kill_leftovers().await;
        Ok(Self { engine: node.engine.clone(), children, testament, mark })
    }

    /// Starts the leader's watchdog, which waits for [`Run::begin`]. The last one must have ended.
    /// Each line that the job prints goes to `on_line`, on a thread of its own.
    pub(super) fn stand_by(
        &self,
        job: &[OsString],
        on_line: fn(&str),
    ) -> io::Result<(Run, LastLine)> {
        let mut watchdog = self.watchdog(job);
        watchdog.env(leftovers::VARIABLE, &self.mark.value);
        let has_short_lease = realtime::is_short(self.engine.view().timing().lease);
        watchdog.envs(has_short_lease.then_some((watchdog::REALTIME, "1")));
        self.testament.entrust(watchdog, |watchdog| self.start(watchdog, on_line))
    }

    pub(super) fn start_check(
        &self,
        check: &[OsString],
        deadline: Time,
    ) -> io::Result<(Run, LastLine)> {
        let (mut run, last_line) = self.start(self.watchdog(check), |_| ())?;
        run.begin(0, deadline);
        Ok((run, last_line))
    }

    fn watchdog(&self, command: &[OsString]) -> Command {
        // This path still works after an upgrade has replaced the program's file.
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0(watchdog::NAME).args(command).env("HM_NODE", &self.engine.view().name);
        WITHHELD_VARIABLES.iter().for_each(|name| _ = watchdog.env_remove(name));
        // In a group of its own it is not frozen by a Ctrl-Z, or killed with the daemon's group.
        watchdog.process_group(0);
        watchdog
    }

    fn start(&self, mut watchdog: Command, on_line: fn(&str)) -> io::Result<(Run, LastLine)> {
        let ((their_orders, orders), (report, their_report)) = (io::pipe()?, io::pipe()?);
        let (output, their_output) = io::pipe()?;
        fcntl_setfl(&orders, OFlags::NONBLOCK)?;
        let report = pipe::Receiver::from_owned_fd(report.into())?;
        let (done, last_line) = oneshot::channel();
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || done.send(relay(output, on_line)))?;

        watchdog.stdin(their_orders).stdout(their_report).stderr(their_output);
        let run = Run {
            watchdog: self.children.spawn_watchdog(&mut watchdog)?,
            children: self.children.clone(),
            strangers: Vec::new(),
            term: None,
            orders,
            report,
            said: Vec::new(),
        };
        Ok((run, last_line))
    }
}

/// Returns the last line that was not blank.
fn relay(output: impl Read, on_line: fn(&str)) -> String {
    let (mut output, mut line, mut last) = (BufReader::new(output), Vec::new(), String::new());
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
    {
        let text =
            String::from_utf8_lossy(&line).replace(|c: char| c.is_control() && c != '\t', " ");
        on_line(text.trim_end());
        if !text.trim().is_empty() {
            last = text.trim().to_owned();
        }
        line.clear();
    }
    last
}

pub(super) struct Run {
    watchdog: Pid,
    children: Children,
    /// What the daemon had adopted when the watchdog was last seen alive. The command's own orphans
    /// stay below a live watchdog, so none of these is the command's.
    strangers: Vec<Pid>,
    /// `None` until the command has been begun.
    term: Option<u64>,
    orders: PipeWriter,
    report: pipe::Receiver,
    said: Vec<u8>,
}

impl Run {
    pub fn begin(&mut self, term: u64, deadline: Time) {
        self.term = Some(term);
        self.order(deadline);
    }

    pub fn extend(&mut self, deadline: Time) {
        self.order(deadline);
    }

    pub fn terminate(&mut self) {
        self.order(watchdog::TERMINATE);
    }

    /// A watchdog that does not take an order keeps its earlier deadline, which is safe.
    fn order(&mut self, deadline: Time) {
        _ = self.orders.write(&watchdog::order(self.term.unwrap_or_default(), deadline));
        let adopted = self.children.adopted();
        if self.children.is_alive(self.watchdog) {
            self.strangers = adopted;
            // Were it stopped, it would not report the job's exit.
            tree::signal_all(&[self.watchdog], Signal::CONT);
        }
    }

    /// Waits for the watchdog to exit. It is cancel-safe.
    pub async fn outcome(&mut self) -> Outcome {
        while self.report.read_buf(&mut self.said).await.is_ok_and(|read| read > 0) {}
        serde_json::from_slice(&self.said).unwrap_or(Outcome::WatchdogDied)
    }

    /// Kills whatever is left of this command, and returns once it has gone.
    pub async fn end(mut self) {
        // A deadline in the past. The daemon helps, in case the watchdog is stopped again.
        self.extend(Time::default());
        let (children, watchdog) = (self.children.clone(), self.watchdog);
        let help = tree::kill_until_gone(|| {
            children.is_alive(watchdog).then(|| {
                tree::signal_all(&[watchdog], Signal::CONT);
                tree::children(watchdog)
            })
        });
        let outcome = tokio::select! {
            biased;
            outcome = self.outcome() => outcome,
            () = help => self.outcome().await,
        };
        // A watchdog reports only once nothing is left below it.
        if outcome == Outcome::WatchdogDied && self.term.is_some() {
            tree::kill_until_gone(|| {
                // Its orphans are the daemon's only once it has exited altogether.
                let exiting = children.is_alive(watchdog);
                let mut orphans = children.adopted();
                orphans.retain(|orphan| !self.strangers.contains(orphan));
                (exiting || !orphans.is_empty()).then_some(orphans)
            })
            .await;
        }
    }
}
