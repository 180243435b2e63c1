//! The watchdog process: it runs one command, and ends all its processes by a deadline.
//!
//! It reads orders from standard input, each a deadline on the boot clock or [`TERMINATE`]. When
//! nothing is left of the command it writes how that ended to standard output, and exits. The
//! command's own output goes to standard error.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use hm_proto::types::Time;
use rustix::process::{self as os, Pid, Signal, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::tree;
use crate::clock::{self, Alarm};

/// The daemon runs itself under this name to get a watchdog. `pkill hmnode` does not match it.
pub const NAME: &str = "hm-watchdog";
/// The order to send every process SIGTERM, and wait for them all.
pub const TERMINATE: u64 = u64::MAX;
/// The report of a command that was killed at its deadline.
pub const EXPIRED: &str = "killed at its deadline";

pub fn main(command: &[OsString]) -> ExitCode {
    _ = rustix::thread::set_name(c"hm-watchdog");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let report = runtime.and_then(|runtime| {
        runtime.block_on(async {
            let report = watch(command).await;
            tree::end_all(|_| false).await;
            report
        })
    });
    _ = write!(
        io::stdout(),
        "{}",
        report.unwrap_or_else(|error| format!("could not run: {error}"))
    );
    ExitCode::SUCCESS
}

async fn watch(command: &[OsString]) -> io::Result<String> {
    tree::adopt_orphans()?;
    // A signal meant for the whole service is the daemon's to act on, in order.
    let _ignored =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut exits, mut alarm) = (signal(SignalKind::child())?, Alarm::new()?);
    let mut orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut deadline = Time(orders.read_u64().await?);
    if clock::now() >= deadline {
        return Ok(EXPIRED.into());
    }
    let main = spawn(command)?;
    let (mut status, mut terminating) = (None, false);
    loop {
        tokio::select! {
            // Each order is one atomic write, so dropping this read loses no part of one.
            biased;
            order = orders.read_u64() => match order {
                Ok(TERMINATE) => {
                    terminating = true;
                    tree::terminate_all();
                }
                Ok(later) => deadline = Time(later),
                Err(_) => return Ok("killed, because its daemon has gone".into()),
            },
            () = alarm.until(deadline) => return Ok(EXPIRED.into()),
            _ = exits.recv() => {
                while let Ok(Some((pid, exit))) = os::wait(WaitOptions::NOHANG) {
                    status = status.or((pid == main).then(|| ExitStatus::from_raw(exit.as_raw())));
                }
                // In a handover, a worker keeps its grace time though the shell above it has gone.
                if let Some(status) = status.filter(|_| !terminating || tree::children(os::getpid()).is_empty()) {
                    return Ok(status.to_string());
                }
            }
        }
    }
}

fn spawn(words: &[OsString]) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // With a group of its own, a job's `kill 0` does not reach the watchdog.
    command.args(arguments).stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
    // The last resort, should the daemon and the watchdog be killed together.
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(os::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    Ok(Pid::from_child(&command.spawn()?))
}
