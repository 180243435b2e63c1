//! `hmctl drain` and `hmctl undrain`.

use std::collections::BTreeMap;
use std::time::Instant;

use anstream::println;
use anyhow::{Context, Result, bail};
use hm_client::control::Request;
use hm_proto::policy::Ineligibility;

use crate::cluster::{ANSWER_LIMIT, Clients, Cluster};
use crate::survey::Survey;
use crate::view::{table, warn};

pub async fn run(cluster: &Cluster, queries: &[String], drained: bool) -> Result<()> {
    let indices = cluster.find_all(queries)?;
    // The lowest go first, so that leadership is not handed to a node that is about to be drained.
    let mut nodes: Vec<_> = indices.iter().map(|&index| &cluster.topology.nodes[index]).collect();
    nodes.sort_by_key(|node| node.rank());
    for node in nodes {
        let asked = async {
            let mut client = cluster.connect(node).await?;
            if !drained {
                client.ask(Request::ResetBackOff, ANSWER_LIMIT).await?;
            }
            client.ask(Request::Drain(drained), ANSWER_LIMIT).await
        };
        asked
            .await
            .with_context(|| format!("{} must be running for this; start it first", node.name))?;
    }

    // The time limit runs only once the names have been looked up, and the job has stopped.
    let (mut since, mut stored) = (None, BTreeMap::new());
    let done = |survey: &Survey| {
        // A node may exit once it has stored the change.
        for &index in &indices {
            stored.extend(survey.status(index).filter(|s| s.saved).map(|s| (index, s.clone())));
        }
        if drained && survey.leader.is_some_and(|leader| indices.contains(&leader)) {
            since = None;
            return Ok(false);
        }
        let late = since.get_or_insert_with(Instant::now).elapsed() > cluster.lease() * 10;
        let Some(&index) = indices.iter().find(|index| !stored.contains_key(index)) else {
            return Ok(survey.is_settled() || !survey.can_elect() || late);
        };
        let name = &survey.node(index).name;
        match survey.status(index) {
            _ if !late => Ok(false),
            None => bail!("{name} went before it confirmed the change; start it, and try again"),
            Some(_) => {
                bail!("{name} has not stored the change, so a restart will undo it; check its disk")
            }
        }
    };
    let survey = cluster.survey_until(&mut Clients::default(), done).await?;
    for status in stored.values() {
        match status
            .bar
            .filter(|&why| why != Ineligibility::Drained)
            .and(table::ineligibility(status))
        {
            _ if drained => println!("{} is drained", status.name),
            Some(why) => println!("{} is undrained, but still ineligible: {why}", status.name),
            None => println!("{} is eligible", status.name),
        }
    }
    match survey.agreed_leader() {
        Some(leader) => println!("{} leads with term {}", survey.node(leader).name, survey.term),
        None => warn(format!("there is no leader: {}", survey.trouble().unwrap_or_default())),
    }
    Ok(())
}
