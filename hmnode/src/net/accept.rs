//! The one port that serves neighbours and `hmctl`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::types::Time;
use hm_proto::wire::{BadHello, Hello};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

use super::control;
use super::peer::Host;
use crate::clock;
use hm_client::pool::{Pool, next_connection};
use hm_client::{Connection, NetError, within};

/// Connections that have not yet shown the key, and `hmctl` sessions. Each costs a few KiB.
const MAX_HANDSHAKES: usize = 128;
const MAX_SESSIONS: usize = 64;
/// Strangers get one line in the log this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

struct Port {
    host: Arc<Host>,
    sessions: Pool,
    next_warning: Mutex<Time>,
}

pub(crate) async fn serve(listener: TcpListener, host: Arc<Host>) {
    let port =
        Arc::new(Port { host, sessions: Pool::new(MAX_SESSIONS), next_warning: Mutex::default() });
    let handshakes = Pool::new(MAX_HANDSHAKES);
    loop {
        let (stream, port) = (next_connection(&listener).await, port.clone());
        handshakes.spawn(async move {
            let from = stream.peer_addr();
            if let (Err(error), Ok(from)) =
                (within(port.host.handshake_limit(), port.greet(stream)).await, from)
                && error.is_refusal()
                && port.may_warn()
            {
                warn!(%from, "refused a connection: {error}");
            }
        });
    }
}

impl Port {
    async fn greet(&self, stream: TcpStream) -> Result<(), NetError> {
        let host = &self.host;
        let mut connection = Connection::accept(stream, &host.key).await?;
        let theirs = Hello::decode(&connection.receive_bytes().await?);
        // Ours goes out whatever theirs says, so that both ends can name a mismatch.
        connection.send_bytes(&host.hello.encode()).await?;
        let (peer, outcome) = match theirs {
            Err(error) => {
                let name =
                    if let BadHello::Version { name, .. } = &error { name.as_str() } else { "" };
                (self.neighbour(|_, known| known == name), Err(error.into()))
            }
            Ok(Hello { body, .. }) if body.node.is_none() => {
                if body.parameters.cluster_id == host.hello.body.parameters.cluster_id {
                    self.sessions.spawn(control::serve(connection, host.engine.clone()));
                }
                return Ok(());
            }
            Ok(theirs) => match self
                .neighbour(|known, _| theirs.body.node.is_some_and(|it| it.0 == known))
            {
                Some(peer) => (Some(peer), host.link_up(peer, theirs, connection).await.map(drop)),
                None => (None, Err(self.not_a_neighbour(&theirs))),
            },
        };
        match (peer, outcome) {
            (Some(peer), Err(error)) => {
                host.report(peer, error);
                Ok(())
            }
            (_, outcome) => outcome,
        }
    }

    fn neighbour(&self, is_it: impl Fn(MemberId, &str) -> bool) -> Option<MemberId> {
        self.host.neighbours.iter().find(|(member, name)| is_it(*member, name)).map(|found| found.0)
    }

    fn not_a_neighbour(&self, theirs: &Hello) -> NetError {
        let difference = self.host.hello.body.parameters.difference(&theirs.body.parameters);
        let why = difference.unwrap_or("it has the wrong address for a neighbour".into());
        NetError::Refused(format!("{} is no neighbour of this node: {why}", theirs.name))
    }

    fn may_warn(&self) -> bool {
        let (now, mut next) =
            (clock::now(), self.next_warning.lock().expect("it is never poisoned"));
        let due = now >= *next;
        if due {
            *next = now + WARNING_INTERVAL;
        }
        due
    }
}
