//! What the engine measures as it happens. The daemon makes metrics of it.

use std::time::Duration;

use hm_proto::node::StateMachine;
use hm_proto::policy::Event;
use hm_proto::types::{Term, Time};
use hm_proto::wire::Message;

pub(crate) enum Measurement<'a> {
    Sent(&'a Message),
    NewLeader,
    Election(Duration),
    /// How long a write took, unless it failed.
    Write(Option<Duration>),
    /// What was left of this node's lease when it was renewed; zero once it does not lead.
    LeaseMargin(Duration),
}

pub(crate) struct Meter {
    pub record: Box<dyn Fn(Measurement) + Send>,
    last_term: Option<Term>,
    lease_ends: Option<Time>,
}

impl Meter {
    pub fn new(record: impl Fn(Measurement) + Send + 'static) -> Self {
        Self { record: Box::new(record), last_term: None, lease_ends: None }
    }

    pub(super) fn event(&mut self, node: &StateMachine, event: Event) {
        match (event, node.last_election()) {
            (Event::Leader(Some((_, term))), _) if self.last_term.replace(term) != Some(term) => {
                (self.record)(Measurement::NewLeader);
            }
            (Event::Announced { .. }, Some(round)) => {
                (self.record)(Measurement::Election(round.took))
            }
            _ => {}
        }
    }

    pub(super) fn lease(&mut self, now: Time, ends: Option<Time>) {
        if ends != self.lease_ends {
            let margin = ends.map(|ends| self.lease_ends.unwrap_or(ends) - now);
            (self.record)(Measurement::LeaseMargin(margin.unwrap_or_default()));
            self.lease_ends = ends;
        }
    }
}
