//! Agreeing with another node to connect, whichever of the two dialled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hm_client::{Connection, NetError, look_up, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::{Denial, Origin};
use hm_proto::timing::Timing;
use hm_proto::topology::Configuration;
use hm_proto::wire::{Claimant, Greeting, Hello, Intent};
use tokio::sync::watch;

use crate::files::Files;
use crate::handle::{Command, Handle};
use crate::view::View;

/// What every connection of one node needs.
pub(crate) struct Host {
    pub engine: Handle,
    pub files: Arc<Files>,
}

/// It is closed when the engine has dropped the connection.
pub(super) type Dropped = watch::Receiver<()>;

impl Host {
    pub(super) fn timing(&self) -> Timing {
        self.engine.view.borrow().timing()
    }

    pub(super) fn handshake_limit(&self) -> Duration {
        self.timing().lease.max(Duration::from_secs(2))
    }

    pub(super) fn report(&self, peer: MemberId, error: NetError) {
        self.engine.send(Command::Problem(peer, error));
    }

    /// The same as [`Host::greet`], at each address that the member may have, for `limit` each.
    /// A lookup is not timed, because it cannot be stopped: that would only pile up threads.
    pub(super) async fn reach(
        &self,
        member: MemberId,
        intent: Intent,
        limit: Duration,
    ) -> Result<(Greeting, Connection), NetError> {
        let mut outcome = Err(NetError::Closed);
        for address in self.engine.view().addresses(member) {
            outcome = match look_up(&address).await {
                Ok(found) => within(limit, self.greet(member, &found, intent, || ())).await,
                Err(error) => Err(error),
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Dials, exchanges hellos, and checks that `member` has answered. That commits neither end.
    pub(super) async fn greet(
        &self,
        member: MemberId,
        found: &[SocketAddr],
        intent: Intent,
        on_connect: impl Fn(),
    ) -> Result<(Greeting, Connection), NetError> {
        let (key, limit) = (self.engine.view().keys.first.clone(), self.handshake_limit());
        let mut connection = Connection::dial(found, &key, limit, on_connect).await?;
        within(limit, async {
            let view = self.engine.view();
            connection.send_bytes(&view.hello(intent).encode()).await?;
            let theirs = Hello::decode(&connection.receive_bytes().await?)?;
            let (greeting, is_listed) = self.compare(&view, &theirs, &mut connection).await?;
            let name = &theirs.name;
            if greeting.life.member != member {
                return Err(NetError::Refused(format!("{name} answers at its address")));
            } else if !is_listed && intent != Intent::Consult {
                return Err(NetError::Refused(format!(
                    "{name} has version {} of the topology, which lacks {}; see `hmctl apply`",
                    greeting.version, view.name
                )));
            }
            Ok((greeting.clone(), connection))
        })
        .await
    }

    /// Whichever has the newer configuration passes it on. Ours is `view`, as the hello had it.
    /// The flag is false if theirs is newer, and has no place for this node.
    pub(super) async fn compare<'a>(
        &self,
        view: &View,
        theirs: &'a Hello,
        connection: &mut Connection,
    ) -> Result<(&'a Greeting, bool), NetError> {
        theirs.body.check_cluster(&view.filed.settings.cluster_id).map_err(NetError::Refused)?;
        let greeting = theirs.body.node.as_ref().ok_or(NetError::Handshake)?;
        view.greeting.conflict(greeting).map_or(Ok(()), |it| Err(NetError::Refused(it)))?;
        let (ours, stamp) = (view.greeting.stamp, greeting.stamp);
        let is_other = stamp.edition.digest != ours.edition.digest;
        if stamp < ours && is_other {
            let is_listed = view.configuration.lists(greeting.life.member);
            connection.send(&is_listed.then(|| view.configuration.pack())).await?;
        } else if stamp > ours && stamp.edition != ours.edition {
            let packed = if is_other { self.receive_topology(connection).await? } else { None };
            if is_other && packed.is_none() {
                if self.engine.view().is_dropped_by(greeting.version) {
                    self.engine.send(Command::Removed(greeting.version));
                }
                return Ok((greeting, false));
            }
            let sent = packed.map(|it| Configuration::unpack(&it, stamp.edition)).transpose()?;
            self.engine.ask(|reply| Command::Heard(stamp, sent, reply)).await;
        }
        Ok((greeting, true))
    }

    /// This is the first large message on a connection. It gives up before the whole handshake does,
    /// so as to say what was stuck.
    async fn receive_topology(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<u8>>, NetError> {
        match within(self.handshake_limit() * 3 / 4, connection.receive()).await {
            Err(NetError::Timeout) => Err(NetError::Refused(
                "its hello arrives, but its newer topology does not; if the network drops large \
                 packets, check its MTU"
                    .into(),
            )),
            received => received,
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
        NetError::Refused(format!("it refuses {}, saying that {denial}", self.engine.view().name))
    }
}
