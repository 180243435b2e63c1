//! Keeping a successor ready: when a leader calls the election for one, and when a node offers.

use std::time::Duration;

use crate::broadcast::Votes;
use crate::config::Priority;
use crate::lease::{Ambition, Lease};
use crate::timing::Timing;
use crate::types::{Term, Time};
use crate::wire::{Claim, Claimant, Purpose};

/// A node that an operator has chosen stays so for this many leases. A leader that has heard of it
/// takes as long as its job needs.
const TRANSFER_LEASES: u32 = 4;
/// Rounds that settle nothing come further and further apart, up to this many round times.
const MAX_BACK_OFF: u32 = 8;

pub(super) struct Succession {
    pub timing: Timing,
    pub round_time: Duration,
    /// Whether the last round in this node's piece of the mesh has named it as the successor.
    pub nominated: bool,
    /// Until when an operator wants this node to take over.
    chosen_until: Option<Time>,
    /// The term whose end it is waiting for.
    awaited: Option<Term>,
    /// The term that an operator has given this node, which no higher ID takes away.
    pub pinned: Option<Term>,
    /// As leader: the send time of the last wave that was looked at, whether it was contested, and
    /// whose offer it had.
    surveyed: ((Time, bool), Option<Claimant>),
    sealed: Option<Claimant>,
    /// When the next round is due, the earliest that one may be, and how many have failed in a row.
    pub round_at: Option<Time>,
    next_round: Time,
    rounds: u32,
}

impl Succession {
    pub(super) fn new(timing: Timing, round_time: Duration) -> Self {
        let (nominated, chosen_until, pinned, surveyed, round_at, next_round, rounds) =
            Default::default();
        Self {
            timing,
            round_time,
            nominated,
            chosen_until,
            awaited: None,
            sealed: None,
            pinned,
            surveyed,
            round_at,
            next_round,
            rounds,
        }
    }

    pub(super) fn choose(&mut self, now: Time, leads: Option<Term>) {
        (self.pinned, self.awaited) = (leads, None);
        self.chosen_until = leads.is_none().then(|| now + self.timing.lease * TRANSFER_LEASES);
    }

    /// While the leader is stopping its job, a transfer waits for it. If another leader follows, the
    /// transfer has failed, and must not unseat one after another.
    pub(super) fn heard_renewal(&mut self, now: Time, claim: &Claim) {
        if !self.is_chosen(now) {
            return;
        }
        if *self.awaited.get_or_insert(claim.wave.term) != claim.wave.term {
            self.chosen_until = None;
        } else if claim.purpose == Purpose::Leaving {
            self.chosen_until = Some(now + self.timing.lease * TRANSFER_LEASES);
        }
    }

    /// `priority` is `None` if the node does not stand.
    pub(super) fn ambition(&self, now: Time, priority: Option<Priority>) -> Ambition {
        match priority {
            None => Ambition::None,
            Some(priority) if self.nominated || self.is_chosen(now) => {
                Ambition::Nominated(priority)
            }
            Some(priority) => Ambition::Eligible(priority),
        }
    }

    pub(super) fn elected(&mut self, now: Time, term: Term) {
        self.pinned = self.is_chosen(now).then_some(term);
        (self.nominated, self.chosen_until, self.surveyed) = Default::default();
        // The job and the first renewal have the machine to themselves.
        (self.next_round, self.rounds) = (now + self.timing.missed, 0);
    }

    /// Says whether the leader has a new successor. Until its peers hear that, they would meet its
    /// crash with an election, which gets in the handover's way.
    pub(super) fn has_news(&mut self, lease: &Lease) -> bool {
        let sealed = lease.will().and_then(|will| Some(will.handover?.offer.claimant));
        std::mem::replace(&mut self.sealed, sealed) != sealed && sealed.is_some()
    }

    /// Looks at a leader's newest wave, and says whether one more would seal a new successor.
    pub(super) fn review(&mut self, now: Time, lease: &Lease) -> bool {
        if lease.leadership(now).is_none_or(|leadership| leadership.leaving) {
            self.round_at = None;
            return false;
        }
        if lease.gathering().is_some() {
            // A round would only slow down the wave that the lease is waiting for.
            self.round_at = None;
            return false;
        }
        // Over a slow link, a higher node may always answer after the wave has settled.
        let is_new = |votes: &&Votes| (votes.heard, votes.answers.contested) != self.surveyed.0;
        let Some(Votes { heard, answers, .. }) = lease.survey().filter(is_new) else {
            return false;
        };
        self.round_at = answers.contested.then_some(self.next_round);
        if !answers.contested {
            (self.rounds, self.next_round) = (0, self.next_round.min(now + self.timing.missed));
        }
        let offerer = answers.offer.map(|offer| offer.claimant);
        let (_, before) =
            std::mem::replace(&mut self.surveyed, ((*heard, answers.contested), offerer));
        offerer.is_some() && offerer != before
    }

    /// The leader's round is over, so another need not wait for it. A higher node may have been out of
    /// its reach, behind a bridge that was still being built.
    pub(super) fn round_ended(&mut self, now: Time) {
        let pause = self.timing.missed * (1 << self.rounds.saturating_sub(1).min(8));
        self.next_round = self.next_round.min(now + pause);
    }

    /// Says whether a round is due, and if so takes it as begun.
    pub(super) fn take_round(&mut self, now: Time) -> bool {
        let is_due = self.round_at.take_if(|at| now >= *at).is_some();
        if is_due {
            self.next_round = now + self.round_time * (1 << self.rounds.min(8)).min(MAX_BACK_OFF);
            self.rounds += 1;
        }
        is_due
    }

    pub(super) fn is_chosen(&self, now: Time) -> bool {
        self.chosen_until.is_some_and(|until| now < until)
    }
}
