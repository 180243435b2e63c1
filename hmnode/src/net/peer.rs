//! Agreeing with a neighbour to link, whichever of the two dialled.

use std::sync::Arc;
use std::time::Duration;

use hm_proto::hello::Hello;
use hm_proto::mesh::{Link, Position};
use tokio::sync::oneshot;

use super::{Connection, NetError};
use crate::Key;
use crate::engine::{Command, Handle};

/// What every connection of one node needs.
pub(crate) struct Host {
    pub key: Key,
    pub hello: Hello,
    pub position: Position,
    pub lease: Duration,
    /// Each link's neighbour, by name.
    pub neighbours: Vec<(Link, String)>,
    pub engine: Handle,
}

/// Resolves when the engine has dropped the connection.
pub(super) type Dropped = oneshot::Receiver<()>;

impl Host {
    /// How long a handshake may take.
    pub(super) fn patience(&self) -> Duration {
        self.lease.max(Duration::from_secs(2))
    }

    pub(super) fn report(&self, link: Link, error: NetError) {
        self.engine.send(Command::Problem(link, error));
    }

    /// After the hellos, each end tells the other whether it accepts, and if not, why.
    pub(super) async fn link_up(
        self: &Arc<Self>,
        link: Link,
        theirs: Hello,
        mut connection: Connection,
    ) -> Result<Dropped, NetError> {
        if let Some(difference) = self.hello.body.terms.difference(&theirs.body.terms) {
            return Err(NetError::Refused(difference));
        }
        let verdict = match theirs.body.node {
            Some((position, boot)) if position == self.position.across(link) => {
                let admitted = self.engine.ask(|reply| Command::Admits(link, boot, reply)).await;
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
            link,
            boot,
            connection: Box::new(connection),
            guard,
        });
        Ok(dropped)
    }
}
