//! Both ends of building a bridge: the knock, and the call back.

use std::sync::Arc;

use hm_client::{Connection, NetError, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::{Denial, Origin};
use hm_proto::wire::{Claimant, Intent};
use tokio::sync::{Semaphore, mpsc};

use super::peer::Host;
use crate::handle::Command;

/// Knocks under way. Each may hold a thread for its lookup; any more count as unanswered.
const MAX_KNOCKS: usize = 128;

/// Makes each knock or greeting that the engine asks for.
pub(crate) async fn keep_knocking(
    host: Arc<Host>,
    mut wanted: mpsc::UnboundedReceiver<(MemberId, Intent)>,
) {
    let turns = Arc::new(Semaphore::new(MAX_KNOCKS));
    while let Some((member, intent)) = wanted.recv().await {
        let host = host.clone();
        let turn = turns.clone().try_acquire_owned();
        tokio::spawn(async move {
            if intent != Intent::Knock {
                if turn.is_ok() {
                    _ = host.reach(member, intent, host.handshake_limit()).await;
                }
                return;
            }
            let answer =
                if turn.is_ok() { knock(&host, member).await } else { Err(NetError::Closed) };
            let answer = answer.unwrap_or_else(|error| {
                if error.is_refusal() {
                    host.report(member, error);
                }
                Err(Denial::Unwanted)
            });
            if answer == Err(Denial::SecondCopy) {
                host.report(member, host.refused(Denial::SecondCopy));
            }
            host.engine.send(Command::KnockAnswered(member, answer));
        });
    }
}

async fn knock(host: &Host, member: MemberId) -> Result<Result<(), Denial>, NetError> {
    let limit = host.timing().lease;
    within(limit, host.reach(member, Intent::Knock, limit).await?.1.receive()).await
}

/// Answers a knock, and says whether to call back.
pub(super) async fn answer(
    host: &Host,
    knocker: Claimant,
    mut connection: Connection,
) -> Result<bool, NetError> {
    let verdict = host.engine.ask(|reply| Command::Knocked(knocker, reply)).await;
    let verdict = verdict.ok_or(NetError::Closed)?;
    connection.send(&verdict.map(drop)).await?;
    match verdict {
        Err(Denial::SecondCopy) => Err(NetError::Refused(Denial::SecondCopy.to_string())),
        verdict => Ok(verdict == Ok(true)),
    }
}

/// Whoever answers at the member's address takes the call only if it has knocked.
pub(super) async fn call_back(host: &Host, member: MemberId) -> Result<(), NetError> {
    let limit = host.handshake_limit();
    let (theirs, connection) = host.reach(member, Intent::CallBack, limit).await?;
    let linking = host.link_up(theirs.life, Origin::TheirKnock, connection);
    within(limit, linking).await.map(drop)
}
