//! `hmctl`'s driver of a [`Proposal`]: it finds a node that hears a leader, and does what the
//! proposal says.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hm_client::control::Status;
use hm_proto::config::Stamp;
use hm_proto::node::Rejection;
use hm_proto::policy::change_patience;
use hm_proto::proposal::{Observation, Proposal, ProposalError, ProposalStep};
use hm_proto::topology::{Configuration, NodeEntry};

use crate::backend::Starting;
use crate::cluster::{Clients, Cluster};
use crate::wait::Wait;

/// A node that forwards a proposal has a handshake of its own to make.
const PROPOSAL_LIMIT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_LEASES: u32 = 10;

/// How long to wait for a leader, and afterwards for every node to have stored the change.
pub fn patience(cluster: &Cluster) -> Duration {
    PATIENCE + cluster.lease() * PATIENCE_LEASES
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Milestone {
    /// A leader has accepted the change, so its new nodes may be started.
    Begun,
    InForce,
}

pub struct Proposer<'a> {
    running: &'a Cluster,
    target: &'a Cluster,
    proposal: Proposal,
    /// The last that was fetched. It is large, so it is fetched once for each edition.
    configuration: Option<Arc<Configuration>>,
}

impl<'a> Proposer<'a> {
    pub fn new(running: &'a Cluster, target: &'a Cluster) -> Self {
        Self { running, target, proposal: Proposal::new(target.filed.clone()), configuration: None }
    }

    pub async fn reach(
        &mut self,
        milestone: Milestone,
        mut starting: Option<&mut Starting>,
    ) -> Result<()> {
        let lease = self.running.lease().max(self.target.lease());
        // Each step of the change has this long. By then a leader would have given it up.
        let mut wait = Wait::at_most(change_patience(lease) + patience(self.target));
        loop {
            if let Some(starting) = &mut starting {
                starting.check()?;
            }
            let edition = self.configuration.as_ref().map(|held| held.edition);
            let is_in_force = self.take_step().await.map_err(proposal_error)?;
            if is_in_force || (milestone == Milestone::Begun && self.proposal.has_begun()) {
                return Ok(());
            }
            if self.configuration.as_ref().map(|held| held.edition) != edition {
                wait.restart();
            }
            if wait.pause().await.is_err() {
                let trouble = self.target.survey(&mut Clients::default()).await.trouble();
                if trouble.is_none() && !self.proposal.has_begun() {
                    bail!(
                        "the leader answers, but has not taken the new topology; if the network \
                         drops large packets, check its MTU"
                    );
                }
                bail!(
                    "the change has not finished ({}); a leader will finish it, and `hmctl apply` waits again",
                    trouble.unwrap_or("the last leader may still be stopping its job".into())
                );
            }
        }
    }

    /// Returns whether the change is in force.
    async fn take_step(&mut self) -> Result<bool, ProposalError> {
        let Some((cluster, node, status)) = self.find_node().await else { return Ok(false) };
        let Some((stamp, configuration)) = self.fetch(cluster, node, &status).await else {
            return Ok(false);
        };
        let observation = Observation { stamp, configuration: &configuration, hears_leader: true };
        let step = self.proposal.handle_observation(observation)?;
        if step == ProposalStep::Send {
            let roster = &self.target.filed;
            let sent =
                async { cluster.connect(node).await?.propose(roster, true, PROPOSAL_LIMIT).await };
            let answer = sent.await.unwrap_or(Err(Rejection::NotNow));
            self.proposal.handle_answer(answer)?;
        }
        Ok(step == ProposalStep::Done)
    }

    /// A node that hears a leader, of the old topology or the new. The quick ways are tried first.
    async fn find_node(&self) -> Option<(&'a Cluster, &'a NodeEntry, Status)> {
        let clusters = [self.running, self.target];
        for cluster in clusters {
            if let Some((node, status)) = cluster.glance().await {
                return Some((cluster, node, status));
            }
        }
        for cluster in clusters {
            if let Some((node, status)) = cluster.newest().await.filter(|it| it.1.leader.is_some())
            {
                return Some((cluster, node, status));
            }
        }
        None
    }

    async fn fetch(
        &mut self,
        cluster: &Cluster,
        node: &NodeEntry,
        status: &Status,
    ) -> Option<(Stamp, Arc<Configuration>)> {
        let stamp = status.configuration.stamp;
        if let Some(held) = self.configuration.as_ref().filter(|it| it.edition == stamp.edition) {
            return Some((stamp, held.clone()));
        }
        let (stamp, held) = cluster.configuration(node).await.ok()?;
        self.configuration = Some(held.clone());
        Some((stamp, held))
    }
}

/// Adds the remedy.
pub fn proposal_error(error: ProposalError) -> anyhow::Error {
    match error {
        ProposalError::Rejected(why @ Rejection::Undelivered { .. }) => {
            anyhow!("the leader has refused the change, because {why}")
        }
        ProposalError::Rejected(why) => anyhow!(
            "another change has come first: {why}; run `hmctl pull` once that is in force, and make yours again"
        ),
        ProposalError::Abandoned => anyhow!(
            "the change was given up, because too few of its nodes came; start them and run \
             `hmctl apply`, or undo the edit with `hmctl pull`"
        ),
        ProposalError::Twins(twins) => twins.into(),
    }
}
