//! A node's end of an `hmctl` session.

use std::time::Duration;

use hm_client::control::{Request, WATCH_PULSE};
use hm_proto::policy::Order;

use crate::handle::{Command, Handle};
use hm_client::{Connection, NetError, within};

/// A session that neither asks nor reads for this long is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

pub(super) async fn serve(mut connection: Connection, engine: Handle) {
    while answer(&mut connection, &engine).await.is_ok() {}
}

async fn answer(connection: &mut Connection, engine: &Handle) -> Result<(), NetError> {
    let request = within(IDLE_LIMIT, connection.receive()).await?;
    match request {
        Request::Status | Request::Replay | Request::Watch => {}
        Request::Drain(drained) => engine.send(Command::Order(Order::Drain(drained))),
        Request::ResetBackOff => engine.send(Command::Order(Order::ResetBackOff)),
        Request::Bootstrap => engine.send(Command::Order(Order::Bootstrap)),
        Request::TakeOver => engine.send(Command::Order(Order::TakeOver)),
        Request::StandAside => engine.send(Command::Order(Order::StandAside)),
        Request::AwaitLeadership { above } => tokio::select! {
            () = engine.leadership.leads_above(above) => {}
            _ = connection.receive_bytes() => return Err(NetError::Closed),
        },
    }
    let mut changes = engine.changes();
    loop {
        let mut status = engine.status().await.ok_or(NetError::Closed)?;
        if let Some(election) = status.election.as_mut().filter(|_| request != Request::Replay) {
            election.hops.clear();
        }
        within(IDLE_LIMIT, connection.send(&status)).await?;
        if request != Request::Watch {
            return Ok(());
        }
        _ = tokio::time::timeout(WATCH_PULSE, changes.changed()).await;
    }
}
