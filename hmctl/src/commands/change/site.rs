//! Starting the nodes that a change adds, and seeing off those that it removes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use hm_client::control::{Request, Status};
use hm_proto::topology::{Address, NodeEntry};

use super::preflight::Answers;
use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::commands::deploy::compose::with_services;
use crate::commands::deploy::output::Output;
use crate::failure::PendingRelease;
use crate::places::Places;
use crate::wait::Wait;

/// How long a removed node on another machine is watched. It is the default timeout of a hook.
const REMOTE_RELEASE_LIMIT: Duration = Duration::from_secs(10);

pub struct Site<'a> {
    running: &'a Cluster,
    target: &'a Cluster,
    backend: Backend,
    places: Places,
    /// Under Compose: its file, with the target's services.
    compose_file: Option<Output>,
    /// The nodes to start, by their indices in the target.
    pub first: Vec<usize>,
    /// Those that must wait for an old node to give up their address.
    pub later: Vec<usize>,
}

impl<'a> Site<'a> {
    /// Refuses what could not be started. It changes nothing.
    pub fn new(running: &'a Cluster, target: &'a Cluster, answers: &Answers) -> Result<Self> {
        let folder = &target.folder;
        let old = &running.topology;
        let wanted = &target.topology;
        let backend = Backend::of(folder);
        let places = Places::of(folder, old)?.with(wanted);
        let in_use: BTreeSet<&Address> =
            old.nodes.iter().filter(|node| answers.has(node)).map(NodeEntry::control).collect();
        let new = backend.unmade(old, wanted)?.into_iter();
        let new = new.filter(|&index| !answers.has(&wanted.nodes[index]));
        let (later, first): (Vec<usize>, Vec<usize>) =
            new.partition(|&index| in_use.contains(wanted.nodes[index].control()));
        backend.check_start(wanted, &places, &first)?;
        let compose_file = match backend {
            Backend::Compose(_) => Some(with_services(folder, old, wanted, &places)?),
            Backend::Local(_) | Backend::Elsewhere(_) => None,
        };
        Ok(Self { running, target, backend, places, compose_file, first, later })
    }

    pub fn is_managed(&self) -> bool {
        self.backend.is_managed()
    }

    /// Whatever happens next, they keep running: the cluster may count on them at any moment.
    pub fn start(&self, indices: &[usize]) -> Result<()> {
        if self.is_managed() {
            self.places.save(&self.target.folder)?;
        }
        if let Some(file) = &self.compose_file {
            file.write()?;
        }
        if !indices.is_empty() {
            self.backend.start(self.target, indices)?.keep();
        }
        Ok(())
    }

    /// Ends what is left of nodes that the target does not list. It fails, and leaves such a node
    /// running, while that has a release pending.
    pub async fn clear(&self) -> Result<()> {
        if !self.is_managed() {
            return self.await_removed().await;
        }
        let Err(error) = self.backend.clear_unlisted(&self.target.topology).await else {
            return Ok(());
        };
        let problems = self.releasing().await.into_iter().filter_map(|it| it.duties?.problem);
        let problems: String = problems.map(|problem| format!(" It says: {problem}.")).collect();
        bail!(
            "the change is in force, but {error:#}.{problems} Mend the cause; `hmctl apply` then \
             waits for the release again"
        )
    }

    /// On another machine, a removed node exits by itself once it has no release pending.
    async fn await_removed(&self) -> Result<()> {
        let mut wait = Wait::at_most(REMOTE_RELEASE_LIMIT);
        while let Some(status) = self.releasing().await.pop() {
            if wait.pause().await.is_err() {
                let problem = status.duties.and_then(|duties| duties.problem);
                let detail = problem.unwrap_or("its hook is still running".into());
                bail!(
                    "the change is in force, but {}. It keeps trying, and exits once it has succeeded",
                    PendingRelease { node: status.name, detail }
                );
            }
        }
        Ok(())
    }

    /// The statuses of the removed nodes that still answer, and have a release pending.
    async fn releasing(&self) -> Vec<Status> {
        let is_removed = |node: &&NodeEntry| self.target.filed.find(node.member()).is_none();
        let removed = self.running.topology.nodes.iter().filter(is_removed);
        let answers = join_all(removed.map(|node| self.running.ask(node, Request::Status))).await;
        let is_pending = |it: &Status| it.duties.as_ref().is_some_and(|it| it.release_pending);
        answers.into_iter().flatten().filter(is_pending).collect()
    }
}
