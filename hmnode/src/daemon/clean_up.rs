//! Cleaning up after an earlier life of the node, without running the node.

use std::fs;
use std::path::{Path, PathBuf};

use hm_client::state::{self, Stored};
use tracing::info;

use super::args::Args;
use super::duties::Setup;
use super::supervise::{Children, PendingReleaseFile, Records, Supervisor};
use crate::error::Error;
use crate::state_file;

/// Kills what is left of the job, and does any release that is pending. It needs neither the
/// topology nor the key, since the node may have been removed from the one and shut out by the other.
pub async fn run(args: &Args, children: Children) -> Result<(), Error> {
    for state_dir in state_dirs(args) {
        clean_up(args, &state_dir, children.clone()).await?;
    }
    Ok(())
}

async fn clean_up(args: &Args, state_dir: &Path, children: Children) -> Result<(), Error> {
    let _lock = state_file::lock(state_dir)?;
    let mut flags = args.duties.clone();
    // The addresses are removed from whichever device has them, so theirs need not be found.
    let vips = std::mem::take(&mut flags.vip);
    let Setup { mut run_as, mut duty, .. } =
        Setup::new(&flags, &args.key_path(), state_dir).await?;
    run_as.drops_network_capabilities = !vips.is_empty();
    duty.vips = vips;
    let name = match state::read(state_dir) {
        Ok(Some(Stored::Second(record))) => record.node,
        _ => args.config().map(|config| config.node).unwrap_or_default(),
    };
    let supervisor = Supervisor::new(name, state_dir, children, run_as, duty).await?;
    let pending_release = supervisor.duty.releasable_term();
    let mut records = Records::open(state_dir, pending_release);
    if let Some(term) = pending_release {
        info!("the last release was never confirmed, so it is done again");
        let released = supervisor.release(term).await;
        supervisor.wait_for_watchdogs().await;
        released.map_err(|why| Error::Unfit(format!("the release failed: {why}")))?;
    }
    records.set_pending_release(None);
    records.set_may_be_running(false);
    records.flush().await;
    Ok(())
}

/// For a node that cannot start, for whatever reason. It may never start again, so what its last
/// life left running is stopped now. It gives the error to exit with.
pub async fn before_refusing(args: &Args, children: Children, refusal: Error) -> Error {
    // If a folder is locked, its release is that of a daemon which is running.
    let is_pending = |folder: &PathBuf| {
        PendingReleaseFile::of(folder).read().is_some() && state_file::lock(folder).is_ok()
    };
    for state_dir in state_dirs(args).into_iter().filter(is_pending) {
        if let Err(error) = clean_up(args, &state_dir, children.clone()).await {
            return Error::Unfit(format!("{refusal}. Its last duties may still run, too: {error}"));
        }
    }
    refusal
}

/// With `--reuse-state-dir`, the node's state may be in a folder inside the given one, and only the
/// topology says which. If that cannot be read, every folder with a pending release is taken.
fn state_dirs(args: &Args) -> Vec<PathBuf> {
    if let Ok(config) = args.config() {
        return vec![config.state_dir];
    }
    let given = args.state_dir.clone().unwrap_or_default();
    let inside = fs::read_dir(&given).into_iter().flatten().flatten().map(|entry| entry.path());
    let pending = inside
        .filter(|folder| args.reuse_state_dir && PendingReleaseFile::of(folder).read().is_some());
    pending.chain([given]).collect()
}
