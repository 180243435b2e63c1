//! `hmctl transfer`.

use anstream::println;
use anyhow::{Context, Result, anyhow, bail};
use hm_client::Client;
use hm_client::control::{Request, Status};
use hm_proto::policy::Ineligibility;
use hm_proto::timing::MAX_SPAN;
use hm_proto::types::Term;

use super::leader;
use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::failure::PendingRelease;
use crate::view::table;
use crate::wait::Wait;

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

    let stays = old.name == node.name && old.office.is_some_and(|it| !it.leaving);
    let above = if stays { Term(old.term.0 - 1) } else { old.term };
    let mut waiting = cluster.connect(node).await.with_context(unreachable)?;
    waiting.request(Request::AwaitLeadership { above }).await?;
    let status = tokio::select! {
        biased;
        Ok(status) = waiting.answer(MAX_SPAN) => status,
        error = failure(cluster, &mut client, name) => return Err(error),
    };
    let term = status.term;
    await_acquired(&mut client, status).await?;
    println!("{name} leads with term {term}");
    if old.duties.is_some_and(|duties| duties.release_pending) {
        let old = &cluster.topology.nodes[cluster.topology.find(&old.name)?];
        if let Ok(status) = cluster.ask(old, Request::Status).await {
            PendingRelease::check(&status)?;
        }
    }
    Ok(())
}

/// Waits until the new leader's hook has succeeded and its addresses are up, if it has any.
async fn await_acquired(client: &mut Client, mut status: Status) -> Result<()> {
    if !status.is_acquiring() {
        return Ok(());
    }
    // The node times its own hook, so this limit is only a backstop.
    let mut wait = Wait::at_most(MAX_SPAN);
    while status.is_acquiring() {
        wait.pause().await?;
        status = client.ask(Request::Status, ANSWER_LIMIT).await?;
    }
    match status.duties.and_then(|duties| duties.problem).filter(|_| status.office.is_none()) {
        Some(problem) => bail!("{} took over, and stepped down again: {problem}", status.name),
        None => Ok(()),
    }
}

/// Returns, with the reason, once the node is not going to take over.
async fn failure(cluster: &Cluster, client: &mut Client, name: &str) -> anyhow::Error {
    // Frequent looks would compete with the handover, which is mostly over before the first.
    let mut wait = Wait::at_most(cluster.lease() * OFFER_LEASES).every(cluster.lease());
    let mut state = String::new();
    while wait.pause().await.is_ok() {
        if let Err(error) = client.ask(Request::Status, ANSWER_LIMIT).await {
            return anyhow!("{name} went before it took over: {error}");
        }
        match leader::find(cluster).await {
            Ok(leader) if leader.office.is_some_and(|it| it.leaving) => wait.restart(),
            Ok(leader) => state = format!("{} leads", leader.name),
            Err(why) => state = why.to_string(),
        }
    }
    anyhow!(
        "{name} did not take over ({state}); see whether it is cut off, with `hmctl status {name}`"
    )
}
