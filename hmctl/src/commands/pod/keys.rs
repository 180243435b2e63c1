//! `hmctl pod keys`: which keys the nodes have, for an `hmctl key` that cannot dial them.

use anstream::println;
use anyhow::{Result, bail};

use crate::cluster::{Clients, Cluster};
use crate::commands::deploy::HeldKeys;

pub async fn run(cluster: &Cluster) -> Result<()> {
    let survey = cluster.survey(&mut Clients::default()).await;
    if survey.statuses().count() < survey.quorum() {
        bail!("a majority must answer, but {}", survey.trouble().unwrap_or_default());
    }
    let by_node = survey.statuses().map(|(_, it)| (it.name.clone(), it.keys.clone())).collect();
    println!("{}", serde_json::to_string(&HeldKeys { by_node })?);
    Ok(())
}
