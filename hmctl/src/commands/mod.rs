//! One module for each command.

mod bootstrap;
mod check;
pub mod dashboard;
pub mod deploy;
mod down;
mod drain;
pub mod generate;
pub mod kill;
pub mod leader;
pub mod sim;
mod start;
pub mod status;
mod transfer;
pub mod up;
pub mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Args, Command};
use crate::cluster::Cluster;
use crate::folder::Folder;

pub fn run(Args { dir, command }: Args) -> Result<ExitCode> {
    // One connection a node is more than the usual soft limit allows in a large cluster.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(&Folder(dir), command));
    // A name lookup may be hanging.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(folder: &Folder, command: Command) -> Result<ExitCode> {
    let open = || Cluster::open(folder);
    match command {
        Command::Generate(args) => generate::run(folder, &args)?,
        Command::Check => check::run(&open()?)?,
        Command::Up(args) => up::run(folder, args).await?,
        Command::Down => down::run(folder).await?,
        Command::Status(args) => return status::run(&open()?, &args).await,
        Command::Leader(args) => return leader::run(&open()?, &args).await,
        Command::Transfer { node } => transfer::run(&open()?, &node).await?,
        Command::KillLeader(args) => kill::leader(&open()?, &args).await?,
        Command::Kill(args) => kill::nodes(&open()?, &args).await?,
        Command::Start { nodes } => start::run(&open()?, &nodes).await?,
        Command::Drain { nodes } => drain::run(&open()?, &nodes, true).await?,
        Command::Undrain { nodes } => drain::run(&open()?, &nodes, false).await?,
        Command::Bootstrap => bootstrap::run(&open()?).await?,
        Command::Watch(args) => watch::run(&open()?, &args).await?,
        Command::Dashboard(args) => dashboard::run(open()?, &args).await?,
        Command::Sim(args) => sim::run(&args)?,
        Command::Deploy(target) => deploy::run(folder, &target)?,
        Command::Manual(manual) => manual.write(Args::command())?,
    }
    Ok(ExitCode::SUCCESS)
}
