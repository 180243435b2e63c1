//! Finding, and signalling, a process that `up` started.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use hm_cli::tree;
use procfs::FromRead;
use procfs::process::Stat;
use rustix::fs::{Mode, OFlags};
use rustix::process::{self as os, Pid};

use crate::folder::Folder;

const PID_FILE: &str = "pid";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Signal {
    /// SIGKILL: a crash
    Kill,
    /// SIGSTOP: a freeze, which `hmctl start` thaws
    Stop,
    /// SIGTERM: an orderly stop
    Term,
    /// A lost machine: the daemon falls silent, and its watchdog and job are gone
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Frozen,
    Gone,
}

/// Pids are reused, so a process is its pid *and* its start time, within one boot of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pid: Pid,
    started: u64,
}

impl Process {
    /// Starts a node, which writes its own pid file before it runs `hmnode`.
    ///
    /// Until that moment the child shares this command's lock on the folder. So even if `hmctl` is
    /// killed here, the next command to get the lock finds the pid file of every node.
    pub fn spawn(mut command: Command, node_folder: &Path) -> io::Result<Child> {
        let pid_file = File::create(node_folder.join(PID_FILE))?;
        let boot = machine_boot();
        // SAFETY: between fork and exec the closure makes only system calls. It neither allocates
        // nor takes a lock, which another thread might have held at the fork.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || write_own_pid(&pid_file, boot));
        }
        command.spawn()
    }

    /// The node's process, if it is still the one that was started.
    pub fn find(node_folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(node_folder.join(PID_FILE)).ok()?;
        let mut lines = text.splitn(3, '\n');
        let pid = Pid::from_raw(lines.next()?.parse().ok().filter(|&pid: &i32| pid > 0)?)?;
        let process = Self { pid, started: lines.next()?.parse().ok()? };
        (lines.next()? == machine_boot() && process.life() != Life::Gone).then_some(process)
    }

    /// Every process of the folder, whatever the topology now says.
    pub fn all(folder: &Folder) -> Vec<Self> {
        folder.node_folders().iter().filter_map(|own| Self::find(own)).collect()
    }

    pub fn is_gone(self) -> bool {
        self.life() == Life::Gone
    }

    pub fn pid(self) -> i32 {
        self.pid.as_raw_pid()
    }

    pub fn life(self) -> Life {
        inspect(self.pid)
            .filter(|&(_, started)| started == self.started)
            .map_or(Life::Gone, |p| p.0)
    }

    /// A frozen process is thawed for an orderly stop, which it could not make otherwise.
    pub fn signal(self, signal: Signal) -> io::Result<()> {
        match signal {
            Signal::Kill => self.send(os::Signal::KILL),
            Signal::Stop | Signal::Power => self.send(os::Signal::STOP),
            Signal::Term => self.send(os::Signal::TERM).and_then(|()| self.thaw()),
        }
    }

    pub fn thaw(self) -> io::Result<()> {
        self.send(os::Signal::CONT)
    }

    /// Has it read its files again, once it runs.
    pub fn hang_up(self) -> io::Result<()> {
        self.send(os::Signal::HUP)
    }

    /// Waits until `signal` has had its effect, and says whether it did in time.
    pub async fn obeys(self, signal: Signal, deadline: Instant) -> bool {
        let freezes = matches!(signal, Signal::Stop | Signal::Power);
        let obeyed = |life| life == Life::Gone || (freezes && life == Life::Frozen);
        while !obeyed(self.life()) {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        // Not before, or the daemon would see them go, and hand over.
        if signal == Signal::Power && self.life() == Life::Frozen {
            tree::signal_all(&tree::descendants(self.pid), os::Signal::KILL);
        }
        true
    }

    fn send(self, signal: os::Signal) -> io::Result<()> {
        match (self.life() != Life::Gone).then(|| os::kill_process(self.pid, signal)) {
            Some(Err(error)) if error != rustix::io::Errno::SRCH => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// It must not allocate: see [`Process::spawn`].
fn write_own_pid(mut pid_file: &File, boot: &str) -> io::Result<()> {
    /// The start time's place among the fields that follow the program's name.
    const START_TIME_FIELD: usize = 19;
    let mut stat = [0; 2048];
    let file =
        rustix::fs::open(c"/proc/self/stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut stat)?;
    let after_name = stat[..length].rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = str::from_utf8(after_name).unwrap_or_default().split_whitespace();
    let started = fields.nth(START_TIME_FIELD).ok_or(io::ErrorKind::InvalidData)?;
    write!(pid_file, "{}\n{started}\n{boot}", os::getpid().as_raw_pid())
}

/// The state and start time of whatever has the pid.
fn inspect(pid: Pid) -> Option<(Life, u64)> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    let life = match (stat.state, stat.num_threads) {
        // Its port and its lock are free only once the last thread has gone.
        ('Z' | 'X', 0 | 1) => Life::Gone,
        ('T', _) => Life::Frozen,
        _ => Life::Running,
    };
    Some((life, stat.starttime))
}

fn machine_boot() -> &'static str {
    static BOOT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    BOOT.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default())
}
