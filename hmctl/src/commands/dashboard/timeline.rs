//! The leaders seen since the dashboard started, with the time that each took to follow the last.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hm_client::control::Status;
use hm_proto::types::Term;
use serde_json::{Value, json};

use crate::view::millis;

const MAX_TERMS: usize = 100;

pub struct Timeline {
    lease: Duration,
    terms: VecDeque<Value>,
    /// The last leader: its name and its term.
    last: Option<(String, Term)>,
    /// The first sign that it was going, from which a failover is timed.
    suspected: Option<Instant>,
}

impl Timeline {
    pub fn new(lease: Duration) -> Self {
        Self { lease, terms: VecDeque::new(), last: None, suspected: None }
    }

    pub fn to_json(&self) -> Value {
        json!(self.terms)
    }

    /// Notes a sign that this node is going, if it is the leader.
    pub fn suspect(&mut self, name: &str) {
        if self.last.as_ref().is_some_and(|(leader, _)| leader == name) {
            self.suspected.get_or_insert_with(Instant::now);
        }
    }

    pub fn observe(&mut self, name: &str, status: Option<&Status>) {
        let Some((status, leadership)) = status.and_then(|status| Some((status, status.office?)))
        else {
            self.suspect(name);
            let mut links = status.into_iter().flat_map(|status| &status.links);
            if let Some((leader, _)) = &self.last
                && links.any(|link| !link.up && link.neighbour == *leader)
            {
                self.suspected.get_or_insert_with(Instant::now);
            }
            return;
        };
        if self.last.as_ref().is_none_or(|(.., term)| status.term > *term) {
            let failover = self
                .suspected
                .take()
                .map(|since| millis(since.elapsed().saturating_sub(leadership.held)));
            let at = (SystemTime::now() - leadership.held)
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            if self.terms.len() == MAX_TERMS {
                self.terms.pop_front();
            }
            self.terms.push_back(json!({ "leader": status.name, "term": status.term, "at_ms": millis(at), "failover_ms": failover }));
            self.last = Some((status.name.clone(), status.term));
        } else if leadership.leaving {
            self.suspect(name);
        } else {
            // It is still leading a lease after the sign, so that was a false alarm.
            self.suspected.take_if(|since| since.elapsed() > self.lease);
        }
    }
}
