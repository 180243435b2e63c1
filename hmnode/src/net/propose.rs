//! Taking a topology to the leader: an operator's, or that of this node's own file.

use std::sync::Arc;
use std::time::Duration;

use hm_client::{Client, NetError};
use hm_proto::config::{MemberId, Phase};
use hm_proto::node::Rejection;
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

/// Returns once the cluster has that version, or has tried and given it up.
async fn see_through(host: &Host, filed: &Arc<Roster>) {
    let (version, mut has_begun) = (filed.settings.version, false);
    let mut random = Random::new(host.engine.view().greeting.life.boot.0);
    let mut pause = host.timing().lease / 10;
    loop {
        let view = host.engine.view();
        let (held, is_seed) = (&view.configuration, view.greeting.stamp.is_seed());
        // A step that no leader is heard to have may have been lost with the one that took it.
        let has_leader = host.engine.status().await.is_some_and(|it| it.leader.is_some());
        let is_ours = !is_seed && held.new.bytes() == filed.bytes();
        if version == 1 || (!is_seed && held.version() >= version) {
            return;
        } else if is_ours && has_leader && held.phase() != Phase::Abandoned {
            has_begun = true;
        } else if is_ours && has_begun && held.phase() == Phase::Abandoned {
            return warn!("version {version} was given up: too few of its nodes came");
        } else {
            let mut answer = propose(host, filed, true).await;
            if answer == Err(Rejection::NotNow) {
                // Any member may know the leader, and this node may not be one yet.
                let known = [filed, held.current()][random.below(2)].members();
                answer = ask(host, random.pick(known), filed, true).await.unwrap_or(answer);
            }
            match &answer {
                Ok(()) if !has_begun => info!("proposed version {version} of the topology"),
                Err(
                    why
                    @ (Rejection::Stale(_) | Rejection::Foreign | Rejection::Undelivered { .. }),
                ) => {
                    return warn!("version {version} of the topology was not taken: {why}");
                }
                Ok(()) | Err(Rejection::NotNow | Rejection::Probing | Rejection::Busy(_)) => {}
            }
            has_begun |= answer.is_ok();
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(host.timing().lease * LONGEST_PAUSE_LEASES);
    }
}
