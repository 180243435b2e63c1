//! The `hmnode` program: a [`Node`] with a command line, a job, a health check, HTTP and a log.

mod args;
pub mod http;
mod logging;
mod manual;
mod probe;
mod supervise;

use std::ffi::{OsStr, OsString};
use std::future::pending;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};

use crate::node::bind;
use crate::{Error, Node};
use args::Args;
pub use args::{STOP_GRACE, ip_and_port};
pub use manual::Manual;
use supervise::{Supervisor, check, job, watchdog};

/// Exits with 0 after an orderly stop, 2 for wrong usage or a bad file, and 1 otherwise.
pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|name| name == watchdog::NAME) {
        return watchdog::main(&words[1..]);
    }
    let matches = Args::command().get_matches_from(words);
    if let Ok(manual) = Manual::from_arg_matches(&matches) {
        return manual.write(Args::command()).map_or_else(report, |()| ExitCode::SUCCESS);
    }
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let log = logging::start(args.log_format, args.log_level);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Error::from).and_then(|runtime| runtime.block_on(run(args)));
    drop(log);
    outcome.unwrap_or_else(report)
}

fn report(error: Error) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::from(if matches!(error, Error::File { .. } | Error::UnknownNode(_)) { 2 } else { 1 })
}

async fn run(args: Args) -> Result<ExitCode, Error> {
    if args.probe {
        return probe::run(args.config()?).await;
    }
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let check = args.check();
    args.job.first().map(|program| find("the job", program)).transpose()?;
    check.as_ref().map(|_| find("the health check's shell", check::SHELL.as_ref())).transpose()?;
    let http =
        args.http.map(bind).transpose()?.map(tokio::net::TcpListener::from_std).transpose()?;
    let node = Node::start(args.config()?)?;
    return_free_memory();
    let supervisor = (check.is_some() || !args.job.is_empty())
        .then(|| Supervisor::new(node.name()))
        .transpose()?;
    if let Some(listener) = http {
        tokio::spawn(http::serve(listener, http::router(node.engine.clone())));
    }
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the node is ready: {error}");
    }

    let work = async {
        match supervisor.as_ref().filter(|_| !args.job.is_empty()) {
            Some(supervisor) => job::keep(&node, supervisor, &args.job, args.stop_grace).await,
            None => node.engine.stopped().await,
        }
    };
    let checking = async {
        match check.as_ref().zip(supervisor.as_ref()) {
            Some((check, supervisor)) => check.keep(&node, supervisor).await,
            None => pending().await,
        }
    };
    let signals = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tokio::select! {
            () = node.stop() => pending().await,
            // With no release, the watchdog kills the job and the lease runs out.
            _ = interrupt.recv() => std::process::exit(1),
        }
    };
    tokio::select! {
        () = work => {}
        () = checking => {}
        () = signals => {}
    }
    node.stop().await;
    Ok(ExitCode::SUCCESS)
}

fn find(what: &str, program: &OsStr) -> Result<(), Error> {
    which::which(program).map(drop).map_err(|_| {
        let remedy = "give a program on the PATH or an executable file, with its arguments as separate words";
        Error::file(program.as_ref(), format!("{what} cannot be found, or is not executable"), remedy)
    })
}

/// Parsing a large topology takes megabytes for a moment, which glibc would otherwise keep.
fn return_free_memory() {
    // SAFETY: it takes no pointers, and may be called at any time.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}
