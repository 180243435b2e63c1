//! The `hmnode` program: a [`Node`] with a command line, duties, a health check, HTTP and a log.

mod args;
mod clean_up;
mod duties;
mod http;
mod init;
mod logging;
mod metrics;
mod platform;
mod probe;
mod realtime;
mod schedule_file;
mod signals;
mod supervise;
mod user;
mod vip;
mod witness;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::future::pending;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::FromArgMatches;
use clap::error::ErrorKind;
use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::Signal;

use hm_cli::{Manual, inherited};
use hm_client::BadFile;
use hm_client::files::PARSED_VARIABLE;
use hm_proto::policy::Order;
use hm_proto::topology::Roster;

use crate::engine::Meter;
use crate::error::Error;
use crate::handle::Command;
use crate::net::listen::bind;
use crate::node::{Extras, Node};
use args::Args;
use duties::{DutyDriver, Setup};
use logging::Log;
use metrics::Metrics;
use platform::Watched;
use signals::Signals;
use supervise::{Children, HandoverAccess, SHELL, Supervisor, WATCHDOG_NAME, watchdog};
use witness::Role;

/// Enough open files for every connection that a node will hold, and the fewest that it can work with.
const WANTED_FILES: u64 = 1024;
const LEAST_FILES: u64 = 48;

/// The whole `hmnode` program. It exits with 0 after an orderly stop, 2 for wrong usage or a bad file, and 1 otherwise.
pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|name| name == WATCHDOG_NAME) {
        return watchdog::main(&words[1..]);
    }
    inherited::reset_process();
    let matches = inherited::parse_arguments(Args::with_variables(), &words);
    if let Ok(manual) = Manual::from_arg_matches(&matches) {
        return manual
            .write(Args::with_variables())
            .map_or_else(|bad| report(bad.into()), |()| ExitCode::SUCCESS);
    }
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Err(why) = args.duties.validate(&args.job) {
        clap::Error::raw(ErrorKind::ArgumentConflict, why + "\n").exit();
    }
    if std::process::id() == 1 && !args.probe {
        return init::run(&words).unwrap_or_else(|error| report(error.into()));
    }
    let outcome = raise_file_limit().and_then(|()| {
        let _log = Log::start(args.log_format, args.log_level, args.log_file.as_deref())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run(args));
        // Dropping it would wait for a write to a disk that hangs.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(Next::Exit(code)) => code,
        Ok(Next::Restart(role)) => report(role.restart(&words).into()),
        Err(error) => report(error),
    }
}

/// What the process does once its node has stopped.
enum Next {
    Exit(ExitCode),
    Restart(Role),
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
    _ = writeln!(io::stderr(), "{}error: {error}", if logging::is_journal() { "<3>" } else { "" });
    let is_bad_file =
        matches!(error, Error::File { .. } | Error::UnknownNode(_) | Error::Removed { .. });
    ExitCode::from(if is_bad_file { 2 } else { 1 })
}

async fn run(given: Args) -> Result<Next, Error> {
    if given.probe {
        return probe::run(given.config()?).await.map(Next::Exit);
    }
    let (signals, hangups) = Signals::install()?;
    let children = Children::start_reaping()?;
    if given.clean_up {
        // A witness's machine may lack what its flags name.
        let args = Role::at_start(&given).and_then(|role| role.arguments(&given)).unwrap_or(given);
        return clean_up::run(&args, children).await.map(|()| Next::Exit(ExitCode::SUCCESS));
    }
    match run_node(&given, signals, hangups, children.clone()).await {
        Ok(next) => Ok(next),
        Err(refusal) => Err(clean_up::before_refusing(&given, children, refusal).await),
    }
}

