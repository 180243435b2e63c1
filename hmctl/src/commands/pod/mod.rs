//! `hmctl pod`: what the pods of `hmctl deploy kubernetes` run beside their nodes.

mod api;
mod keys;
mod leave;
mod steer;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::folder::Folder;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Point a Service at this pod whenever its node leads
    Steer {
        service: String,
        #[arg(long, env = "POD_NAME")]
        pod: String,
    },
    /// If a ConfigMap's topology lacks this pod, see that change through
    Leave {
        config_map: String,
        #[arg(long, env = "HM_NODE_AT")]
        host: String,
    },
    /// Print the fingerprints of the keys that each node has
    Keys,
}

pub async fn run(folder: &Folder, command: Command) -> Result<()> {
    match command {
        Command::Steer { service, pod } => steer::run(&service, pod).await,
        Command::Leave { config_map, host } => leave::run(folder, &config_map, &host).await,
        Command::Keys => keys::run(&Cluster::open(folder)?.follow().await).await,
    }
}
