//! `hmctl bootstrap`.

use anstream::{eprintln, println};
use anyhow::{Context, Result, bail};
use hm_client::control::Request;

use crate::cluster::{Clients, Cluster};
use crate::names::names;
use crate::survey::Survey;
use crate::view::warn;

/// How long to wait for the leader afterwards.
const ELECTION_LEASES: u32 = 20;

pub async fn run(cluster: &Cluster) -> Result<()> {
    let mut clients = Clients::default();
    let survey = cluster.survey(&mut clients).await;
    if let Some((_, status)) = survey.statuses().find(|(_, status)| status.leader.is_some()) {
        let leader = status.leader.as_ref().map_or("", |leader| &leader.name);
        bail!(
            "{} hears a leader, {leader}, so nothing was done; empty nodes learn from it",
            status.name
        );
    }
    let answering = survey.statuses().count();
    let quorum = survey.quorum();
    if answering < quorum {
        bail!(
            "only {answering} nodes answer, and a majority is {quorum}, so nothing was done; start more"
        );
    }
    let empty = survey.empty();
    if survey.are_enough() && !survey.can_elect() {
        bail!(
            "no node is eligible, which this would not mend, so nothing was done; see `hmctl status`"
        );
    } else if survey.are_enough() {
        eprintln!("These nodes can elect a leader by themselves, so nothing was changed");
    } else {
        warn(format!(
            "this takes your word that {} have forgotten no term. If any was wiped and {} knew of a \
             later term, terms can repeat; reset the fence of any store that checks them",
            names(&cluster.topology, &empty),
            names(&cluster.topology, &survey.missing())
        ));
        for node in empty.iter().map(|&index| survey.node(index)) {
            let asked = cluster.ask(node, Request::Bootstrap).await;
            asked
                .with_context(|| format!("{} has stopped answering; run this again", node.name))?;
        }
    }
    let limit = cluster.lease() * ELECTION_LEASES;
    let survey =
        cluster.survey_until(&mut clients, limit, |it: &Survey| Ok(it.is_settled())).await?;
    let Some(leader) = survey.agreed_leader() else {
        bail!("there is still no leader: {}", survey.trouble().unwrap_or_default());
    };
    println!("{} leads with term {}", survey.node(leader).name, survey.term);
    Ok(())
}
