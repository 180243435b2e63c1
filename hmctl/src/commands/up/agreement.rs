//! Waiting for a cluster that has just been started to agree on the right leader.

use std::time::{Duration, Instant};

use anstream::eprintln;
use anyhow::{Result, bail};
use hm_client::control::{Request, Status};
use hm_proto::node::State;
use hm_proto::policy::Ineligibility;
use hm_proto::timing::MAX_SPAN;
use indicatif::ProgressBar;

use crate::backend::Starting;
use crate::cluster::{Clients, Cluster};
use crate::survey::Survey;
use crate::view::table;
use crate::wait::Wait;

/// The nodes have this long to agree, and this many leases more.
const AGREEMENT_LIMIT: Duration = Duration::from_secs(30);
const AGREEMENT_LEASES: u32 = 20;
/// This is how long `up` waits for the highest node to be checked, and for it to take over.
const PREEMPTION_LIMIT: Duration = Duration::from_secs(20);
/// It waits this long for a successor, so that a crash straight after `up` costs no lease.
const SUCCESSOR_LIMIT: Duration = Duration::from_millis(500);
/// It waits this long for some node to become eligible.
const ELIGIBILITY_LIMIT: Duration = Duration::from_secs(10);

/// Waits until an election would name the node that is to lead: until that has been checked, and can
/// be reached. A lower node that was ready sooner would start its duties only to be deposed.
pub async fn readiness(
    cluster: &Cluster,
    clients: &mut Clients,
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    let began = Instant::now();
    let is_ready = |survey: &Survey| {
        check()?;
        let statuses = || survey.statuses().map(|(_, status)| status);
        let contenders = statuses().filter(|it| it.bar.is_none() || is_unchecked(it));
        let is_checked = contenders.max_by_key(|it| it.id).is_none_or(|it| it.bar.is_none());
        // A link that has not come up within a lease may never.
        let is_linked = statuses().flat_map(|it| &it.links).all(|link| link.up)
            || began.elapsed() > cluster.lease();
        Ok(survey.missing().is_empty() && is_checked && is_linked)
    };
    cluster.survey_until(clients, PREEMPTION_LIMIT, is_ready).await.map(drop)
}

/// Waits until all agree on a leader.
///
/// If `started` are a majority, the cluster was stopped. It ends with its highest eligible node
/// leading, even if a lower one of them was quicker and would now keep its place. A leader that was
/// running before is left alone: it may have the newest data.
pub async fn agreement<'a>(
    cluster: &'a Cluster,
    clients: &mut Clients,
    starting: &mut Starting,
    started: &[usize],
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    let was_stopped = started.len() >= cluster.topology.settings.mesh.quorum();
    let goal = if was_stopped { Goal::AnyLeader } else { Goal::NoPreemptionDue };
    let survey = await_leader(cluster, clients, starting, goal, bar).await?;
    let is_outranked = higher_nodes(&survey).any(|status| status.bar.is_none());
    let lower = survey.leader.filter(|it| was_stopped && is_outranked && started.contains(it));
    let Some(lower) = lower else { return Ok(survey) };
    cluster.ask(survey.node(lower), Request::StandAside).await?;
    let has_left = |survey: &Survey| starting.check().map(|()| survey.leader != Some(lower));
    cluster.survey_until(clients, MAX_SPAN, has_left).await?;
    await_leader(cluster, clients, starting, Goal::NoPreemptionDue, bar).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    AnyLeader,
    /// Also wait for a higher node that is about to take over.
    NoPreemptionDue,
}

