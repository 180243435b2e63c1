//! The one port that serves neighbours and `hmctl`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hm_proto::hello::{BadHello, Hello};
use hm_proto::mesh::Link;
use hm_proto::types::Time;
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

use super::peer::Host;
use super::pool::{Pool, next_connection};
use super::secure::within;
use super::{Connection, NetError, control};
use crate::clock;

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
                (within(port.host.patience(), port.greet(stream)).await, from)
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
        let (link, outcome) = match theirs {
            Err(error) => {
                let name =
                    if let BadHello::Version { name, .. } = &error { name.as_str() } else { "" };
                (self.link_named(name), Err(error.into()))
            }
            Ok(Hello { body, .. }) if body.node.is_none() => {
                if body.terms.cluster_id == host.hello.body.terms.cluster_id {
                    self.sessions.spawn(control::serve(connection, host.engine.clone()));
                }
                return Ok(());
            }
            Ok(theirs) => match self.link_for(&theirs) {
                Some(link) => (Some(link), host.link_up(link, theirs, connection).await.map(drop)),
                None => (None, Err(self.not_a_neighbour(&theirs))),
            },
        };
        match (link, outcome) {
            (Some(link), Err(error)) => {
                host.report(link, error);
                Ok(())
            }
            (_, outcome) => outcome,
        }
    }

    fn link_named(&self, name: &str) -> Option<Link> {
        self.host.neighbours.iter().find(|(_, neighbour)| neighbour == name).map(|(link, _)| *link)
    }

    fn link_for(&self, theirs: &Hello) -> Option<Link> {
        let link = self.host.position.link_to(theirs.body.node?.0)?;
        self.host.neighbours.iter().any(|(known, _)| *known == link).then_some(link)
    }

    fn not_a_neighbour(&self, theirs: &Hello) -> NetError {
        let difference = self.host.hello.body.terms.difference(&theirs.body.terms);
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
