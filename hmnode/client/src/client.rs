//! `hmctl`'s end of the control port.

use std::net::SocketAddr;
use std::time::Duration;

use hm_proto::config::Parameters;
use hm_proto::topology::NodeEntry;
use hm_proto::wire::{Body, Hello, Intent};

use crate::connection::{Connection, NetError, within};
use crate::control::{Request, Status};
use crate::key::Key;

pub struct Client {
    connection: Connection,
    /// How the node's topology differs from ours, if it does.
    pub difference: Option<String>,
}

impl Client {
    /// Connects to `node`, whose name has been `found`, and checks that it is who answers.
    pub async fn connect(
        node: &NodeEntry,
        found: &[SocketAddr],
        parameters: &Parameters,
        key: &Key,
        limit: Duration,
    ) -> Result<Self, NetError> {
        let mut connection = Connection::dial(found, key, limit, || ()).await?;
        let greeted = within(limit, async {
            let ours = Hello {
                name: "hmctl".into(),
                body: Body { parameters: parameters.clone(), node: None, intent: Intent::Stay },
            };
            connection.send_bytes(&ours.encode()).await?;
            Ok((Hello::decode(&connection.receive_bytes().await?)?, connection))
        });
        let (Hello { name, body }, connection) = greeted.await?;
        let difference = parameters.difference(&body.parameters);
        let is_it = body.node.is_some_and(|(member, _)| member == node.member());
        if is_it && body.parameters.cluster_id == parameters.cluster_id {
            return Ok(Self { connection, difference });
        }
        Err(NetError::Refused(difference.unwrap_or(format!("{name} answers at its address"))))
    }

    pub async fn ask(&mut self, request: Request, limit: Duration) -> Result<Status, NetError> {
        self.request(request).await?;
        self.answer(limit).await
    }

    pub async fn request(&mut self, request: Request) -> Result<(), NetError> {
        self.connection.send(&request).await
    }

    pub async fn answer(&mut self, limit: Duration) -> Result<Status, NetError> {
        within(limit, self.connection.receive()).await
    }
}
