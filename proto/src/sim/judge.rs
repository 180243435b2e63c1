//! The two safety promises, checked in true time after every event.

use std::time::Duration;

use crate::types::{Term, Time};

/// A broken promise. Nodes are numbered from 1 in row order, like their default names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("two leaders: node {} took office while node {} held it", .second + 1, .first + 1)]
    TwoLeaders { first: usize, second: usize },
    #[error("term {later} took office after term {earlier}")]
    TermFell { earlier: Term, later: Term },
    #[error("node {} lost office although an undisturbed majority was connected to it", .0 + 1)]
    Unseated(usize),
    #[error("node {} took office although node {} was eligible and connected", .taker + 1, .higher + 1)]
    PassedOver { taker: usize, higher: usize },
    #[error("no progress: {0}")]
    NoProgress(String),
    #[error("node {} {}", .0 + 1, .1)]
    Misbehaved(usize, &'static str),
}

/// One spell in office, in true time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spell {
    pub node: usize,
    pub term: Term,
    pub since: Time,
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Judge {
    pub spells: Vec<Spell>,
    lease: Duration,
    last_wipe: Option<Time>,
}

impl Judge {
    pub(super) fn new(lease: Duration) -> Self {
        Self { spells: Vec::new(), lease, last_wipe: None }
    }

    pub(super) fn note_wipe(&mut self, now: Time) {
        self.last_wipe = Some(now);
    }

    /// Notes the term that `node` believes it holds, and until when. A frozen node is not asked,
    /// so it is taken to hold office right up to its deadline.
    pub(super) fn observe(
        &mut self,
        now: Time,
        node: usize,
        office: Option<(Term, Time)>,
    ) -> Result<(), Violation> {
        let running = self.spells.last_mut().filter(|spell| now < spell.until);
        match (running, office) {
            (Some(spell), None) if spell.node == node => spell.until = now,
            (_, None) => {}
            (Some(spell), Some((term, until))) if (spell.node, spell.term) == (node, term) => {
                spell.until = until;
            }
            (Some(spell), Some(_)) => {
                return Err(Violation::TwoLeaders { first: spell.node, second: node });
            }
            (None, Some((term, until))) => {
                // Wiping a node that stored a term can repeat it. Its grants were at most a lease old.
                let wiped =
                    |spell: &Spell| self.last_wipe.is_some_and(|at| at + self.lease >= spell.since);
                if let Some(earlier) = self.spells.last().filter(|s| term <= s.term && !wiped(s)) {
                    return Err(Violation::TermFell { earlier: earlier.term, later: term });
                }
                self.spells.push(Spell { node, term, since: now, until });
            }
        }
        Ok(())
    }
}
