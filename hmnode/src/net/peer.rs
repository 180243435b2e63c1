//! Agreeing with a neighbour to link, whichever of the two dialled.

use std::sync::Arc;
use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::wire::Hello;
use tokio::sync::oneshot;

use crate::handle::{Command, Handle};
use hm_client::{Connection, Key, NetError};

/// What every connection of one node needs.
pub(crate) struct Host {
    pub key: Key,
    pub hello: Hello,
    pub lease: Duration,
    /// With their names.
    pub neighbours: Vec<(MemberId, String)>,
    pub engine: Handle,
}

/// Resolves when the engine has dropped the connection.
pub(super) type Dropped = oneshot::Receiver<()>;

impl Host {
    /// How long a handshake may take.
    pub(super) fn handshake_limit(&self) -> Duration {
        self.lease.max(Duration::from_secs(2))
    }

    pub(super) fn report(&self, peer: MemberId, error: NetError) {
        self.engine.send(Command::Problem(peer, error));
    }

    /// After the hellos, each end tells the other whether it accepts, and if not, why.
    pub(super) async fn link_up(
        self: &Arc<Self>,
        peer: MemberId,
        theirs: Hello,
        mut connection: Connection,
    ) -> Result<Dropped, NetError> {
        if let Some(difference) = self.hello.body.parameters.difference(&theirs.body.parameters) {
            return Err(NetError::Refused(difference));
        }
        let verdict = match theirs.body.node {
            Some((member, boot)) if member == peer => {
                let admitted = self.engine.ask(|reply| Command::Admits(peer, boot, reply)).await;
                admitted.ok_or(NetError::Closed)?.map(|()| boot).map_err(|copy| copy.to_string())
            }
            _ => Err(format!("{} answers at its address", theirs.name)),
        };
        connection.send(&verdict.as_ref().err()).await?;
        let boot = verdict.map_err(NetError::Refused)?;
        if let Some(reason) = connection.receive::<Option<String>>().await? {
            let name = &self.hello.name;
            return Err(NetError::Refused(format!("it refuses {name}, saying that {reason}")));
        }
        let (guard, dropped) = oneshot::channel();
        self.engine.send(Command::Connected {
            peer,
            boot,
            connection: Box::new(connection),
            guard,
        });
        Ok(dropped)
    }
}
