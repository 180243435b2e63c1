//! A cluster as `hmctl` reaches it: its files, and a connection to each node that answers.

use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use hm_client::Key;
use hm_client::control::{Request, Status};
use hm_client::files::read_topology;
use hm_client::{Client, NetError};
use hm_proto::config::Parameters;
use hm_proto::topology::{NodeEntry, Topology};
use tokio::sync::Semaphore;

use crate::folder::Folder;
use crate::local::process::{Life, Process};
use crate::resolver::Resolver;
use crate::survey::{NOT_RUNNING, Reply, Survey};

/// A node that takes longer than this over a step is reported as not answering.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// A local process that is neither frozen nor gone is only waiting its turn on a busy machine, and
/// so is this one.
const LOCAL_ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// Nodes asked at once. More would only queue, and time out, behind each other's handshakes.
const AT_ONCE: usize = 32;
/// A node that is slower than this stops counting against that limit, so silent ones hold up nobody.
const SLOW: Duration = Duration::from_millis(100);

pub struct Cluster {
    pub folder: Folder,
    pub topology: Topology,
    parameters: Parameters,
    pub key: Key,
    resolver: Resolver,
}

/// Connections kept from one survey to the next, in the topology's order.
#[derive(Default)]
pub struct Clients(pub Vec<Option<Client>>);

impl Cluster {
    pub fn open(folder: &Folder) -> Result<Self> {
        Ok(Self::new(folder, read_topology(&folder.topology())?, Key::read(&folder.key())?))
    }

    pub fn new(folder: &Folder, topology: Topology, key: Key) -> Self {
        let parameters = topology.settings.parameters();
        Self { folder: folder.clone(), parameters, topology, key, resolver: Resolver::new() }
    }

    pub fn lease(&self) -> Duration {
        self.topology.settings.lease
    }

    pub fn find_all(&self, queries: &[String]) -> Result<Vec<usize>> {
        let mut found =
            queries.iter().map(|q| self.topology.find(q)).collect::<Result<Vec<_>, _>>()?;
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    pub async fn connect(&self, node: &NodeEntry) -> Result<Client, NetError> {
        self.connect_within(node, ANSWER_LIMIT).await
    }

    async fn connect_within(&self, node: &NodeEntry, limit: Duration) -> Result<Client, NetError> {
        let found = self.resolver.find(node.control()).await?;
        Client::connect(node, &found, &self.parameters, &self.key, limit).await
    }

    pub async fn ask(&self, node: &NodeEntry, request: Request) -> Result<Status, NetError> {
        self.connect(node).await?.ask(request, ANSWER_LIMIT).await
    }

    /// Asks every node for its status.
    pub async fn survey(&self, clients: &mut Clients) -> Survey<'_> {
        self.survey_with(Request::Status, clients).await
    }

    pub async fn survey_with(&self, request: Request, clients: &mut Clients) -> Survey<'_> {
        let nodes = &self.topology.nodes;
        clients.0.resize_with(nodes.len(), || None);
        let turns = &Semaphore::new(AT_ONCE);
        let visits = nodes.iter().zip(&mut clients.0).map(|(node, client)| async move {
            let turn = turns.acquire().await;
            let mut visit = pin!(self.visit(node, request, client));
            let prompt = tokio::time::timeout(SLOW, &mut visit).await;
            drop(turn);
            match prompt {
                Ok(reply) => reply,
                Err(_) => visit.await,
            }
        });
        Survey::new(&self.topology, join_all(visits).await)
    }

    /// Surveys until `done` says so. The pause leaves a large cluster most of the machine.
    pub async fn survey_until(
        &self,
        clients: &mut Clients,
        mut done: impl FnMut(&Survey) -> Result<bool>,
    ) -> Result<Survey<'_>> {
        loop {
            let began = std::time::Instant::now();
            let survey = self.survey(clients).await;
            if done(&survey)? {
                return Ok(survey);
            }
            let pause = (began.elapsed() * 2)
                .clamp(Duration::from_millis(10), self.lease().max(ANSWER_LIMIT));
            tokio::time::sleep(pause).await;
        }
    }

    /// Goes on from `survey` until the leader has the successor that it should, for `limit` at most.
    pub async fn await_successor<'a>(
        &'a self,
        clients: &mut Clients,
        survey: Survey<'a>,
        limit: Duration,
    ) -> Result<Survey<'a>> {
        let began = std::time::Instant::now();
        if !survey.awaits_successor() {
            return Ok(survey);
        }
        self.survey_until(clients, |it| {
            Ok((it.leader.is_some() && !it.awaits_successor()) || began.elapsed() > limit)
        })
        .await
    }

    /// What an answer, or the lack of one, says of a node.
    pub fn reply(
        &self,
        node: &NodeEntry,
        answer: Result<Status, NetError>,
        client: Option<&Client>,
    ) -> Reply {
        let process = Process::find(&self.folder.node(&node.name));
        let status = answer.map_err(|error| match error {
            _ if process.is_some_and(|process| process.life() == Life::Frozen) => "frozen".into(),
            NetError::Io(error) if error.kind() == ErrorKind::ConnectionRefused => match process {
                Some(_) => {
                    "it runs, but not at this address; if that has changed, restart it".into()
                }
                None => NOT_RUNNING.into(),
            },
            error => error.to_string(),
        });
        let difference = client.and_then(|client| client.difference.clone());
        Reply { status, pid: process.map(Process::pid), difference }
    }

    async fn visit(&self, node: &NodeEntry, request: Request, kept: &mut Option<Client>) -> Reply {
        let life = Process::find(&self.folder.node(&node.name)).map(Process::life);
        let limit = if life == Some(Life::Running) { LOCAL_ANSWER_LIMIT } else { ANSWER_LIMIT };
        let mut answer = match kept {
            _ if life == Some(Life::Frozen) => Err(NetError::Timeout),
            Some(client) => client.ask(request, limit).await,
            None => Err(NetError::Closed),
        };
        // There is no connection yet, or the node has restarted since the last survey.
        if let Err(NetError::Closed | NetError::Io(_)) = answer {
            let connected = self.connect_within(node, limit);
            answer = async { kept.insert(connected.await?).ask(request, limit).await }.await;
        }
        kept.take_if(|_| answer.is_err());
        self.reply(node, answer, kept.as_ref())
    }
}
