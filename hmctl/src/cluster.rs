//! A cluster as `hmctl` reaches it: its files, and a connection to each node that answers.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use hm_proto::control::{Request, Status};
use hm_proto::hello::Terms;
use hm_proto::topology::{NodeEntry, Topology};
use hmnode::Key;
use hmnode::files::read_topology;
use hmnode::net::{Client, NetError};

use crate::folder::Folder;
use crate::local::{Life, Process};
use crate::survey::{NOT_RUNNING, Sighting, Survey};

/// A node that takes longer than this over a step is reported as not answering.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Nodes asked at once. More would only queue, and time out, behind each other's handshakes.
const AT_ONCE: usize = 256;

pub struct Cluster {
    pub folder: Folder,
    pub topology: Topology,
    terms: Terms,
    pub key: Key,
}

/// Connections kept from one survey to the next, in the topology's order.
#[derive(Default)]
pub struct Clients(pub Vec<Option<Client>>);

impl Cluster {
    pub fn open(folder: &Folder) -> Result<Self> {
        Ok(Self::new(folder, read_topology(&folder.topology())?, Key::read(&folder.key())?))
    }

    pub fn new(folder: &Folder, topology: Topology, key: Key) -> Self {
        Self { folder: folder.clone(), terms: Terms::new(&topology.settings), topology, key }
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
        Client::connect(node, &self.terms, &self.key, PATIENCE).await
    }

    pub async fn ask(&self, node: &NodeEntry, request: Request) -> Result<Status, NetError> {
        self.connect(node).await?.ask(request, PATIENCE).await
    }

    /// Asks every node for its status.
    pub async fn survey(&self, clients: &mut Clients) -> Survey<'_> {
        self.survey_with(Request::Status, clients).await
    }

    pub async fn survey_with(&self, request: Request, clients: &mut Clients) -> Survey<'_> {
        let nodes = &self.topology.nodes;
        clients.0.resize_with(nodes.len(), || None);
        let visits = clients.0.iter_mut().enumerate().map(|(index, client)| async move {
            (index, self.visit(&nodes[index], request, client).await)
        });
        let mut seen: Vec<_> = stream::iter(visits).buffer_unordered(AT_ONCE).collect().await;
        seen.sort_by_key(|(index, _)| *index);
        Survey::new(&self.topology, seen.into_iter().map(|(_, sighting)| sighting).collect())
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
            let pause = (began.elapsed() * 2).clamp(Duration::from_millis(10), PATIENCE);
            tokio::time::sleep(pause).await;
        }
    }

    async fn visit(
        &self,
        node: &NodeEntry,
        request: Request,
        kept: &mut Option<Client>,
    ) -> Sighting {
        let process = Process::find(&self.folder.node(&node.name));
        let pid = process.map(|process| process.pid());
        let absent = |why: String| Sighting { status: Err(why), pid, difference: None };
        if process.is_some_and(|process| process.life() == Life::Frozen) {
            return absent("frozen".into());
        }
        loop {
            let reused = kept.is_some();
            let asked = async {
                let mut client = match kept.take() {
                    Some(client) => client,
                    None => self.connect(node).await?,
                };
                Ok((client.ask(request, PATIENCE).await?, client))
            };
            return match asked.await {
                Ok((status, client)) => {
                    let difference = kept.insert(client).difference.clone();
                    Sighting { status: Ok(status), pid, difference }
                }
                // The node may have restarted since the last survey.
                Err(NetError::Closed | NetError::Io(_)) if reused => continue,
                Err(NetError::Io(error))
                    if error.kind() == std::io::ErrorKind::ConnectionRefused =>
                {
                    absent(NOT_RUNNING.into())
                }
                Err(error) => absent(error.to_string()),
            };
        }
    }
}
