//! Checking that this machine can carry out the duties, and finding what they need.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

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
        let run_as = RunAs { user, work_dir, drops_network_capabilities: devices.is_some() };
        run_as.make_work_dir()?;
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

/// Fails if the job is not there to be run, or the shell cannot run a hook or the check.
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
    let lines = [
        ("--on-acquire", &flags.on_acquire),
        ("--on-release", &flags.on_release),
        ("--on-follow", &flags.on_follow),
        ("--check", &flags.check),
    ];
    for (flag, line) in lines {
        line.iter().try_for_each(|line| check_syntax(flag, line))?;
    }
    Ok(())
}

/// A mistake in a release hook would otherwise show only at the first handover, as a second copy.
fn check_syntax(flag: &str, line: &str) -> Result<(), BadFile> {
    let parsed = Command::new(SHELL).args(["-n", "-c", line]).output();
    let Some(refusal) = parsed.ok().filter(|parsed| !parsed.status.success()) else {
        return Ok(());
    };
    let said = String::from_utf8_lossy(&refusal.stderr);
    let problem = format!("it cannot read the line of {flag} ({})", said.trim());
    let remedy = "mend the line or, if it is for another shell, put it in a script";
    Err(BadFile::new(SHELL.as_ref(), problem, remedy))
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
