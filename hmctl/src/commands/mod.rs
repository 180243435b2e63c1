//! One module for each command.

mod bootstrap;
pub mod change;
mod check;
pub mod dashboard;
pub mod deploy;
mod down;
mod drain;
pub mod generate;
pub mod history;
pub mod key;
pub mod kill;
pub mod leader;
pub mod pod;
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
    let open = async || anyhow::Ok(Cluster::open(folder)?.follow().await);
    match command {
        Command::Generate(args) => generate::run(folder, &args)?,
        Command::Check => check::run(&Cluster::open(folder)?)?,
        Command::Up(args) => up::run(folder, args).await?,
        Command::Down => down::run(folder).await?,
        Command::Status(args) => return status::run(&open().await?, &args).await,
        Command::Leader(args) => return leader::run(&open().await?, &args).await,
        Command::History(args) => history::run(&open().await?, &args).await?,
        Command::Transfer { node } => transfer::run(&open().await?, &node).await?,
        Command::KillLeader(args) => kill::leader(&open().await?, &args).await?,
        Command::Kill(args) => kill::nodes(&open().await?.naming(&args.nodes), &args).await?,
        Command::Start { nodes } => start::run(&open().await?.naming(&nodes), &nodes).await?,
        Command::Drain { nodes } => drain::run(&open().await?, &nodes, true).await?,
        Command::Undrain { nodes } => drain::run(&open().await?, &nodes, false).await?,
        Command::Add(args) => change::add(folder, &args).await?,
        Command::Remove { nodes } => change::remove(folder, &nodes).await?,
        Command::Apply { dry_run } => change::apply(folder, dry_run).await?,
        Command::Pull => change::pull(folder).await?,
        Command::Key(step) => key::run(folder, step).await?,
        Command::Bootstrap => bootstrap::run(&open().await?).await?,
        Command::Watch(args) => watch::run(open().await?, &args).await?,
        Command::Dashboard(args) => dashboard::run(open().await?, &args).await?,
        Command::Sim(args) => sim::run(&args)?,
        Command::Deploy(target) => deploy::run(folder, &target)?,
        Command::Pod(command) => pod::run(folder, command).await?,
        Command::Manual(manual) => manual.write(Args::command())?,
    }
    Ok(ExitCode::SUCCESS)
}
