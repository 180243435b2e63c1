//! `hmctl transfer`.

use std::time::Instant;

use anstream::println;
use anyhow::{Context, Result, anyhow, bail};
use hm_client::control::Request;
use hm_proto::policy::Ineligibility;
use hm_proto::types::Term;

use super::leader;
use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::view::table;

/// The node's offer has run out by then, unless the leader has taken it and is stopping its job.
const OFFER_LEASES: u32 = 6;

pub async fn run(cluster: &Cluster, query: &str) -> Result<()> {
    let node = &cluster.topology.nodes[cluster.topology.find(query)?];
    let name = &node.name;
    let unreachable = || format!("{name} must be running for this; start it first");
    let mut client = cluster.connect(node).await.with_context(unreachable)?;
    let status = client.ask(Request::ResetBackOff, ANSWER_LIMIT).await.with_context(unreachable)?;
    if let (Some(bar), Some(why)) = (status.bar, table::ineligibility(&status)) {
        let remedy = match bar {
            Ineligibility::Drained => format!("run `hmctl undrain {name}` first"),
            _ => "mend that, or choose another node".into(),
        };
        bail!("{name} cannot lead: {why}; {remedy}");
    }
    let old = leader::find(cluster)
        .await
        .map_err(|why| anyhow!("there is no leader to take over from: {why}"))?;
    client.ask(Request::TakeOver, ANSWER_LIMIT).await.with_context(unreachable)?;

    let (mut waiting, mut since) =
        (cluster.connect(node).await.with_context(unreachable)?, Instant::now());
    let stays = old.name == node.name && old.office.is_some_and(|it| !it.leaving);
    waiting
        .request(Request::AwaitLeadership { above: Term(old.term.0 - u64::from(stays)) })
        .await?;
    loop {
        if let Ok(status) = waiting.answer(cluster.lease()).await {
            println!("{name} leads with term {}", status.term);
            return Ok(());
        }
        client
            .ask(Request::Status, ANSWER_LIMIT)
            .await
            .with_context(|| format!("{name} went before it took over"))?;
        let now = leader::find(cluster).await;
        if now.as_ref().is_ok_and(|it| it.office.is_some_and(|it| it.leaving)) {
            since = Instant::now();
        } else if since.elapsed() > cluster.lease() * OFFER_LEASES {
            let state = now.map_or_else(|why| why, |it| format!("{} leads", it.name));
            bail!(
                "{name} did not take over ({state}); see whether it is cut off, with `hmctl status {name}`"
            );
        }
    }
}
