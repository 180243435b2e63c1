//! The `hmnode` program: a [`Node`] with a command line, signals and a log.

mod args;
mod logging;

use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Error, Node};
use args::Args;

/// Exits with 0 after an orderly stop, 2 for wrong usage or a bad file, and 1 otherwise.
pub fn main() -> ExitCode {
    let args = Args::parse();
    let log = logging::start(args.log_format, args.log_level);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Error::from).and_then(|runtime| runtime.block_on(run(args)));
    drop(log);
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::from(if matches!(error, Error::File { .. } | Error::UnknownNode(_)) { 2 } else { 1 })
}

async fn run(args: Args) -> Result<(), Error> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let node = Node::start(args.config())?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    node.stop().await;
    Ok(())
}
