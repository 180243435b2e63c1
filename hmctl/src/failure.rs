//! Errors and exit codes: 1 if the cluster is not in the state asked for, 2 for wrong usage.

use std::process::ExitCode;

use hm_proto::topology::UnknownNode;

use crate::view::style::BAD;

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

pub fn report(error: &anyhow::Error) -> ExitCode {
    anstream::eprintln!("{BAD}error:{BAD:#} {error:#}");
    let bad_file = error.is::<hm_client::BadFile>();
    ExitCode::from(if bad_file || error.is::<Usage>() || error.is::<UnknownNode>() { 2 } else { 1 })
}
