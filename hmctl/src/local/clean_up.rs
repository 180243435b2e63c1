//! Finishing what local nodes have left undone when they stopped: a job's processes, or a release.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use hm_client::state::DEBT_FILE;

use super::launch::{LOG_FILE, Launch, find_hmnode, last_error};
use super::process::Process;
use crate::failure::refuse;
use crate::folder::{Folder, node_name};
use crate::view::warn;

/// Each clean-up reads every process's environment, so more at once would be no faster.
const AT_ONCE: usize = 16;
/// It is in a state folder while a job or a hook of that node may be running.
const JOB_FLAG_FILE: &str = "job-running";

pub fn has_pending_release(node_folder: &Path) -> bool {
    node_folder.join(DEBT_FILE).exists()
}

/// Runs `hmnode --clean-up` for each of these nodes that has no process, and may need it.
pub async fn clean_up(folder: &Folder, node_folders: &[PathBuf]) -> Result<()> {
    let launch = Launch::load(folder).unwrap_or_default();
    let duties = launch.duties();
    let mut needy = Vec::new();
    for own in node_folders.iter().filter(|own| Process::find(own).is_none()) {
        if has_pending_release(own) && !duties.has_release() {
            warn(format!(
                "a release has not succeeded on {}, which has no --on-release now; stop by hand \
                 what it had started",
                node_name(own)
            ));
        }
        let may_have_left = has_pending_release(own) || own.join(JOB_FLAG_FILE).exists();
        if may_have_left && !launch.arguments.is_empty() {
            needy.push(own);
        }
    }
    let runs = stream::iter(needy).map(|own| clean_up_node(folder, &launch, own));
    let outcomes: Vec<Result<()>> = runs.buffered(AT_ONCE).collect().await;
    let failures: Vec<String> =
        outcomes.into_iter().filter_map(Result::err).map(|it| format!("{it:#}")).collect();
    if !failures.is_empty() {
        bail!("{}", failures.join("; "));
    }
    Ok(())
}

/// Call it before these folders are moved aside, after which no node would do their releases.
pub fn refuse_if_release_pending(folder: &Folder, node_folders: &[PathBuf]) -> Result<()> {
    let can_release = Launch::load(folder).is_ok_and(|launch| launch.duties().has_release());
    if let Some(own) = node_folders.iter().find(|own| can_release && has_pending_release(own)) {
        refuse!(
            "a release has not succeeded on {}, so what it started may still run; run `hmctl down` first",
            node_name(own)
        );
    }
    Ok(())
}

async fn clean_up_node(folder: &Folder, launch: &Launch, own: &Path) -> Result<()> {
    let name = node_name(own);
    let mut command = launch.command(&find_hmnode()?, folder, &name)?;
    command.arg("--clean-up").args(&launch.arguments);
    let mut command = tokio::process::Command::from(command);
    let exit = command.kill_on_drop(true).status();
    let log = own.join(LOG_FILE);
    let why = match tokio::time::timeout(launch.duties().stop_limit(), exit).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => last_error(&log).unwrap_or(status.to_string()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not finish".into(),
    };
    let step = if has_pending_release(own) { "a release" } else { "the clean-up" };
    Err(anyhow!(
        "{step} has not succeeded on {name} ({why}), so what it started may still run; see {}",
        log.display()
    ))
}
