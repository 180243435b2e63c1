//! Errors and exit codes: 1 if the cluster is not in the state asked for, 2 for wrong usage.

use std::process::ExitCode;

use hm_client::BadFile;
use hm_client::control::Status;
use hm_proto::topology::{Twins, UnknownNode};

use crate::view::style::BAD;

/// `hmnode` has the same.
pub const USAGE_EXIT_CODE: u8 = 2;
/// A node's error is among this many of its log's last lines.
const ERROR_LINES: usize = 10;

/// Wrong usage, or a bad file. Make one with [`refuse`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Returns a [`Usage`] error, which should name the cause and the remedy.
macro_rules! refuse {
    ($($text:tt)*) => {
        return Err($crate::failure::Usage(format!($($text)*)).into())
    };
}
pub(crate) use refuse;

#[derive(Debug, thiserror::Error)]
#[error("a release has not succeeded on {node}, so what it started may still run ({detail})")]
pub struct PendingRelease {
    pub node: String,
    /// Why not, or where to find that out.
    pub detail: String,
}

impl PendingRelease {
    /// Fails if the node has stopped leading, and its release has not succeeded.
    pub fn check(status: &Status) -> Result<(), Self> {
        let is_follower = status.office.is_none();
        let duties = status.duties.as_ref().filter(|it| it.release_pending && is_follower);
        let Some(duties) = duties else { return Ok(()) };
        let detail = duties.problem.clone().unwrap_or("it is still under way".into());
        Err(Self { node: status.name.clone(), detail })
    }
}

/// The error with which a node has exited.
pub fn error_in_log(log: &str) -> Option<&str> {
    log.lines().rev().take(ERROR_LINES).find_map(|line| line.strip_prefix("error: "))
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    anstream::eprintln!("{BAD}error:{BAD:#} {error:#}");
    let is_usage = error.is::<Usage>()
        || error.is::<BadFile>()
        || error.is::<UnknownNode>()
        || error.is::<Twins>();
    if is_usage { ExitCode::from(USAGE_EXIT_CODE) } else { ExitCode::FAILURE }
}