async fn run_node(
    given: &Args,
    mut signals: Signals,
    mut hangups: Signal,
    children: Children,
) -> Result<Next, Error> {
    let role = Role::at_start(given)?;
    let args = role.arguments(given)?;
    let (check, flags) = (args.check(), &args.duties);
    find_programs(&args)?;
    let http =
        args.http.map(bind).transpose()?.map(tokio::net::TcpListener::from_std).transpose()?;
    if check.is_some() || flags.has_hooks() || !args.job.is_empty() {
        supervise::adopt_orphans()?;
    }
    let mut config = args.config()?;
    let state_dir = config.state_dir.clone();
    let files = [config.topology.clone(), config.key_path()];
    let mut files = Watched::new(files.into_iter().filter(|_| args.watch_files).collect());
    let Setup { run_as, duty, devices } = Setup::new(flags, &config.key_path(), &state_dir).await?;
    // It must not lead beside what is left of its last life, or before it has looked at its devices.
    let has_leftovers =
        supervise::may_have_leftovers(&state_dir) || duty.releasable_term().is_some();
    let mut first_commands = vec![Command::Order(Order::Leftovers(has_leftovers))];
    if let Some(devices) = &devices {
        first_commands.push(Command::Device(devices.problem().await));
    }
    config.healthy &= role != Role::Witness;
    let metrics = Arc::new(Metrics::new());
    let recorder = metrics.clone();
    let (handover, will_file) = HandoverAccess::new()?;
    let extras = Extras {
        parsed: parsed_topology(),
        meter: Meter::new(move |it| recorder.record(it)),
        will_file: Some(will_file),
        prepare_thread: |lease| _ = realtime::is_short(lease).then(realtime::raise_priority),
        first_commands,
    };
    let node = Node::start_with(config, extras)?;
    let timetable = schedule_file::open(&state_dir, flags.schedule.as_ref())?;
    return_free_memory();
    tokio::spawn(realtime::await_short_lease(node.engine.clone()));
    let supervisor = Supervisor::new(node.name().into(), &state_dir, children, run_as, duty);
    let supervisor = tokio::select! {
        supervisor = supervisor => supervisor?,
        () = signals.stop() => return Ok(Next::Exit(ExitCode::SUCCESS)),
    };
    let engine = &node.engine;
    let duties =
        DutyDriver::new(engine, &supervisor, handover, &state_dir, flags, &args.job, timetable);
    if let Some(listener) = http {
        tokio::spawn(hm_cli::http::serve(
            listener,
            http::router(&node, metrics, duties.sessions.clone()),
        ));
    }
    tokio::spawn(platform::report(node.engine.clone()));

    let watching = async {
        match devices {
            Some(devices) => devices.watch(&node.engine).await,
            None => pending().await,
        }
    };
    let checking = async {
        if let Some(check) = &check {
            // The check ends with the engine, so that none is running when the daemon exits.
            tokio::select! {
                () = check.keep(&node, &supervisor) => {}
                () = engine.stopped() => {}
            }
        }
        pending().await
    };
    let reloading = async {
        loop {
            tokio::select! {
                _ = hangups.recv() => {}
                () = files.changed() => {}
            }
            // The engine logs a bad file.
            _ = node.reload().await;
            return_free_memory();
        }
    };
    let mut next_role = None;
    let stopping = async {
        next_role = tokio::select! {
            () = signals.stop() => None,
            role = role.next(&node, async || check_machine(given).await) => Some(role),
        };
        tokio::select! {
            () = node.stop() => pending().await,
            // The watchdog kills the job, and hands over.
            () = signals.interrupt() => std::process::exit(1),
        }
    };
    // Only the duties come to an end.
    let release_problem = tokio::select! {
        problem = duties.run() => problem?,
        () = watching => None,
        () = checking => None,
        () = reloading => None,
        () = stopping => None,
    };
    node.stop().await;
    // A daemon that restarts tries the release again by itself.
    if let Some(problem) = release_problem.filter(|_| next_role.is_none()) {
        tracing::error!(
            "exiting with its duties perhaps still running ({problem}); start it again, or run it with --clean-up"
        );
        return Ok(Next::Exit(ExitCode::FAILURE));
    }
    // If only another node has said so, nothing is stored that would refuse the next start.
    match node.engine.removed_by.get().filter(|_| node.engine.view().removal().is_none()) {
        Some(&version) => Err(Error::Removed { node: node.name().into(), version }),
        None => match next_role {
            // A signal that came while the node was stopping cancels the restart.
            Some(role) if signals.stop().now_or_never().is_none() => Ok(Next::Restart(role)),
            _ => Ok(Next::Exit(ExitCode::SUCCESS)),
        },
    }
}

/// Fails if a daemon with these arguments could not carry out its duties here.
async fn check_machine(args: &Args) -> Result<(), Error> {
    if args.witness {
        let why = "it was started with --witness; deploy it again, or start it with the duties";
        return Err(Error::Unfit(why.into()));
    }
    find_programs(args)?;
    let config = args.config()?;
    Setup::new(&args.duties, &config.key_path(), &config.state_dir).await.map(drop)
}

fn find_programs(args: &Args) -> Result<(), BadFile> {
    if let Some(program) = args.job.first() {
        find("the job", program, args.duties.work_dir.as_deref().unwrap_or("."))?;
    }
    if args.duties.check.is_some() {
        find("the health check's shell", SHELL.as_ref(), "/")?;
    }
    if args.duties.has_hooks() {
        find("the hooks' shell", SHELL.as_ref(), "/")?;
    }
    Ok(())
}

fn parsed_topology() -> Option<(Arc<Roster>, File)> {
    std::env::var_os(PARSED_VARIABLE).filter(|version| version == env!("CARGO_PKG_VERSION"))?;
    let (mut file, mut bytes) = (File::open("/proc/self/fd/0").ok()?, Vec::new());
    file.read_to_end(&mut bytes).ok()?;
    Some((Roster::unpack(bytes).ok()?, file))
}

fn find(what: &str, program: &OsStr, work_dir: &str) -> Result<(), BadFile> {
    which::which_in(program, std::env::var_os("PATH"), std::path::absolute(work_dir).unwrap_or_default()).map(drop).map_err(|_| {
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
