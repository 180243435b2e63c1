//! A cluster as `hmctl` reaches it: its files, and a connection to each node that answers.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use hm_client::control::{Request, Status};
use hm_client::files::read_topology;
use hm_client::{Client, Keys, NetError};
use hm_proto::config::{Parameters, Stamp};
use hm_proto::topology::{Address, Configuration, NodeEntry, Roster, Topology};
use tokio::sync::Semaphore;

use crate::folder::Folder;
use crate::local::process::{Life, Process};
use crate::local::stored::newest_configuration;
use crate::resolver::Resolver;
use crate::survey::{FileDifference, NOT_RUNNING, Reply, Survey};

/// A node that takes longer than this over a step is reported as not answering.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// A local process that is neither frozen nor gone is only waiting its turn on a busy machine, and
/// so is this one.
const LOCAL_ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// Nodes asked at once. More would only queue, and time out, behind each other's handshakes.
const AT_ONCE: usize = 32;
/// A node that is slower than this stops counting against that limit, so silent ones hold up nobody.
const SLOW: Duration = Duration::from_millis(100);

/// A glance asks this many nodes, this far apart, and has this long in all.
const GLANCE: (usize, Duration, Duration) =
    (8, Duration::from_millis(3), Duration::from_millis(100));

#[derive(Clone)]
pub struct Cluster {
    pub folder: Folder,
    /// What the nodes go by, as far as is known. At first that is the file.
    pub topology: Arc<Topology>,
    pub file: Arc<Topology>,
    pub filed: Arc<Roster>,
    /// Set if the two differ.
    pub difference: Option<FileDifference>,
    /// Of the configuration that `topology` was taken from.
    pub stamp: Stamp,
    pub digest: u64,
    /// Where the file says that nodes are, if the cluster does not.
    elsewhere: HashMap<String, Address>,
    parameters: Parameters,
    pub keys: Keys,
    resolver: Arc<Resolver>,
}

/// Connections kept from one survey to the next, in the topology's order.
#[derive(Default)]
pub struct Clients(pub Vec<Option<Client>>);

impl Cluster {
    pub fn open(folder: &Folder) -> Result<Self> {
        Ok(Self::new(folder, read_topology(&folder.topology())?, Keys::read(&folder.key())?))
    }

    pub fn new(folder: &Folder, topology: Topology, keys: Keys) -> Self {
        let (filed, topology) = (Roster::new(&topology), Arc::new(topology));
        Self {
            folder: folder.clone(),
            file: topology.clone(),
            topology,
            difference: None,
            stamp: Stamp::default(),
            digest: filed.digest(),
            elsewhere: HashMap::new(),
            parameters: filed.parameters(),
            filed,
            keys,
            resolver: Arc::new(Resolver::new()),
        }
    }

    /// The same cluster, with the topology that its nodes go by in the place of the file's.
    pub async fn follow(self) -> Self {
        let found = match self.newest().await {
            Some((node, status)) if self.is_behind(&status) => self.configuration(node).await.ok(),
            Some(_) => None,
            None => newest_configuration(&self.folder),
        };
        match found {
            Some((stamp, configuration)) => self.under(stamp, configuration.current()),
            None => self,
        }
    }

    pub fn under(&self, stamp: Stamp, roster: &Roster) -> Self {
        let (mut topology, mut elsewhere) = (roster.topology(), HashMap::new());
        let filed: HashMap<&str, &NodeEntry> =
            self.file.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        for node in &mut topology.nodes {
            let Some(filed) = filed.get(node.name.as_str()) else { continue };
            node.control_address.clone_from(&filed.control_address);
            if node.control() != filed.control() {
                elsewhere.insert(node.name.clone(), filed.control().clone());
            }
        }
        let difference = (roster.bytes() != self.filed.bytes()).then(|| FileDifference {
            version: self.file.settings.version,
            lines: topology.differences(&self.file),
        });
        let (topology, digest) = (Arc::new(topology), roster.digest());
        Self { topology, difference, stamp, digest, elsewhere, ..self.clone() }
    }

    /// Whether the node goes by a later topology than this.
    pub fn is_behind(&self, status: &Status) -> bool {
        let theirs = status.configuration;
        !theirs.stamp.is_seed() && theirs.stamp > self.stamp && theirs.digest != self.digest
    }

    /// A node that hears a leader, or else the one with the newest configuration.
    pub async fn newest(&self) -> Option<(&NodeEntry, Status)> {
        if let Some(found) = self.glance().await {
            return Some(found);
        }
        let survey = self.survey(&mut Clients::default()).await;
        let newness = |it: &Status| (it.leader.is_some(), it.configuration.stamp);
        let (index, status) = survey.statuses().max_by_key(|(_, status)| newness(status))?;
        Some((survey.node(index), status.clone()))
    }

    /// A node that hears a leader, if one is quickly found.
    pub async fn glance(&self) -> Option<(&NodeEntry, Status)> {
        let ((count, pause, limit), nodes) = (GLANCE, &self.topology.nodes);
        let spread = (0..).zip(nodes.iter().rev().step_by(nodes.len().div_ceil(count)));
        let asks = spread.map(|(nth, node)| async move {
            if nth > 0 {
                tokio::time::sleep(pause * nth).await;
            }
            let status = self.ask(node, Request::Status).await.ok()?;
            status.leader.is_some().then_some((node, status))
        });
        let mut found = asks.collect::<FuturesUnordered<_>>().filter_map(std::future::ready);
        tokio::time::timeout(limit, found.next()).await.ok()?
    }

    pub async fn configuration(
        &self,
        node: &NodeEntry,
    ) -> Result<(Stamp, Arc<Configuration>), NetError> {
        self.connect_within(node, LOCAL_ANSWER_LIMIT).await?.configuration(LOCAL_ANSWER_LIMIT).await
    }

    /// This, unless only the file has all of these nodes: they may be about to be added.
    pub fn naming(self, queries: &[String]) -> Self {
        let lists = |it: &Topology| queries.iter().all(|query| it.find(query).is_ok());
        match lists(&self.topology) || !lists(&self.file) {
            true => self,
            false => Self::new(&self.folder, Topology::clone(&self.file), self.keys),
        }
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
        let dial = async |address: &Address| {
            let found = self.resolver.find(address).await?;
            Client::connect(node, &found, &self.parameters, &self.keys.first, limit).await
        };
        match (dial(node.control()).await, self.elsewhere.get(&node.name)) {
            (Err(error), Some(filed)) => dial(filed).await.or(Err(error)),
            (outcome, _) => outcome,
        }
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
        self.add_up(join_all(visits).await)
    }

    pub fn add_up(&self, replies: Vec<Reply>) -> Survey<'_> {
        Survey::new(&self.topology, self.difference.as_ref(), replies)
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
