//! Waiting for a cluster that has just been started to agree on the right leader.

use std::time::{Duration, Instant};

use anstream::eprintln;
use anyhow::{Result, bail};
use hm_client::control::{Request, Status};
use hm_proto::node::State;
use hm_proto::policy::Ineligibility;
use indicatif::ProgressBar;

use crate::cluster::{Clients, Cluster};
use crate::survey::Survey;

/// With every node agreed, this is how long `up` waits for a higher one to take over.
const PREEMPTION_WAIT: Duration = Duration::from_secs(20);
/// And for a successor, so that a crash straight after `up` costs no lease.
const SUCCESSOR_WAIT: Duration = Duration::from_millis(500);

/// Waits until all agree on a leader. `check` fails if a node has exited.
///
/// If `started` are a majority, the cluster was stopped. It ends with its highest eligible node
/// leading, even if a lower one of them was quicker and would now keep its place. A leader that was
/// running before is left alone: it may have the newest data.
pub async fn agreement<'a>(
    cluster: &'a Cluster,
    mut clients: Clients,
    mut check: impl FnMut() -> Result<()>,
    started: &[usize],
    logs: &str,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    let was_stopped = started.len() >= cluster.topology.settings.mesh.quorum();
    let survey = any_leader(cluster, &mut clients, &mut check, was_stopped, logs, bar).await?;
    let outranked = higher_nodes(&survey).any(|status| status.bar.is_none());
    let Some(lower) = survey.leader.filter(|it| was_stopped && outranked && started.contains(it))
    else {
        return Ok(survey);
    };
    cluster.ask(survey.node(lower), Request::StandAside).await?;
    let has_left = |survey: &Survey| check().map(|()| survey.leader != Some(lower));
    cluster.survey_until(&mut clients, has_left).await?;
    any_leader(cluster, &mut clients, check, false, logs, bar).await
}

async fn any_leader<'a>(
    cluster: &'a Cluster,
    clients: &mut Clients,
    mut check: impl FnMut() -> Result<()>,
    was_stopped: bool,
    logs: &str,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    bar.set_message("agree on a leader");
    let limit = Duration::from_secs(30) + cluster.lease() * 20;
    let (began, mut agreed_at, mut stuck_since) = (Instant::now(), None, None);
    // Whoever runs `up` wants the highest node to lead, however often it was killed before.
    while cluster.survey_with(Request::ResetBackOff, clients).await.statuses().count()
        < clients.0.len()
        && began.elapsed() < limit
    {
        check()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let done = |survey: &Survey| {
        check()?;
        bar.set_position(survey.agreeing as u64);
        let count = survey.replies.len();
        // Until the nodes remember on disk, the next election would need them all again.
        let remember = survey.statuses().all(|(_, it)| !it.empty && (it.saved || it.bar.is_some()));
        if survey.agreeing == count
            && remember
            && !(0..count).any(|index| survey.is_stopping(index))
        {
            // A node gives no reason while it looks for leftovers, or until its check or hook has run.
            let is_unchecked = higher_nodes(survey).any(|it| {
                matches!(it.bar, Some(Ineligibility::Unhealthy | Ineligibility::CleaningUp))
                    && it.bar_detail.is_none()
            });
            if was_stopped || is_unchecked {
                let waited = agreed_at.get_or_insert_with(Instant::now).elapsed();
                return Ok(!is_unchecked || waited > PREEMPTION_WAIT);
            }
            let Some(heir) = heir(survey) else { return Ok(true) };
            if agreed_at.is_none() {
                bar.suspend(|| {
                    eprintln!("Waiting for {} to take over after its hold-down", heir.name)
                });
            }
            return Ok(agreed_at.get_or_insert_with(Instant::now).elapsed() > PREEMPTION_WAIT);
        }
        if let Some(outdated) = survey.outdated()
            && (0..count).any(|index| survey.refusal(index).is_some())
        {
            bail!("the nodes cannot all link, because {outdated}");
        }
        // All are up, but none may lead. They stay up, since the remedy needs them running.
        let ineligible = survey.statuses().filter(|(_, status)| status.bar.is_some()).count();
        stuck_since = (ineligible == count).then(|| stuck_since.unwrap_or_else(Instant::now));
        if began.elapsed() > limit {
            bail!(
                "the nodes did not agree within {limit:.0?}: {}; read their logs {logs}, and if the \
                 machine was overloaded use a longer lease",
                holdout(survey)
            );
        }
        Ok(stuck_since.is_some_and(|since| since.elapsed() > PREEMPTION_WAIT / 2))
    };
    let survey = cluster.survey_until(clients, done).await?;
    let had_leader = survey.agreed_leader().is_some();
    let survey = cluster.await_successor(clients, survey, SUCCESSOR_WAIT).await?;
    if !had_leader || survey.agreed_leader().is_some() {
        return Ok(survey);
    }
    // That look has fallen on a change of leader.
    cluster
        .survey_until(clients, |it| Ok(it.agreed_leader().is_some() || began.elapsed() > limit))
        .await
}

/// A node that has just come back, and is about to take over from a lower one.
pub fn heir<'a>(survey: &'a Survey) -> Option<&'a Status> {
    let handing_over = survey.status(survey.leader?)?.office.is_some_and(|it| it.leaving);
    let is_coming = |status: &&Status| {
        let soon = status.preempts_in.is_some_and(|wait| wait < PREEMPTION_WAIT);
        status.bar.is_none() && (soon || handing_over || status.state == State::Candidate)
    };
    higher_nodes(survey).filter(is_coming).max_by_key(|status| status.id)
}

/// The nodes whose ID is above the leader's.
fn higher_nodes<'a>(survey: &'a Survey) -> impl Iterator<Item = &'a Status> {
    let statuses = survey.statuses().map(|(_, status)| status);
    statuses.filter(|status| survey.leader.is_some_and(|leader| status.id > survey.node(leader).id))
}

pub fn holdout(survey: &Survey) -> String {
    let troubled = (0..survey.replies.len()).find_map(|index| {
        let notes = crate::view::table::notes(survey, index);
        (!notes.is_empty()).then(|| format!("{}: {}", survey.node(index).name, notes.join("; ")))
    });
    [survey.trouble(), troubled].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
