//! What a daemon and its watchdog tell each other. Orders and reports are lines of JSON.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use hm_cli::vip::Vip;
use hm_proto::types::Time;
use serde::{Deserialize, Serialize};

use super::release::Debt;
use crate::daemon::user::User;

pub const SHELL: &str = "/bin/sh";
/// It holds the [`Brief`].
pub const VARIABLE: &str = "HM_BRIEF";

/// What a watchdog knows from its start, beside its command, which is its arguments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Brief {
    pub user: Option<User>,
    pub work_dir: Option<PathBuf>,
    /// Whether the node has been given capabilities for addresses, which its commands are not to inherit.
    pub has_addresses: bool,
    pub acquire: Option<String>,
    pub vips: Vec<Vip>,
    /// The hook to run when the rest has ended, if that is owed, and how long it may take.
    pub last_hook: Option<String>,
    pub hook_timeout: Duration,
    pub debt: Option<Debt>,
    /// Whether it has a short lease to keep.
    pub realtime: bool,
}

pub type Variables = Vec<(String, String)>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// All must have ended by this time, on the lease's clock. It comes before any start.
    Deadline(Time),
    /// The duties of this term begin, and their release is owed from now on.
    Begin(u64),
    /// These three are each answered with [`Report::Done`].
    Acquire(Variables),
    HoldAddresses,
    Command(Variables),
    /// Whether a session is held. Nobody can then say that all has stopped, so no will is sent.
    Shared(bool),
    /// Send the command's first process SIGTERM, then the rest once it has gone, and wait for all.
    Terminate,
    /// Kill what runs, and release what is owed: by this watchdog's own knowledge, or by this.
    End {
        is_owed: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Done(Outcome),
    /// The last one. Nothing is left running, and this says whether the release worked.
    Ended(Outcome, Result<(), String>),
}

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
    /// Something other than a command went wrong.
    Failed(String),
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
            Self::Failed(why) => f.write_str(why),
            Self::WatchdogDied => f.write_str("killed, because its watchdog died"),
        }
    }
}
