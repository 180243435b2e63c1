//! Agreeing with another member to connect, whichever of the two dialled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hm_client::{Connection, Key, NetError, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::{Denial, FixedPeer, Origin};
use hm_proto::timing::Timing;
use hm_proto::wire::{Body, Claimant, Hello, Intent};
use tokio::sync::watch;

use crate::directory::Directory;
use crate::handle::{Command, Handle};

/// What every connection of one node needs.
pub(crate) struct Host {
    pub key: Key,
    pub hello: Hello,
    pub timing: Timing,
    pub directory: Arc<Directory>,
    pub fixed: Vec<FixedPeer>,
    pub engine: Handle,
}

/// It is closed when the engine has dropped the connection.
pub(super) type Dropped = watch::Receiver<()>;

impl Host {
    pub(super) fn handshake_limit(&self) -> Duration {
        self.timing.lease.max(Duration::from_secs(2))
    }

    pub(super) fn report(&self, peer: MemberId, error: NetError) {
        self.engine.send(Command::Problem(peer, error));
    }

    /// Dials, and exchanges hellos. That commits neither end to anything.
    pub(super) async fn greet(
        &self,
        found: &[SocketAddr],
        intent: Intent,
        on_connect: impl Fn(),
    ) -> Result<(Hello, Connection), NetError> {
        let mut connection =
            Connection::dial(found, &self.key, self.handshake_limit(), on_connect).await?;
        let ours = Hello {
            name: self.hello.name.clone(),
            body: Body { intent, ..self.hello.body.clone() },
        };
        within(self.handshake_limit(), async {
            connection.send_bytes(&ours.encode()).await?;
            Ok((Hello::decode(&connection.receive_bytes().await?)?, connection))
        })
        .await
    }

    /// Which life of `peer` has said this hello, if it is that member of this very cluster.
    pub(super) fn identify(&self, peer: MemberId, theirs: &Hello) -> Result<Claimant, NetError> {
        if let Some(difference) = self.hello.body.parameters.difference(&theirs.body.parameters) {
            return Err(NetError::Refused(difference));
        }
        match theirs.body.node {
            Some((member, boot)) if member == peer => Ok(Claimant { member, boot }),
            _ => Err(NetError::Refused(format!("{} answers at its address", theirs.name))),
        }
    }

    /// After the hellos, each end tells the other whether it accepts, and if not, why.
    pub(super) async fn link_up(
        &self,
        peer: Claimant,
        origin: Origin,
        mut connection: Connection,
    ) -> Result<Dropped, NetError> {
        let verdict = self.engine.ask(|reply| Command::Admits(peer, origin, reply)).await;
        let verdict = verdict.ok_or(NetError::Closed)?;
        connection.send(&verdict).await?;
        verdict.map_err(|denial| NetError::Refused(denial.to_string()))?;
        connection.receive::<Result<(), Denial>>().await?.map_err(|denial| self.refused(denial))?;
        let (guard, dropped) = watch::channel(());
        self.engine.send(Command::Connected {
            peer,
            origin,
            connection: Box::new(connection),
            guard,
        });
        Ok(dropped)
    }

    pub(super) fn refused(&self, denial: Denial) -> NetError {
        NetError::Refused(format!("it refuses {}, saying that {denial}", self.hello.name))
    }
}
