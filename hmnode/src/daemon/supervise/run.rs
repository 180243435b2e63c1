//! The daemon's end of one command under a watchdog.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use hm_proto::types::Time;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::{tree, watchdog};

/// A longer line of output is logged in pieces.
const MAX_LINE_BYTES: u64 = 8 << 10;

pub struct Supervisor {
    node: String,
    /// Running watchdogs, and any children that the daemon was started with. Every other child is
    /// an orphan of a watchdog that has died.
    spared: RefCell<Vec<Pid>>,
}

impl Supervisor {
    pub fn new(node: &str) -> io::Result<Self> {
        tree::adopt_orphans()?;
        Ok(Self { node: node.into(), spared: RefCell::new(tree::children(getpid())) })
    }

    /// Starts `command`, to be killed at `deadline`. Each line that it prints goes to `on_line`, on
    /// a thread of its own.
    pub(super) fn start(
        &self,
        command: &[OsString],
        term: Option<u64>,
        deadline: Time,
        on_line: fn(&str),
    ) -> io::Result<Run<'_>> {
        let ((their_orders, orders), (report, their_report)) = (io::pipe()?, io::pipe()?);
        let (output, their_output) = io::pipe()?;
        fcntl_setfl(&orders, OFlags::NONBLOCK)?;
        let report = pipe::Receiver::from_owned_fd(report.into())?;
        let (done, last_line) = oneshot::channel();
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || done.send(relay(output, on_line)))?;

        // This path still works after an upgrade has replaced the program's file.
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0(watchdog::NAME).args(command).env("HM_NODE", &self.node);
        watchdog.envs(term.map(|term| ("HM_TERM", term.to_string())));
        // In a group of its own it is not frozen by a Ctrl-Z, or killed with the daemon's group.
        watchdog.stdin(their_orders).stdout(their_report).stderr(their_output).process_group(0);
        let watchdog = Pid::from_child(&watchdog.spawn()?);
        self.spared.borrow_mut().push(watchdog);
        let mut run =
            Run { supervisor: self, watchdog, orders, report, said: Vec::new(), last_line };
        run.extend(deadline);
        Ok(run)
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

pub(super) struct Run<'a> {
    supervisor: &'a Supervisor,
    watchdog: Pid,
    orders: PipeWriter,
    report: pipe::Receiver,
    said: Vec<u8>,
    last_line: oneshot::Receiver<String>,
}

impl Run<'_> {
    pub fn extend(&mut self, deadline: Time) {
        self.order(deadline.0);
    }

    pub fn terminate(&mut self) {
        self.order(watchdog::TERMINATE);
    }

    /// A watchdog that does not take an order keeps its earlier deadline, which is safe.
    fn order(&mut self, order: u64) {
        _ = self.orders.write(&order.to_be_bytes());
        // Were it stopped, it would not report the job's exit.
        _ = kill_process(self.watchdog, Signal::CONT);
    }

    /// Waits for the watchdog to exit, and returns how the command ended. It is cancel-safe.
    pub async fn report(&mut self) -> String {
        while self.report.read_buf(&mut self.said).await.is_ok_and(|read| read > 0) {}
        match self.said.is_empty() {
            true => "killed, because its watchdog died".into(),
            false => String::from_utf8_lossy(&self.said).into_owned(),
        }
    }

    /// Kills whatever is left, and returns once it has gone. The last line of output follows.
    pub async fn end(self) -> oneshot::Receiver<String> {
        let spared = &self.supervisor.spared;
        spared.borrow_mut().retain(|&pid| pid != self.watchdog);
        tree::end_all(|child| spared.borrow().contains(&child)).await;
        self.last_line
    }
}
