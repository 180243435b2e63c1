//! Checking that this machine can carry out the duties, and finding what they need.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use hm_cli::duties::DutyFlags;
use hm_client::BadFile;

use crate::daemon::supervise::{DutyConfig, PendingReleaseFile, RunAs, SHELL};
use crate::daemon::user::User;
use crate::daemon::vip::Devices;
use crate::error::Error;

pub struct Setup {
    pub run_as: RunAs,
    pub duty: DutyConfig,
    pub devices: Option<Devices>,
}

impl Setup {
    /// It refuses what this machine cannot do.
    pub async fn new(flags: &DutyFlags, key: &Path, state_dir: &Path) -> Result<Self, Error> {
        let devices = match &flags.vip[..] {
            [] => None,
            vips => Some(Devices::find(vips).await?),
        };
        let user = flags.user.as_deref().map(User::find).transpose()?;
        if let Some(user) = &user {
            user.shut_out(key, state_dir)?;
        }
        let work_dir = flags.work_dir.as_ref().map(PathBuf::from);
        if let Some(folder) = work_dir.as_ref().filter(|it| !it.is_dir()) {
            make_work_dir(folder, user.as_ref()).map_err(|error| {
                BadFile::new(folder, error, "give a --work-dir that exists, or can be made")
            })?;
        }
        let run_as = RunAs { user, work_dir, drops_network_capabilities: devices.is_some() };
        let duty = DutyConfig {
            on_acquire: flags.on_acquire.clone(),
            on_release: flags.on_release.clone(),
            hook_timeout: flags.hook_timeout(),
            vips: devices.as_ref().map(|devices| devices.vips.clone()).unwrap_or_default(),
            pending_release: PendingReleaseFile::of(state_dir),
        };
        Ok(Self { run_as, duty, devices })
    }
}

fn make_work_dir(folder: &Path, user: Option<&User>) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    user.map_or(Ok(()), |user| user.give(folder))
}

/// Fails if the job, or the shell for the hooks or the check, is not there to be run.
pub fn find_programs(flags: &DutyFlags, job: &[OsString]) -> Result<(), BadFile> {
    if let Some(program) = job.first() {
        find("the job", program, flags.work_dir.as_deref().unwrap_or("."))?;
    }
    if flags.check.is_some() {
        find("the health check's shell", SHELL.as_ref(), "/")?;
    }
    if flags.has_hooks() {
        find("the hooks' shell", SHELL.as_ref(), "/")?;
    }
    Ok(())
}

fn find(what: &str, program: &OsStr, work_dir: &str) -> Result<(), BadFile> {
    let work_dir = std::path::absolute(work_dir).unwrap_or_default();
    if which::which_in(program, std::env::var_os("PATH"), work_dir).is_ok() {
        return Ok(());
    }
    let problem = format!("{what} cannot be found, or is not executable");
    let remedy =
        "give a program on the PATH or an executable file, with its arguments as separate words";
    Err(BadFile::new(program.as_ref(), problem, remedy))
}
