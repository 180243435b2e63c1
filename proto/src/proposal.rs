//! Seeing a new topology through: when to send it to the leader again, and when it has succeeded
//! or failed. `hmctl` drives this for an operator's change, and a node for its own file.
//!
//! A leader that accepts a proposal may die before anyone else has heard of it. So acceptance is
//! never the end: the proposer watches the configuration, and sends again whenever the cluster is
//! not on its way to the new topology. That is safe, since a leader accepts a repeat and ignores it.

use std::sync::Arc;

use crate::config::{Phase, Stamp};
use crate::node::Rejection;
use crate::topology::{Configuration, Roster, Twins};

/// What some node has, at some recent time. Successive ones may come from different nodes.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub stamp: Stamp,
    pub configuration: &'a Configuration,
    pub hears_leader: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProposalStep {
    /// Take the topology to the leader.
    Send,
    /// The change is under way.
    Wait,
    /// The topology is in force, or has been.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposalError {
    #[error(transparent)]
    Rejected(Rejection),
    #[error("it was given up, because too few of its nodes came")]
    Abandoned,
    #[error(transparent)]
    Twins(#[from] Twins),
}

/// Call [`Proposal::handle_observation`] again and again, with a pause between the calls. After
/// each [`ProposalStep::Send`], give the leader's answer to [`Proposal::handle_answer`].
pub struct Proposal {
    roster: Arc<Roster>,
    has_begun: bool,
    /// The last stamp under which the change was seen to be under way.
    under_way_at: Option<Stamp>,
}

impl Proposal {
    pub fn new(roster: Arc<Roster>) -> Self {
        Self { roster, has_begun: false, under_way_at: None }
    }

    /// Whether any leader has accepted it.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn handle_observation(&mut self, seen: Observation) -> Result<ProposalStep, ProposalError> {
        // A seed is only that node's own file, and says nothing of the cluster.
        if seen.stamp.is_seed() {
            return Ok(ProposalStep::Send);
        }
        let held = seen.configuration;
        let goal = self.roster.settings.version;
        if self.is(held.in_force()) || (self.has_begun && held.version() > goal) {
            return Ok(ProposalStep::Done);
        }
        if held.version() >= goal {
            return Err(ProposalError::Rejected(Rejection::Stale(held.version())));
        }
        if !self.is(&held.new) {
            let old = held.in_force().topology();
            self.roster.topology().check_twins(Some(&old), |_| Vec::new())?;
            return Ok(ProposalStep::Send);
        }
        if held.phase() == Phase::Abandoned {
            // The same topology may have been given up before this proposal was made. A node that
            // still shows that must not be taken for news of this attempt.
            let is_this_attempt = self.under_way_at.is_some_and(|stamp| seen.stamp > stamp);
            return if is_this_attempt {
                Err(ProposalError::Abandoned)
            } else {
                Ok(ProposalStep::Send)
            };
        }
        // A step that no leader is heard to have may have been lost with the leader that took it.
        if !seen.hears_leader {
            return Ok(ProposalStep::Send);
        }
        self.has_begun = true;
        self.under_way_at = Some(seen.stamp);
        Ok(ProposalStep::Wait)
    }

    /// A leader that could not be reached counts as [`Rejection::NotNow`].
    pub fn handle_answer(&mut self, answer: Result<(), Rejection>) -> Result<(), ProposalError> {
        match answer {
            Ok(()) => self.has_begun = true,
            Err(Rejection::NotNow) => {}
            // This one's turn comes when the earlier change is over.
            Err(Rejection::Busy(version)) if version < self.roster.settings.version => {}
            Err(rejection) => return Err(ProposalError::Rejected(rejection)),
        }
        Ok(())
    }

    fn is(&self, roster: &Roster) -> bool {
        roster.bytes() == self.roster.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::ProposalStep::{Done, Send, Wait};
    use super::*;
    use crate::mesh::Mesh;
    use crate::topology::{Address, IdOrder, Settings, Topology, numbered_nodes};
    use crate::types::Term;

    fn roster(version: u64, hosts: &[&str]) -> Arc<Roster> {
        let mesh = Mesh::with_nodes(hosts.len());
        let addresses = hosts.iter().map(|&host| Address { host: host.into(), port: 7400 });
        let nodes = numbered_nodes(&mesh, IdOrder::Rows, addresses);
        Roster::new(&Topology::new(Settings { version, ..Settings::new("c".into(), mesh) }, nodes))
    }

    /// Shows the proposal the `step`th step of a change from version 1 to `new`.
    fn show(
        proposal: &mut Proposal,
        step: u64,
        phase: Phase,
        new: &Arc<Roster>,
    ) -> Result<ProposalStep, ProposalError> {
        let configuration = &Configuration::new(phase, &roster(1, &["a"]), new);
        let stamp = Stamp { term: Term(1), step, edition: configuration.edition };
        proposal.handle_observation(Observation { stamp, configuration, hears_leader: true })
    }

    #[test]
    fn a_proposal_that_was_lost_with_its_leader_is_sent_again() {
        let ours = roster(2, &["a", "b"]);
        let mut proposal = Proposal::new(ours.clone());
        assert_eq!(proposal.handle_answer(Ok(())), Ok(()));
        assert_eq!(show(&mut proposal, 1, Phase::Done, &roster(1, &["a"])), Ok(Send));
        assert_eq!(show(&mut proposal, 2, Phase::Joint, &ours), Ok(Wait));
        assert_eq!(show(&mut proposal, 3, Phase::Done, &ours), Ok(Done));
    }

    #[test]
    fn an_earlier_attempt_that_was_given_up_is_not_taken_for_this_one() {
        let ours = roster(2, &["a", "b"]);
        let mut proposal = Proposal::new(ours.clone());
        assert_eq!(show(&mut proposal, 1, Phase::Abandoned, &ours), Ok(Send));
        assert_eq!(show(&mut proposal, 2, Phase::Preparing, &ours), Ok(Wait));
        assert_eq!(show(&mut proposal, 1, Phase::Abandoned, &ours), Ok(Send));
        assert_eq!(show(&mut proposal, 3, Phase::Abandoned, &ours), Err(ProposalError::Abandoned));
    }

    #[test]
    fn it_waits_for_an_earlier_version_and_yields_to_a_rival() {
        let mut proposal = Proposal::new(roster(3, &["a", "b"]));
        assert_eq!(proposal.handle_answer(Err(Rejection::Busy(2))), Ok(()));
        assert!(proposal.handle_answer(Err(Rejection::Busy(3))).is_err());
        let rival = show(&mut proposal, 1, Phase::Done, &roster(3, &["a", "c"]));
        assert_eq!(rival, Err(ProposalError::Rejected(Rejection::Stale(3))));
    }

    #[test]
    fn a_member_in_another_spelling_is_never_sent() {
        let mut proposal = Proposal::new(roster(2, &["a", "a."]));
        let step = show(&mut proposal, 1, Phase::Done, &roster(1, &["a"]));
        assert!(matches!(step, Err(ProposalError::Twins(_))), "{step:?}");
    }
}
