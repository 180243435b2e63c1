//! The watchdog process: it runs one command, and ends all its processes by a deadline.
//!
//! It reads orders from standard input, each a term and either a deadline on the lease's clock or
//! [`TERMINATE`]. The first order starts the command. When nothing is left of that, it writes an
//! [`Outcome`] to standard output, and exits. The command's own output goes to standard error.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use hm_proto::types::Time;
use rustix::process::{self as os, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::testament::{self, Testament};
use super::tree;
use super::tripwire::Tripwires;
use crate::clock::{self, Alarm};
use crate::daemon::realtime;

/// The daemon runs itself under this name to get a watchdog. `pkill hmnode` does not match it.
pub const NAME: &str = "hm-watchdog";
/// The order to send the first process SIGTERM, then the rest once it has gone, and wait for all.
pub const TERMINATE: Time = Time::NEVER;
/// Set for a watchdog that has a short lease to keep.
pub const REALTIME: &str = "HM_REALTIME";

/// The command's process groups are listed this often, or less often if that would take more than
/// a hundredth of a processor.
const CENSUS_PAUSE: Duration = Duration::from_millis(100);
/// One call kills a group, but each group woken to die competes with the watchdog for a processor.
/// So killing begins this much earlier for each.
const TIME_PER_GROUP: Duration = Duration::from_micros(500);

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With the wait status of its first process.
    Exited(i32),
    /// It was killed at its deadline.
    Expired,
    /// It was killed because the daemon had closed the watchdog's orders, or died.
    Abandoned,
    NotStarted(String),
    /// The daemon's own finding, when there is no report.
    WatchdogDied,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => ExitStatus::from_raw(*status).fmt(f),
            Self::Expired => f.write_str("killed, because the lease was running out"),
            Self::Abandoned => f.write_str("killed, because its daemon has gone"),
            Self::NotStarted(why) => write!(f, "could not run: {why}"),
            Self::WatchdogDied => f.write_str("killed, because its watchdog died"),
        }
    }
}

pub fn main(command: &[OsString]) -> ExitCode {
    _ = rustix::thread::set_name(c"hm-watchdog");
    let testament = Testament::inherited();
    if std::env::var_os(REALTIME).is_some() {
        _ = (realtime::raise_priority(), realtime::lock_memory());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.and_then(|runtime| {
        runtime.block_on(async {
            let outcome = watch(command).await;
            tree::kill_until_gone(|| {
                reap(getpid());
                has_children().then(|| tree::children(getpid()))
            })
            .await;
            if let (Ok(Outcome::Abandoned), Some(testament)) = (&outcome, testament) {
                testament.execute().await?;
            }
            outcome
        })
    });
    let outcome = outcome.unwrap_or_else(|error| Outcome::NotStarted(error.to_string()));
    _ = serde_json::to_writer(io::stdout(), &outcome);
    ExitCode::SUCCESS
}

/// Returning trips the wires, which kills every group that is known.
async fn watch(command: &[OsString]) -> io::Result<Outcome> {
    if !command.is_empty() {
        tree::adopt_orphans()?;
    }
    // A signal meant for the whole service is the daemon's to act on, in order.
    let _ignored = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2]
        .map(|number| signal(SignalKind::from_raw(number)));
    let (mut exits, mut alarm) = (signal(SignalKind::child())?, Alarm::strict()?);
    let mut orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let Some((term, deadline)) = next_order(&mut orders).await else {
        return Ok(Outcome::Abandoned);
    };
    if clock::now() >= deadline {
        return Ok(Outcome::Expired);
    }
    let first = spawn(command, term)?;
    let (mut guard, mut status, mut terminating) = (Guard::new(first, deadline), None, false);
    loop {
        tokio::select! {
            biased;
            order = next_order(&mut orders) => match order {
                Some((_, TERMINATE)) => {
                    terminating = true;
                    // It alone knows how to stop its workers. Any that are stopped must be able to.
                    tree::signal_all(&[first], Signal::TERM);
                    tree::signal_all(&tree::descendants(getpid()), Signal::CONT);
                }
                Some((_, later)) => guard.extend(later),
                None => return Ok(Outcome::Abandoned),
            },
            () = alarm.until(guard.next_wake()) => if guard.is_due() { return Ok(Outcome::Expired) },
            _ = exits.recv() => {
                let exit = reap(first).filter(|_| status.is_none());
                if terminating && exit.is_some() {
                    tree::signal_all(&tree::descendants(getpid()), Signal::TERM);
                }
                status = status.or(exit);
                // In a handover, a worker keeps its grace time though the shell above it has gone.
                if let Some(status) = status.filter(|_| !terminating || !has_children()) {
                    return Ok(Outcome::Exited(status));
                }
            }
        }
    }
}

