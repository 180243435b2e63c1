//! Starting a watchdog's commands, and reaping them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{self as os, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::orders::{self, SHELL};
use super::testament;
use crate::daemon::user::User;

pub struct Launcher {
    pub user: Option<User>,
    pub work_dir: Option<PathBuf>,
    pub term: Option<u64>,
}

impl Launcher {
    pub fn hook(&self, line: &str) -> Command {
        self.command(&[SHELL, "-c", line])
    }

    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        // With a group of its own, a job's `kill 0` does not reach the watchdog.
        command.args(&words[1..]).stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
        command.env_remove(testament::VARIABLE).env_remove(orders::VARIABLE);
        command.envs(self.term.map(|term| ("HM_TERM", term.to_string())));
        self.work_dir.iter().for_each(|folder| _ = command.current_dir(folder));
        if let Some(User { name, home, .. }) = &self.user {
            command.env("USER", name).env("LOGNAME", name).env("HOME", home);
        }
        let impersonate = self.user.as_ref().map(User::impersonation);
        let prepare = move || {
            impersonate.iter().try_for_each(|impersonate| impersonate())?;
            // This covers the moment before its tripwire is set. A change of user would undo it.
            Ok(os::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes system calls only, and neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(prepare);
        }
        command
    }
}

pub fn spawn(command: &mut Command) -> io::Result<Pid> {
    Ok(Pid::from_child(&command.spawn()?))
}

/// The kernel's own word. A list from `/proc` is empty also when it could not be read.
pub fn has_children() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(os::waitid(WaitId::All, options), Err(rustix::io::Errno::CHILD))
}

/// Reaps every child that has exited, and gives each with its wait status.
pub fn reap() -> Vec<(Pid, i32)> {
    let exits = std::iter::from_fn(|| os::wait(WaitOptions::NOHANG).ok()?);
    exits.map(|(pid, status)| (pid, status.as_raw())).collect()
}
