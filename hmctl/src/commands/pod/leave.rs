//! `hmctl pod leave`: keeping a pod that is scaled away alive until its node has been removed.
//!
//! Kubernetes ends every surplus pod at once, and they may be most of the members. If they exited
//! first, the rest would have no majority with which to remove them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hm_client::control::Request;
use hm_proto::topology::{Roster, Topology};

use super::api::Object;
use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::commands::deploy::LEAVE_LIMIT;
use crate::folder::Folder;
use crate::wait::Wait;

/// Between two proposals.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long the leader has to begin the change, once it has been proposed.
const PROPOSAL_LIMIT: Duration = Duration::from_secs(5);

pub async fn run(folder: &Folder, config_map: &str, host: &str) -> Result<()> {
    let wanted = wanted_topology(config_map)?;
    let cluster = Cluster::open(folder)?;
    let Some(own) = cluster.topology.nodes.iter().find(|node| node.address.host == host) else {
        return Ok(());
    };
    let stays = wanted.nodes.iter().any(|node| node.name == own.name);
    let is_another_cluster = wanted.settings.cluster_id != cluster.topology.settings.cluster_id;
    if stays || is_another_cluster {
        return Ok(());
    }
    let mut own = own.clone();
    own.address.host = "127.0.0.1".into();
    let roster = Roster::new(&wanted);
    let mut wait = Wait::at_most(LEAVE_LIMIT).every(RETRY_PAUSE);
    // A node that has been removed exits, and then cannot be dialled.
    while let Ok(mut client) = cluster.connect(&own).await {
        let status = client.ask(Request::Status, ANSWER_LIMIT).await?;
        if status.configuration.version >= wanted.settings.version {
            break;
        }
        let may_forward = true;
        _ = client.propose(&roster, may_forward, PROPOSAL_LIMIT).await;
        if wait.pause().await.is_err() {
            bail!("{} is still a member; see `hmctl status` in another pod", own.name);
        }
    }
    Ok(())
}

/// A pod that is ending no longer has its files renewed, so this asks the API server.
fn wanted_topology(config_map: &str) -> Result<Topology> {
    let found = Object::new("configmaps", config_map)?.get()?;
    let text = found["data"]["topology.toml"].as_str();
    Ok(text.context("the ConfigMap has no topology.toml")?.parse()?)
}
