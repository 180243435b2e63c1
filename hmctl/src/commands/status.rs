//! `hmctl status`.

use std::process::ExitCode;

use anstream::{print, println};
use anyhow::Result;

use crate::cluster::{Clients, Cluster};
use crate::view::{json, status};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Show this one node in detail, and exit with 1 also if it does not answer
    #[arg(value_name = "NODE")]
    node: Option<String>,

    /// Draw the mesh, and show positions, links and the last election
    #[arg(long)]
    mesh: bool,

    /// List every node, even of over 150
    #[arg(long)]
    all: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(cluster: &Cluster, args: &Args) -> Result<ExitCode> {
    let only = args.node.as_deref().map(|query| cluster.topology.find(query)).transpose()?;
    let survey = cluster.survey(&mut Clients::default()).await;
    match (args.json, only) {
        (true, _) => println!("{}", serde_json::to_string_pretty(&json::cluster(&survey, only))?),
        (false, Some(index)) => print!("{}", status::node(&survey, index)),
        (false, None) => print!("{}", status::cluster(&survey, args.mesh, args.all)),
    }
    let answers = only.is_none_or(|index| survey.status(index).is_some());
    Ok(if survey.agreed_leader().is_some() && answers {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
