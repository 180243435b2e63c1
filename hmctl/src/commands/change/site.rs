//! Starting and stopping the nodes that a change adds and removes, where `hmctl` can.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use hm_client::state::STATE_FILE;
use hm_proto::topology::{NodeEntry, Topology};

use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::commands::deploy::compose::with_services;
use crate::compose::Compose;
use crate::local::{Launch, Launcher, Process, Signal, check_ports};
use crate::places::Places;

/// A removed node exits by itself. One that has not after this many answer limits is killed.
const EXIT_LIMITS: u32 = 3;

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

    /// Ends what is left of nodes that the target does not list.
    pub async fn clear(&self) -> Result<()> {
        if let Some(compose) = &self.compose {
            return compose.remove_strays(self.target);
        }
        let folder = &self.target.folder;
        let kept = self.target.topology.nodes.iter().map(|node| folder.node(&node.name)).collect();
        let (strays, deadline) =
            (Process::others(folder, &kept), Instant::now() + ANSWER_LIMIT * EXIT_LIMITS);
        strays.iter().try_for_each(|process| process.signal(Signal::Term))?;
        for process in strays {
            if !process.obeys(Signal::Term, deadline).await {
                process.signal(Signal::Kill)?;
                process.obeys(Signal::Kill, Instant::now() + ANSWER_LIMIT).await;
            }
        }
        Ok(())
    }
}
