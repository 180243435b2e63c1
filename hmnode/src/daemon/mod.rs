//! The `hmnode` program: a [`Node`] with a command line, a job, a health check, HTTP and a log.

mod args;
mod http;
mod logging;
mod metrics;
mod probe;
mod realtime;
mod signals;
mod supervise;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::future::pending;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use hm_cli::{Manual, inherited};
use hm_client::BadFile;
use hm_client::files::PARSED_VARIABLE;
use hm_proto::topology::Roster;

use crate::engine::Meter;
use crate::error::Error;
use crate::net::listen::bind;
use crate::node::{Extras, Node};
use args::Args;
use logging::Log;
use metrics::Metrics;
use signals::Signals;
use supervise::{Children, Supervisor, Testament, check, job, watchdog};

/// Enough open files for every connection that a node will hold, and the fewest that it can work with.
const WANTED_FILES: u64 = 1024;
const LEAST_FILES: u64 = 48;

/// The whole `hmnode` program. It exits with 0 after an orderly stop, 2 for wrong usage or a bad file, and 1 otherwise.
pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|name| name == watchdog::NAME) {
        return watchdog::main(&words[1..]);
    }
    inherited::reset_process();
    let matches = inherited::parse_arguments(Args::command(), words);
    if let Ok(manual) = Manual::from_arg_matches(&matches) {
        return manual
            .write(Args::command())
            .map_or_else(|bad| report(bad.into()), |()| ExitCode::SUCCESS);
    }
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = raise_file_limit().and_then(|()| {
        let _log = Log::start(args.log_format, args.log_level, args.log_file.as_deref())?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(args))
    });
    outcome.unwrap_or_else(report)
}

fn raise_file_limit() -> Result<(), Error> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = WANTED_FILES.min(maximum.unwrap_or(u64::MAX));
    if wanted < LEAST_FILES {
        let problem = format!("a node needs {LEAST_FILES} open files, and may have {wanted}");
        return Err(io::Error::other(problem).into());
    }
    let current = current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum }).map_err(io::Error::from)?)
}

fn report(error: Error) -> ExitCode {
    _ = writeln!(io::stderr(), "error: {error}");
    let is_bad_file =
        matches!(error, Error::File { .. } | Error::UnknownNode(_) | Error::Removed { .. });
    ExitCode::from(if is_bad_file { 2 } else { 1 })
}

async fn run(args: Args) -> Result<ExitCode, Error> {
    if args.probe {
        return probe::run(args.config()?).await;
    }
    let ((mut signals, mut hangups), children) = (Signals::install()?, Children::start_reaping()?);
    let check = args.check();
    args.job.first().map(|program| find("the job", program)).transpose()?;
    check.as_ref().map(|_| find("the health check's shell", check::SHELL.as_ref())).transpose()?;
    let http =
        args.http.map(bind).transpose()?.map(tokio::net::TcpListener::from_std).transpose()?;
    if check.is_some() || !args.job.is_empty() {
        supervise::adopt_orphans()?;
    }
    let mut config = args.config()?;
    let state_dir = config.state_dir.clone();
    // It must not lead beside what is left of its own last job.
    config.healthy &= !supervise::may_have_leftovers(&state_dir);
    let metrics = Arc::new(Metrics::new());
    let recorder = metrics.clone();
    let (testament, will_file) = Testament::new()?;
    let extras = Extras {
        parsed: parsed_topology(),
        meter: Meter::new(move |it| recorder.record(it)),
        will_file: Some(will_file),
        prepare_thread: |lease| _ = realtime::is_short(lease).then(realtime::raise_priority),
    };
    let node = Node::start_with(config, extras)?;
    return_free_memory();
    tokio::spawn(realtime::await_short_lease(node.engine.clone()));
    let supervisor = tokio::select! {
        supervisor = Supervisor::new(&node, &state_dir, children, testament) => supervisor?,
        () = signals.stop() => return Ok(ExitCode::SUCCESS),
    };
    if check.is_none() {
        node.set_healthy(Ok(()));
    }
    if let Some(listener) = http {
        tokio::spawn(hm_cli::http::serve(listener, http::router(&node, metrics)));
    }
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        warn!("cannot tell systemd that the node is ready: {error}");
    }

    let work = job::keep(&node, &supervisor, &args.job, args.stop_grace);
    let checking = async {
        match &check {
            Some(check) => check.keep(&node, &supervisor).await,
            None => pending().await,
        }
    };
    let reloading = async {
        while hangups.recv().await.is_some() {
            // The engine logs a bad file.
            _ = node.reload().await;
            return_free_memory();
        }
    };
    let signals = async {
        signals.stop().await;
        tokio::select! {
            () = node.stop() => pending().await,
            // The watchdog kills the job, and hands over.
            () = signals.interrupt() => std::process::exit(1),
        }
    };
    tokio::select! {
        () = work => {}
        () = checking => {}
        () = reloading => {}
        () = signals => {}
    }
    node.stop().await;
    // If only another node has said so, nothing is stored that would refuse the next start.
    match node.engine.removed_by.get().filter(|_| node.engine.view().removal().is_none()) {
        Some(&version) => Err(Error::Removed { node: node.name().into(), version }),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn parsed_topology() -> Option<(Arc<Roster>, File)> {
    std::env::var_os(PARSED_VARIABLE).filter(|version| version == env!("CARGO_PKG_VERSION"))?;
    let (mut file, mut bytes) = (File::open("/proc/self/fd/0").ok()?, Vec::new());
    file.read_to_end(&mut bytes).ok()?;
    Some((Roster::unpack(bytes).ok()?, file))
}

fn find(what: &str, program: &OsStr) -> Result<(), BadFile> {
    which::which(program).map(drop).map_err(|_| {
        let remedy = "give a program on the PATH or an executable file, with its arguments as separate words";
        BadFile::new(program.as_ref(), format!("{what} cannot be found, or is not executable"), remedy)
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
