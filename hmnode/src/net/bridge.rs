//! Both ends of building a bridge: the knock, and the call back.

use std::sync::Arc;

use hm_client::{Connection, NetError, look_up, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::{Denial, Origin};
use hm_proto::wire::{Claimant, Hello, Intent};
use tokio::sync::{Semaphore, mpsc};

use super::peer::Host;
use crate::handle::Command;

/// Knocks under way. Each may hold a thread for its lookup; any more count as unanswered.
const MAX_KNOCKS: usize = 128;

/// Makes each knock that the engine asks for.
pub(crate) async fn keep_knocking(host: Arc<Host>, mut wanted: mpsc::UnboundedReceiver<MemberId>) {
    let turns = Arc::new(Semaphore::new(MAX_KNOCKS));
    while let Some(member) = wanted.recv().await {
        let (host, turn) = (host.clone(), turns.clone().try_acquire_owned());
        tokio::spawn(async move {
            let answer = if turn.is_ok() { knock(&host, member).await.ok() } else { None };
            let answer = answer.unwrap_or(Err(Denial::Unwanted));
            if answer == Err(Denial::SecondCopy) {
                host.report(member, host.refused(Denial::SecondCopy));
            }
            host.engine.send(Command::KnockAnswered(member, answer));
        });
    }
}

async fn knock(host: &Host, member: MemberId) -> Result<Result<(), Denial>, NetError> {
    let found = look_up(&host.directory.address(member)).await?;
    within(host.timing.lease, async {
        let (theirs, mut connection) = host.greet(&found, Intent::Knock, || ()).await?;
        host.identify(member, &theirs)?;
        connection.receive().await
    })
    .await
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
    let found = look_up(&host.directory.address(member)).await?;
    let (theirs, connection): (Hello, Connection) =
        host.greet(&found, Intent::CallBack, || ()).await?;
    let linking = host.link_up(host.identify(member, &theirs)?, Origin::TheirKnock, connection);
    within(host.handshake_limit(), linking).await.map(drop)
}