/// A term of 0 is none.
pub fn order(term: u64, deadline: Time) -> [u8; 16] {
    (u128::from(term) << 64 | u128::from(deadline.0)).to_be_bytes()
}

/// Each order is one atomic write, so dropping this loses no part of one.
async fn next_order(orders: &mut pipe::Receiver) -> Option<(u64, Time)> {
    let order = orders.read_u128().await.ok()?;
    Some(((order >> 64) as u64, Time(order as u64)))
}

/// Keeps the tripwires up to date, and works out when the killing must begin.
struct Guard {
    tripwires: Tripwires,
    groups: u32,
    deadline: Time,
    next_census: Time,
    /// Half-way to the deadline a renewal is overdue. The groups are counted one last time then.
    last_census: Time,
}

impl Guard {
    fn new(first: Pid, deadline: Time) -> Self {
        let mut guard = Self {
            tripwires: Tripwires::default(),
            groups: 1,
            deadline: Time::default(),
            next_census: clock::now() + CENSUS_PAUSE / 10,
            last_census: Time::NEVER,
        };
        guard.tripwires.cover(&[first.as_raw_pid()].into());
        guard.extend(deadline);
        guard
    }

    fn extend(&mut self, deadline: Time) {
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            let now = clock::now();
            self.last_census = now + (deadline - now) / 2;
        }
    }

    fn next_wake(&self) -> Time {
        match self.last_census {
            Time::NEVER => self.deadline.earlier_by(TIME_PER_GROUP * self.groups),
            last => self.next_census.min(last),
        }
    }

    /// Does what is due at [`Guard::next_wake`], and says whether that is to kill.
    fn is_due(&mut self) -> bool {
        let began = clock::now();
        if self.last_census == Time::NEVER || began >= self.deadline {
            return true;
        }
        let processes = tree::descendants(getpid()).into_iter();
        let groups: BTreeSet<i32> =
            processes.filter_map(|pid| Some(os::getpgid(Some(pid)).ok()?.as_raw_pid())).collect();
        self.tripwires.cover(&groups);
        self.groups = groups.len() as u32;
        self.next_census = began + CENSUS_PAUSE.max((clock::now() - began) * 100);
        if began >= self.last_census {
            self.last_census = Time::NEVER;
        }
        false
    }
}

/// The kernel's own word. A list from `/proc` is empty also when it could not be read.
fn has_children() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(os::waitid(WaitId::All, options), Err(rustix::io::Errno::CHILD))
}

/// Reaps every child that has exited, and returns the wait status of `wanted` if it is one.
fn reap(wanted: Pid) -> Option<i32> {
    let exits = std::iter::from_fn(|| os::wait(WaitOptions::NOHANG).ok()?);
    exits.filter(|(pid, _)| *pid == wanted).last().map(|(_, status)| status.as_raw())
}

fn spawn(words: &[OsString], term: u64) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // With a group of its own, a job's `kill 0` does not reach the watchdog.
    command.args(arguments).stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
    command.env_remove(testament::VARIABLE).env_remove(REALTIME);
    command.envs((term > 0).then(|| ("HM_TERM", term.to_string())));
    // This covers the moment before its tripwire is set.
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(os::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    Ok(Pid::from_child(&command.spawn()?))
}
