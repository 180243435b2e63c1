//! Being a container's first process.
//!
//! When that exits, the kernel kills every other, so a watchdog could neither clean up nor hand over.
//! As PID 1 the program therefore runs the daemon as a child, and outlives its watchdogs.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sys::signal::{self, SigSet, Signal};
use rustix::process::{self as os, Pid, WaitOptions};

use super::supervise::is_watchdog_at_work;
use hm_cli::tree;

pub fn run(words: &[OsString]) -> io::Result<ExitCode> {
    use Signal::*;
    let awaited = SigSet::from_iter([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2]);
    awaited.thread_block()?;
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, it gets a terminal's Ctrl-C from here only, and not twice.
    let daemon =
        Pid::from_child(&command.arg0(&words[0]).args(&words[1..]).process_group(0).spawn()?);
    _ = rustix::thread::set_name(c"hm-init");
    let status = loop {
        match awaited.wait()? {
            SIGCHLD => {
                let mut exits = std::iter::from_fn(|| os::wait(WaitOptions::NOHANG).ok()?);
                if let Some((_, status)) = exits.find(|&(pid, _)| pid == daemon) {
                    break status;
                }
            }
            other => _ = signal::kill(nix::unistd::Pid::from_raw(daemon.as_raw_pid()), other),
        }
    };
    while tree::children(os::getpid()).iter().any(is_watchdog_at_work) {
        std::thread::sleep(Duration::from_millis(5));
    }
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}
