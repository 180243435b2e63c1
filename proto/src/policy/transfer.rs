//! An operator's wish that this node should lead.

use super::settings::Settings;
use crate::types::{Term, Time};
use crate::wire::{Claim, Purpose};

/// A node stays chosen for this many leases. A leader that has heard of it takes as long as its job needs.
const TRANSFER_LEASES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    None,
    /// It bids above every other node until then. `awaited` is the term whose end it waits for.
    Chosen {
        until: Time,
        awaited: Option<Term>,
    },
    /// It has been given this term, which no higher ID takes away.
    Pinned(Term),
}

impl Transfer {
    pub fn chosen(now: Time, settings: &Settings) -> Self {
        Self::Chosen { until: now + settings.lease() * TRANSFER_LEASES, awaited: None }
    }

    pub fn is_chosen(&self, now: Time) -> bool {
        matches!(*self, Self::Chosen { until, .. } if now < until)
    }

    /// While the leader is stopping its job, a transfer waits for it. If another leader follows, the
    /// transfer has failed, and must not unseat one after another.
    pub fn handle_renewal(&mut self, now: Time, claim: &Claim, settings: &Settings) {
        let Self::Chosen { until, awaited } = self else { return };
        if now >= *until || *awaited.get_or_insert(claim.wave.term) != claim.wave.term {
            *self = Self::None;
        } else if claim.purpose == Purpose::Leaving {
            *until = now + settings.lease() * TRANSFER_LEASES;
        }
    }

    pub fn handle_elected(&mut self, now: Time, term: Term) {
        *self = if self.is_chosen(now) { Self::Pinned(term) } else { Self::None };
    }
}