/// It also returns if no node becomes eligible. They then stay up, since the remedy needs them running.
async fn await_leader<'a>(
    cluster: &'a Cluster,
    clients: &mut Clients,
    starting: &mut Starting,
    goal: Goal,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    bar.set_message("agree on a leader");
    let limit = AGREEMENT_LIMIT + cluster.lease() * AGREEMENT_LEASES;
    let mut wait = Wait::at_most(limit);
    // Whoever runs `up` wants the highest node to lead, however often it was killed before.
    while !cluster.survey_with(Request::ResetBackOff, clients).await.missing().is_empty() {
        starting.check()?;
        if wait.pause().await.is_err() {
            break;
        }
    }
    let mut agreed_at: Option<Instant> = None;
    let mut ineligible_since: Option<Instant> = None;
    let survey = loop {
        let survey = cluster.survey(clients).await;
        starting.check()?;
        bar.set_position(survey.agreeing as u64);
        if is_agreed(&survey) {
            let preemptor = preemptor(&survey).filter(|_| goal == Goal::NoPreemptionDue);
            if preemptor.is_none() && !higher_nodes(&survey).any(is_unchecked) {
                break survey;
            }
            if let (Some(Status { name, .. }), None) = (preemptor, agreed_at) {
                bar.suspend(|| eprintln!("Waiting for {name} to take over after its hold-down"));
            }
            if agreed_at.get_or_insert_with(Instant::now).elapsed() > PREEMPTION_LIMIT {
                break survey;
            }
            // The limit on agreeing has been met, and the one above applies now.
            wait.restart();
        } else if let Some(outdated) = survey.outdated().filter(|_| has_refused_link(&survey)) {
            bail!("the nodes cannot all link, because {outdated}");
        } else if survey.missing().is_empty() && survey.statuses().all(|(_, it)| it.bar.is_some()) {
            if ineligible_since.get_or_insert_with(Instant::now).elapsed() > ELIGIBILITY_LIMIT {
                break survey;
            }
        } else {
            ineligible_since = None;
        }
        if wait.pause().await.is_err() {
            bail!(
                "the nodes did not agree within {limit:.0?}: {}; read their logs {}, and if the \
                 machine was overloaded use a longer lease",
                holdout(&survey),
                starting.where_logs_are()
            );
        }
    };
    let had_leader = survey.agreed_leader().is_some();
    let survey = cluster.await_successor(clients, survey, SUCCESSOR_LIMIT).await?;
    if !had_leader || survey.agreed_leader().is_some() {
        return Ok(survey);
    }
    // The leader has changed during the wait for its successor, and the next one is on its way.
    let time_left = limit.saturating_sub(wait.elapsed());
    cluster.survey_until(clients, time_left, |survey| Ok(survey.agreed_leader().is_some())).await
}

fn is_agreed(survey: &Survey) -> bool {
    let count = survey.replies.len();
    // Until the nodes remember the term on disk, the next election would need them all again.
    let all_remember = survey.statuses().all(|(_, it)| !it.empty && (it.saved || it.bar.is_some()));
    let any_is_stopping = (0..count).any(|index| survey.is_stopping(index));
    survey.agreeing == count && all_remember && !any_is_stopping
}

/// A node gives no reason while it looks for leftovers, or until its check or hook has run once.
fn is_unchecked(status: &Status) -> bool {
    matches!(status.bar, Some(Ineligibility::Unhealthy | Ineligibility::CleaningUp))
        && status.bar_detail.is_none()
}

fn has_refused_link(survey: &Survey) -> bool {
    (0..survey.replies.len()).any(|index| survey.refusal(index).is_some())
}

/// A node that has just come back, and is about to take over from a lower one.
pub fn preemptor<'a>(survey: &'a Survey) -> Option<&'a Status> {
    let is_handing_over = survey.status(survey.leader?)?.office.is_some_and(|it| it.leaving);
    let is_coming = |status: &&Status| {
        let is_soon = status.preempts_in.is_some_and(|wait| wait < PREEMPTION_LIMIT);
        status.bar.is_none() && (is_soon || is_handing_over || status.state == State::Candidate)
    };
    higher_nodes(survey).filter(is_coming).max_by_key(|status| status.id)
}

/// The nodes whose ID is above the leader's.
fn higher_nodes<'a>(survey: &'a Survey) -> impl Iterator<Item = &'a Status> {
    let statuses = survey.statuses().map(|(_, status)| status);
    statuses.filter(|status| survey.leader.is_some_and(|leader| status.id > survey.node(leader).id))
}

/// Why the nodes do not agree, with the first node that has anything to report.
pub fn holdout(survey: &Survey) -> String {
    let troubled = (0..survey.replies.len()).find_map(|index| {
        let notes = table::notes(survey, index);
        (!notes.is_empty()).then(|| format!("{}: {}", survey.node(index).name, notes.join("; ")))
    });
    [survey.trouble(), troubled].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
