//! Starting and stopping the nodes that a change adds and removes, where `hmctl` can.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use hm_client::control::{Request, Status};
use hm_client::state::STATE_FILE;
use hm_proto::topology::{NodeEntry, Topology};

use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::commands::deploy::compose::with_services;
use crate::commands::down::stop;
use crate::compose::Compose;
use crate::folder::node_name;
use crate::local::{
    LOG_FILE, Launch, Launcher, Process, check_ports, clean_up, has_pending_release,
};
use crate::places::Places;
use crate::wait::Wait;

/// How long a removed node on another machine is watched. It is the default timeout of a hook.
const REMOTE_RELEASE_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Site<'a> {
    old: &'a Topology,
    target: &'a Cluster,
    places: Places,
    /// Neither is set if the nodes are run by someone else.
    launch: Option<Launch>,
    compose: Option<Compose>,
    /// The nodes to start, by their places in the target.
    pub first: Vec<usize>,
    /// Those that must wait for an old node to give up their address.
    pub later: Vec<usize>,
}

impl<'a> Site<'a> {
    /// Refuses what could not be started. It changes nothing.
    pub fn new(
        old: &'a Topology,
        target: &'a Cluster,
        runs: impl Fn(&NodeEntry) -> bool,
    ) -> Result<Self> {
        let (folder, wanted) = (&target.folder, &target.topology);
        let (compose, places) = (Compose::of(folder), Places::of(folder, old)?.with(wanted));
        let launch = Launch::load(folder).ok().filter(|_| compose.is_none());
        let made = compose.as_ref().map(|compose| compose.made(target)).transpose()?;
        let names: BTreeSet<&str> = old.nodes.iter().map(|node| node.name.as_str()).collect();
        let is_new = |at: usize| match &made {
            Some(made) => !made.contains(&at),
            None => {
                let node = &wanted.nodes[at];
                let own = folder.node(&node.name);
                let is_known = names.contains(node.name.as_str()) && own.join(STATE_FILE).exists();
                launch.is_some() && !is_known && Process::find(&own).is_none()
            }
        };
        let held: BTreeSet<_> =
            old.nodes.iter().filter(|it| runs(it)).map(NodeEntry::control).collect();
        let new = (0..wanted.nodes.len()).filter(|&at| !runs(&wanted.nodes[at]) && is_new(at));
        let (later, first): (Vec<usize>, Vec<usize>) =
            new.partition(|&at| held.contains(wanted.nodes[at].control()));
        launch.as_ref().map(|launch| check_ports(wanted, launch, &places, &first)).transpose()?;
        compose.as_ref().map(|_| with_services(folder, old, wanted, &places)).transpose()?;
        Ok(Self { old, target, places, launch, compose, first, later })
    }

    pub fn is_remote(&self) -> bool {
        self.launch.is_none() && self.compose.is_none()
    }

    /// Whatever happens next, they keep running: the cluster may count on them at any moment.
    pub fn start(&self, indices: &[usize]) -> Result<()> {
        let (folder, wanted) = (&self.target.folder, &self.target.topology);
        if !self.is_remote() {
            self.places.save(folder)?;
        }
        if let Some(compose) = &self.compose {
            with_services(folder, self.old, wanted, &self.places)?.write()?;
            (!indices.is_empty()).then(|| compose.start(self.target, indices)).transpose()?;
        } else if let Some(launch) = self.launch.as_ref().filter(|_| !indices.is_empty()) {
            let mut launcher = Launcher::new(self.target, launch, &self.places)?;
            let started = indices.iter().try_for_each(|&index| launcher.start(index, false));
            launcher.keep();
            started?;
        }
        Ok(())
    }

    /// Ends what is left of nodes that the target does not list. It fails, and leaves such a node
    /// running, while that has a release pending.
    pub async fn clear(&self, running: &Cluster) -> Result<()> {
        let cleared = match (&self.compose, &self.launch) {
            (Some(compose), _) => compose.remove_strays(self.target).await,
            (None, Some(launch)) => self.clear_processes(launch).await,
            (None, None) => return self.await_removed(running).await,
        };
        let Err(error) = cleared else { return Ok(()) };
        let problems = self.removed_with_duties(running).await.into_iter().filter_map(problem);
        let problems: String = problems.map(|problem| format!(" It says: {problem}.")).collect();
        bail!(
            "the change is in force, but {error:#}.{problems} Mend the cause; `hmctl apply` then \
             waits for the release again"
        )
    }

    async fn clear_processes(&self, launch: &Launch) -> Result<()> {
        let folder = &self.target.folder;
        let duties = launch.duties();
        let unlisted = folder.unlisted_node_folders(&self.target.topology);
        let mut wait = Wait::at_most(duties.flags.hook_timeout() + ANSWER_LIMIT);
        for own in unlisted.iter().filter(|_| duties.has_release()) {
            while let Some(process) = Process::find(own).filter(|_| has_pending_release(own)) {
                process.thaw()?;
                if wait.pause().await.is_err() {
                    bail!(
                        "a release has not succeeded on {}, so what it started may still run; it \
                         keeps trying, and logs to {}",
                        node_name(own),
                        own.join(LOG_FILE).display()
                    );
                }
            }
        }
        let processes: Vec<Process> =
            unlisted.iter().filter_map(|own| Process::find(own)).collect();
        stop(&processes, duties.stop_limit()).await?;
        clean_up(folder, &unlisted).await
    }

    /// On another machine, a removed node exits by itself once it has no release pending.
    async fn await_removed(&self, running: &Cluster) -> Result<()> {
        let mut wait = Wait::at_most(REMOTE_RELEASE_LIMIT);
        let mut left = self.removed_with_duties(running).await;
        while !left.is_empty() && wait.pause().await.is_ok() {
            left = self.removed_with_duties(running).await;
        }
        for status in left {
            let is_active = status.duties.as_ref().is_some_and(|it| it.active);
            let name = status.name.clone();
            if let Some(why) = problem(status).or(is_active.then(|| "it is still running".into())) {
                bail!(
                    "the change is in force, but a release has not succeeded on {name} ({why}), so \
                     what it started may still run. It keeps trying, and exits once it has succeeded"
                );
            }
        }
        Ok(())
    }

    /// The statuses of the removed nodes that have duties, and still answer.
    async fn removed_with_duties(&self, running: &Cluster) -> Vec<Status> {
        let is_removed = |node: &&NodeEntry| self.target.filed.find(node.member()).is_none();
        let asks =
            self.old.nodes.iter().filter(is_removed).map(|it| running.ask(it, Request::Status));
        join_all(asks).await.into_iter().flatten().filter(Status::has_duties).collect()
    }
}

fn problem(status: Status) -> Option<String> {
    status.duties?.problem
}
