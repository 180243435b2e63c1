//! Taking a topology to the leader: an operator's, or that of this node's own file.

use std::sync::Arc;
use std::time::Duration;

use hm_client::{Client, NetError};
use hm_proto::config::MemberId;
use hm_proto::node::Rejection;
use hm_proto::proposal::{Observation, Proposal, ProposalError, ProposalStep};
use hm_proto::random::Random;
use hm_proto::topology::Roster;
use hm_proto::wire::Intent;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::peer::Host;
use crate::handle::Command;

/// Tries come further and further apart, from a tenth of a lease up to this many.
const LONGEST_PAUSE_LEASES: u32 = 2;
/// A proposal is held this long for the leader's probe, which mostly takes one wave. After that the
/// proposer is told to ask again.
const PROBE_WAIT: Duration = Duration::from_millis(200);

/// Begins the change here if this node leads, or else passes it on to the leader that it knows.
pub(super) async fn propose(
    host: &Host,
    roster: &Arc<Roster>,
    may_forward: bool,
) -> Result<(), Rejection> {
    let ask_engine = async || {
        let answer = host.engine.ask(|reply| Command::Propose(roster.clone(), reply)).await;
        answer.unwrap_or(Err(Rejection::NotNow))
    };
    let mut views = host.engine.view.subscribe();
    let mut answer = ask_engine().await;
    if answer == Err(Rejection::Probing) {
        _ = timeout(PROBE_WAIT, views.changed()).await;
        answer = ask_engine().await;
    }
    match answer {
        Err(Rejection::Probing) => Err(Rejection::NotNow),
        Err(Rejection::NotNow) if may_forward => {
            let leader = host.engine.status().await.and_then(|status| status.leader);
            let leader = MemberId::named(&leader.ok_or(Rejection::NotNow)?.name);
            ask(host, leader, roster, false).await.unwrap_or(Err(Rejection::NotNow))
        }
        answer => answer,
    }
}

async fn ask(
    host: &Host,
    member: MemberId,
    roster: &Roster,
    may_forward: bool,
) -> Result<Result<(), Rejection>, NetError> {
    let limit = host.handshake_limit();
    let (theirs, connection) = host.reach(member, Intent::Consult, limit).await?;
    if theirs.stamp.is_seed() {
        return Ok(Err(Rejection::NotNow));
    }
    Client::over(connection).propose(roster, may_forward, limit).await
}

/// Proposes the file, each time that it is read, if its version is above the cluster's.
pub(crate) async fn keep_proposing(host: Arc<Host>) {
    let mut views = host.engine.view.subscribe();
    loop {
        let filed = host.engine.view().filed.clone();
        tokio::select! {
            _ = views.wait_for(|view| !Arc::ptr_eq(&view.filed, &filed)) => continue,
            () = see_through(&host, &filed) => {}
        }
        _ = views.wait_for(|view| !Arc::ptr_eq(&view.filed, &filed)).await;
    }
}

/// Returns once the cluster has that version, or cannot have it.
async fn see_through(host: &Host, filed: &Arc<Roster>) {
    let version = filed.settings.version;
    let mut proposal = Proposal::new(filed.clone());
    let mut random = Random::new(host.engine.view().greeting.life.boot.0);
    let mut pause = host.timing().lease / 10;
    // The first version is where every cluster begins, so there is nothing to propose.
    if version == 1 {
        return;
    }
    loop {
        match take_step(host, filed, &mut proposal, &mut random).await {
            Ok(ProposalStep::Send | ProposalStep::Wait) => {}
            // Nobody is there to try again, so a node does, in case the other change is given up.
            Err(ProposalError::Rejected(Rejection::Busy(_))) => {}
            // The log and the status already say how a file differs from what is in force.
            Ok(ProposalStep::Done) | Err(ProposalError::Rejected(Rejection::Stale(_))) => return,
            Err(why) => return warn!("version {version} of the topology was not taken: {why}"),
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(host.timing().lease * LONGEST_PAUSE_LEASES);
    }
}

async fn take_step(
    host: &Host,
    filed: &Arc<Roster>,
    proposal: &mut Proposal,
    random: &mut Random,
) -> Result<ProposalStep, ProposalError> {
    let view = host.engine.view();
    let step = proposal.handle_observation(Observation {
        stamp: view.greeting.stamp,
        configuration: &view.configuration,
        hears_leader: host.engine.status().await.is_some_and(|status| status.leader.is_some()),
    })?;
    if step != ProposalStep::Send {
        return Ok(step);
    }
    let mut answer = propose(host, filed, true).await;
    if answer == Err(Rejection::NotNow) {
        // Any member may know the leader, and this node may not be one yet.
        let known = [filed, view.configuration.current()][random.below(2)].members();
        answer = ask(host, random.pick(known), filed, true).await.unwrap_or(answer);
    }
    if answer.is_ok() && !proposal.has_begun() {
        info!("proposed version {} of the topology", filed.settings.version);
    }
    proposal.handle_answer(answer)?;
    Ok(step)
}
