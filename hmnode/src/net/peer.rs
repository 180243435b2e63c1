//! Agreeing with another node to connect, whichever of the two dialled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hm_client::{Connection, NetError, look_up, within};
use hm_proto::catch_up::{Outcome, Step};
use hm_proto::config::MemberId;
use hm_proto::mesh::{Denial, Origin};
use hm_proto::timing::Timing;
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
        let key = self.engine.view().keys.first.clone();
        let limit = self.handshake_limit();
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
        let outcome = match view.catch_up().begin(greeting).map_err(NetError::Refused)? {
            Step::Send(packed) => {
                connection.send(&packed).await?;
                Outcome::UpToDate
            }
            Step::Receive => {
                let packed = connection.receive().await?;
                self.engine.view().catch_up().finish(greeting, packed)?
            }
            Step::Done(outcome) => outcome,
        };
        let is_listed = matches!(outcome, Outcome::UpToDate | Outcome::Newer(..));
        match outcome {
            Outcome::UpToDate | Outcome::NotYetListed => {}
            Outcome::Newer(stamp, sent) => {
                _ = self.engine.ask(|reply| Command::Heard(stamp, sent, reply)).await
            }
            Outcome::Removed(version) => self.engine.send(Command::Removed(version)),
        }
        Ok((greeting, is_listed))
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
