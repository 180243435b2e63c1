//! The one port that serves other members and `hmctl`.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::mesh::Origin;
use hm_proto::types::Time;
use hm_proto::wire::{BadHello, Body, Hello, Intent};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

use super::peer::Host;
use super::{bridge, control};
use crate::clock;
use crate::handle::Command;
use hm_client::notice::{self, Call};
use hm_client::pool::{Pool, next_connection};
use hm_client::{Connection, NetError, within};

/// Connections that have not yet shown the key, and `hmctl` sessions. Each costs a few KiB.
const MAX_HANDSHAKES: usize = 128;
const MAX_SESSIONS: usize = 64;
/// Calls back to members that have knocked.
const MAX_CALLS: usize = 32;
/// Strangers get one line in the log this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

struct Port {
    host: Arc<Host>,
    sessions: Pool,
    calls: Pool,
    next_warning: Mutex<Time>,
}

pub(crate) async fn serve(listener: TcpListener, host: Arc<Host>) {
    let port = Arc::new(Port {
        host,
        sessions: Pool::new(MAX_SESSIONS),
        calls: Pool::new(MAX_CALLS),
        next_warning: Mutex::default(),
    });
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
        let mut connection = match notice::accept(stream, &host.key).await? {
            Call::Connection(connection) => *connection,
            Call::Notice(notice) => {
                host.engine.send(Command::Notice(notice));
                return Ok(());
            }
        };
        let theirs = Hello::decode(&connection.receive_bytes().await?);
        // Ours goes out whatever theirs says, so that both ends can name a mismatch.
        connection.send_bytes(&host.hello.encode()).await?;
        let mut fixed = host.fixed.iter().map(|peer| peer.member);
        let (peer, outcome) = match theirs {
            Err(error) => {
                let name =
                    if let BadHello::Version { name, .. } = &error { name.as_str() } else { "" };
                (fixed.find(|&peer| host.directory.name(peer) == name), Err(error.into()))
            }
            Ok(Hello { body: Body { node: None, parameters, .. }, .. }) => {
                if parameters.cluster_id == host.hello.body.parameters.cluster_id {
                    self.sessions.spawn(control::serve(connection, host.engine.clone()));
                }
                return Ok(());
            }
            Ok(ref theirs @ Hello { body: Body { node: Some((member, _)), .. }, .. }) => {
                (fixed.find(|&peer| peer == member), self.admit(member, theirs, connection).await)
            }
        };
        match (peer, outcome) {
            (Some(peer), Err(error)) => {
                host.report(peer, error);
                Ok(())
            }
            (_, outcome) => outcome,
        }
    }

    async fn admit(
        &self,
        member: MemberId,
        theirs: &Hello,
        connection: Connection,
    ) -> Result<(), NetError> {
        let (host, name) = (&self.host, &theirs.name);
        let is_fixed = host.fixed.iter().any(|peer| peer.member == member);
        let stranger =
            |why: &dyn Display| NetError::Refused(format!("{name} is no peer of this node: {why}"));
        let peer = host
            .identify(member, theirs)
            .map_err(|why| if is_fixed { why } else { stranger(&why) })?;
        let is_this_node = host.hello.body.node.is_some_and(|(me, _)| me == member);
        match theirs.body.intent {
            Intent::Stay if is_fixed => {
                host.link_up(peer, Origin::Fixed, connection).await.map(drop)
            }
            intent
                if intent == Intent::Stay || is_this_node || !host.directory.contains(member) =>
            {
                Err(stranger(&"it has the wrong address for somebody"))
            }
            Intent::Knock => {
                if bridge::answer(host, peer, connection).await? {
                    let host = host.clone();
                    self.calls.spawn(async move { _ = bridge::call_back(&host, member).await });
                }
                Ok(())
            }
            // Most calls that are refused have only come after a better one.
            _ => host.link_up(peer, Origin::OwnKnock, connection).await.map(drop).or(Ok(())),
        }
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
