//! One life of the daemon: it starts the node, attends to it, and ends when its duties have.

use std::convert::Infallible;
use std::future::pending;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::FutureExt;
use hm_proto::policy::Order;
use tokio::net::TcpListener;
use tokio::signal::unix::Signal;
use tracing::error;

use super::args::{Args, parsed_topology};
use super::duties::{DutyDriver, Setup, find_programs};
use super::metrics::Metrics;
use super::platform::{self, Watched};
use super::signals::Signals;
use super::supervise::check::Check;
use super::supervise::{self, Children, HandoverAccess, Supervisor};
use super::vip::Devices;
use super::witness::Role;
use super::{http, realtime, schedule_file};
use crate::engine::Meter;
use crate::error::Error;
use crate::handle::Command;
use crate::net::listen::bind;
use crate::node::{Extras, Node};

/// What the process does once its node has stopped.
pub enum Next {
    Exit(ExitCode),
    Restart(Role),
}

pub async fn run(
    given: &Args,
    mut signals: Signals,
    hangups: Signal,
    children: Children,
) -> Result<Next, Error> {
    // All that can be refused comes before the node joins the cluster.
    let role = Role::at_start(given)?;
    let args = role.arguments(given)?;
    let flags = &args.duties;
    find_programs(flags, &args.job)?;
    let http = args.http.map(bind).transpose()?.map(TcpListener::from_std).transpose()?;
    if flags.check.is_some() || flags.has_hooks() || !args.job.is_empty() {
        supervise::adopt_orphans()?;
    }
    let mut config = args.config()?;
    config.healthy &= role != Role::Witness;
    let state_dir = config.state_dir.clone();
    let files = [config.topology.clone(), config.key_path()];
    let files = Watched::new(files.into_iter().filter(|_| args.watch_files).collect());
    let setup = Setup::new(flags, &config.key_path(), &state_dir).await?;

    let metrics = Arc::new(Metrics::new());
    let recorder = metrics.clone();
    let (handover, handover_file) = HandoverAccess::new()?;
    let extras = Extras {
        parsed: parsed_topology(),
        meter: Meter::new(move |it| recorder.record(it)),
        handover_file: Some(handover_file),
        prepare_thread: |lease| _ = realtime::is_short(lease).then(realtime::raise_priority),
        first_commands: first_commands(&setup, &state_dir).await,
    };
    let node = Node::start_with(config, extras)?;
    let engine = &node.engine;
    let timetable = schedule_file::open(&state_dir, flags.schedule.as_ref())?;
    return_free_memory();
    tokio::spawn(realtime::await_short_lease(engine.clone()));

    let Setup { run_as, duty, devices } = setup;
    let supervisor = tokio::select! {
        made = Supervisor::new(node.name().into(), &state_dir, children, run_as, duty) => made?,
        () = signals.stop() => return Ok(Next::Exit(ExitCode::SUCCESS)),
    };
    let addresses = devices.as_ref().map(|it| it.placed.clone()).unwrap_or_default().subscribe();
    let duties =
        DutyDriver::new(engine, &supervisor, handover, addresses, flags, &args.job, timetable);
    if let Some(listener) = http {
        let router = http::router(&node, metrics, duties.sessions.clone());
        tokio::spawn(hm_cli::http::serve(listener, router));
    }
    tokio::spawn(platform::report(engine.clone()));

    let mut next_role = None;
    let release_problem = tokio::select! {
        problem = duties.run() => problem?,
        never = watch_devices(devices, &node) => match never {},
        never = keep_checking(args.check(), &node, &supervisor) => match never {},
        never = keep_reloading(&node, hangups, files) => match never {},
        never = stop_when_due(&node, &mut signals, given, role, &mut next_role) => match never {},
    };
    node.stop().await;
    // A signal that came while the node was stopping cancels the restart.
    let next_role = next_role.filter(|_| signals.stop().now_or_never().is_none());
    conclude(&node, next_role, release_problem)
}

/// The node must not lead beside what is left of its last life, or with a device that is down.
async fn first_commands(setup: &Setup, state_dir: &Path) -> Vec<Command> {
    let has_leftovers =
        supervise::may_have_leftovers(state_dir) || setup.duty.releasable_term().is_some();
    let mut commands = vec![Command::Order(Order::Leftovers(has_leftovers))];
    if let Some(devices) = &setup.devices {
        commands.push(Command::Device(devices.problem().await));
    }
    commands
}

async fn watch_devices(devices: Option<Devices>, node: &Node) -> Infallible {
    if let Some(devices) = devices {
        devices.watch(&node.engine).await;
    }
    pending().await
}

/// The check ends with the engine, so that none is running when the daemon exits.
async fn keep_checking(check: Option<Check>, node: &Node, supervisor: &Supervisor) -> Infallible {
    if let Some(check) = check {
        tokio::select! {
            () = check.keep(node, supervisor) => {}
            () = node.engine.stopped() => {}
        }
    }
    pending().await
}

async fn keep_reloading(node: &Node, mut hangups: Signal, mut files: Watched) -> Infallible {
    loop {
        tokio::select! {
            _ = hangups.recv() => {}
            () = files.changed() => {}
        }
        // The engine logs a bad file.
        _ = node.reload().await;
        return_free_memory();
    }
}

/// Stops the node at a signal, or when it must restart in the role that is put in `next_role`.
async fn stop_when_due(
    node: &Node,
    signals: &mut Signals,
    given: &Args,
    role: Role,
    next_role: &mut Option<Role>,
) -> Infallible {
    *next_role = tokio::select! {
        () = signals.stop() => None,
        role = role.next(node, async || check_machine(given).await) => Some(role),
    };
    tokio::select! {
        () = node.stop() => pending().await,
        // The watchdog kills the job, and hands over.
        () = signals.interrupt() => std::process::exit(1),
    }
}

fn conclude(
    node: &Node,
    next_role: Option<Role>,
    release_problem: Option<String>,
) -> Result<Next, Error> {
    // A daemon that restarts tries the release again by itself.
    if let Some(problem) = release_problem.filter(|_| next_role.is_none()) {
        error!(
            "exiting with its duties perhaps still running ({problem}); start it again, or run it with --clean-up"
        );
        return Ok(Next::Exit(ExitCode::FAILURE));
    }
    // If only another node has said so, nothing is stored that would refuse the next start.
    if let Some(&version) = node.engine.removed_by.get()
        && node.engine.view().removal().is_none()
    {
        return Err(Error::Removed { node: node.name().into(), version });
    }
    Ok(next_role.map_or(Next::Exit(ExitCode::SUCCESS), Next::Restart))
}

/// Fails if a daemon with these arguments could not carry out its duties here.
async fn check_machine(args: &Args) -> Result<(), Error> {
    if args.witness {
        let why = "it was started with --witness; deploy it again, or start it with the duties";
        return Err(Error::Unfit(why.into()));
    }
    find_programs(&args.duties, &args.job)?;
    let config = args.config()?;
    Setup::new(&args.duties, &config.key_path(), &config.state_dir).await.map(drop)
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
