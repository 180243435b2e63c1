//! The release that a node owes from the moment that its duties begin, and the hook that pays it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hm_client::state::DEBT_FILE;
use humantime::format_duration;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::launch::{reap, spawn};
use super::orders::Outcome;
use super::tripwire::Tripwires;
use super::{leftovers, tree};

/// A file in the state folder that holds a term, for as long as that term's release is owed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Debt(PathBuf);

impl Debt {
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.join(DEBT_FILE))
    }

    pub fn is_owed(&self) -> bool {
        self.0.exists()
    }

    pub fn term(&self) -> Option<u64> {
        fs::read_to_string(&self.0).ok()?.parse().ok()
    }

    /// What a hook has started may outlive a reboot, so its debt must too. An address does not.
    pub(super) fn incur(&self, term: u64, has_hook: bool) -> Result<(), String> {
        let write = || -> io::Result<()> {
            File::create(&self.0)?.write_all(term.to_string().as_bytes())?;
            if has_hook { File::open(self.0.with_file_name("."))?.sync_all() } else { Ok(()) }
        };
        match write() {
            Err(error) if has_hook => Err(format!("cannot write {}: {error}", self.0.display())),
            _ => Ok(()),
        }
    }

    /// If this fails, the release is repeated.
    pub(super) fn settle(&self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Runs a release or follow hook. What it leaves running is its own affair, unless it hangs.
pub(super) async fn run_hook(mut hook: Command, limit: Duration) -> Result<(), String> {
    let not_started = |error: io::Error| Outcome::NotStarted(error.to_string()).to_string();
    let mut exits = signal(SignalKind::child()).map_err(not_started)?;
    let pid = spawn(hook.env_remove(leftovers::VARIABLE)).map_err(not_started)?;
    let mut tripwire = Tripwires::default();
    tripwire.cover(&[pid.as_raw_pid()].into());
    let exit = async {
        loop {
            if let Some((_, status)) = reap().into_iter().find(|&(it, _)| it == pid) {
                tripwire.disarm();
                return status;
            }
            exits.recv().await;
        }
    };
    // The tripwire lasts until the hook's processes have been listed.
    let mut exit = std::pin::pin!(exit);
    match tokio::time::timeout(limit, &mut exit).await {
        Ok(0) => Ok(()),
        Ok(status) => Err(Outcome::Exited(status).to_string()),
        Err(_) => {
            tree::kill_all(vec![pid]);
            Err(format!("no result within {}", format_duration(limit)))
        }
    }
}
