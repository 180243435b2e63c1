//! The node's log: what happened, in words, and once only.

use hm_proto::control::LinkProblem;
use hm_proto::election::Ballot;
use hm_proto::mesh::Link;
use hm_proto::node::{Bar, Cause, Ending, Notice, Withdrawal};
use tracing::{debug, info, warn};

use super::Engine;
use crate::net::NetError;

/// A group with no majority goes on trying. Only its first few rounds are worth a line.
const ROUNDS_LOGGED: u32 = 3;

macro_rules! of_round {
    ($attempt:expr, $($line:tt)*) => {
        if $attempt <= ROUNDS_LOGGED { info!($($line)*) } else { debug!($($line)*) }
    };
}

impl Engine {
    pub(super) fn neighbour(&self, link: Link) -> &str {
        self.names.of(self.node.config().rank.position.across(link))
    }

    /// A neighbour that stays down gets one line, and so does each new disagreement or failed lookup.
    pub(super) fn note_problem(&mut self, link: Link, error: &NetError) {
        let problem = LinkProblem { text: error.to_string(), refused: error.is_refusal() };
        let (name, known) = (self.neighbour(link), self.problems[link.index()].as_ref());
        let is_new = known != Some(&problem);
        if problem.refused && is_new {
            warn!("link to {name} is refused: {}", problem.text);
        } else if self.wires[link.index()].is_some() {
            return;
        } else if is_new && matches!(error, NetError::Lookup { .. }) {
            warn!("cannot reach {name}, and will keep trying: {}", problem.text);
        } else if known.is_none() {
            info!("cannot reach {name}, and will keep trying: {}", problem.text);
        }
        self.problems[link.index()] = Some(problem);
    }

    pub(super) fn log(&self, notice: Notice) {
        match notice {
            Notice::Link { link, up: true } => info!("link to {} is up", self.neighbour(link)),
            Notice::Link { link, up: false } => {
                let problem = self.problems[link.index()].as_ref();
                let why = problem.map_or("it is silent in one direction or both", |p| &p.text);
                warn!("link to {} is down: {why}", self.neighbour(link));
            }
            Notice::Detected { round, attempt, cause } => {
                of_round!(
                    attempt,
                    round = round.0,
                    "starting an election: {}",
                    self.describe(cause)
                );
            }
            Notice::Gathered { round, attempt, ring, ballot } => {
                of_round!(attempt, round = round.0, "ring {ring} gathered: {}", self.best(ballot));
            }
            Notice::Announced { round, attempt, ballot } => {
                of_round!(attempt, round = round.0, "election over: {}", self.verdict(ballot));
            }
            Notice::Claiming(term) => {
                info!(term = term.0, "nominated; asking a majority for the lease")
            }
            Notice::Withdrew(term, reason) => {
                info!(term = term.0, "withdrawing: {}", withdrawal(reason))
            }
            Notice::TookOffice(term) => info!(term = term.0, "took office"),
            Notice::Leaving(term, Some(bar)) => info!(term = term.0, "handing over: {bar}"),
            Notice::Leaving(term, None) => info!(term = term.0, "handing over to a higher ID"),
            Notice::LeftOffice(term, Ending::HandedOver) => info!(term = term.0, "released office"),
            Notice::LeftOffice(term, Ending::Failed) => {
                warn!(term = term.0, "released office: its work ended")
            }
            Notice::LeftOffice(term, Ending::Lapsed) => {
                warn!(term = term.0, "lost office: no majority renewed the lease");
            }
            Notice::Leader(Some((leader, term))) => {
                info!(term = term.0, "{} leads", self.names.of(leader))
            }
            Notice::Leader(None) => debug!("no leader"),
            Notice::Eligibility(None) => info!("eligible for office"),
            Notice::Eligibility(Some(Bar::Stopping)) => info!("stopping"),
            Notice::Eligibility(Some(bar)) => {
                warn!(detail = self.detail_of(bar), "ineligible: {bar}")
            }
        }
    }

    fn describe(&self, cause: Cause) -> String {
        match cause {
            Cause::Lost(position) => format!("lost the link to {}", self.names.of(position)),
            Cause::Interrupted => "a link failed in the last round".into(),
            Cause::NoLeader => "no leader is heard".into(),
            Cause::Handover => "this node is handing over".into(),
            Cause::Preemption => "this node outranks the leader".into(),
        }
    }

    fn best(&self, ballot: Ballot) -> String {
        match ballot.best {
            Some(best) => {
                format!("{} has the highest ID, {}", self.names.of(best.position), best.id)
            }
            None => "no node is eligible".into(),
        }
    }

    fn verdict(&self, ballot: Ballot) -> String {
        let (voters, quorum) = (ballot.voters as usize, self.node.config().mesh.quorum());
        match voters < quorum {
            true => format!("it reached {voters} of the {quorum} nodes that a leader needs"),
            false => format!("of {voters} nodes, {}", self.best(ballot)),
        }
    }
}

fn withdrawal(reason: Withdrawal) -> &'static str {
    match reason {
        Withdrawal::Outvoted => "a later election ended otherwise",
        Withdrawal::HigherClaim => "a higher ID is claiming",
        Withdrawal::LeaderAlive => "the leader is still in office",
        Withdrawal::NoMajority => "no majority granted the lease in time",
        Withdrawal::Ineligible => "this node is no longer eligible",
    }
}
