//! A node's end of an `hmctl` session.

use std::time::Duration;

use hm_proto::control::{Request, WATCH_PULSE};
use hm_proto::node::Input;

use super::secure::within;
use super::{Connection, NetError};
use crate::engine::{Command, Handle};

/// A session that neither asks nor reads for this long is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

pub(super) async fn serve(mut connection: Connection, engine: Handle) {
    while answer(&mut connection, &engine).await.is_ok() {}
}

async fn answer(connection: &mut Connection, engine: &Handle) -> Result<(), NetError> {
    let request = within(IDLE_LIMIT, connection.receive()).await?;
    match request {
        Request::Status | Request::Replay | Request::Watch => {}
        Request::Drain(drained) => engine.send(Command::Input(Input::Drain(drained))),
        Request::Forgive => engine.send(Command::Input(Input::Forgive)),
        Request::StandAside => engine.send(Command::Input(Input::StandAside)),
        Request::AwaitOffice { above } => tokio::select! {
            () = engine.chair.holds_above(above) => {}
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
