//! One node's part in one wave: gathering its subtree's votes and reporting them to its parent.
//!
//! Each neighbour answers a claim once: with the same claim if it has another parent, or with a
//! tally. So a whole wave costs two messages a link, and no node needs to know the tree.

use super::voter::Vote;
use super::{Claim, Refusal, Store, Tally};
use crate::mesh::{Link, LinkSet, NodeSet};
use crate::rules::Rule;
use crate::timing::Timing;
use crate::types::Time;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Wave {
    pub claim: Claim,
    /// For the claimant, the send time.
    pub heard: Time,
    pub vote: Vote,
    pub granted: NodeSet,
    pub refusal: Refusal,
    /// `None` at the claimant.
    parent: Option<Link>,
    /// Neighbours yet to answer in full, and those that have sent a partial tally.
    awaited: LinkSet,
    working: LinkSet,
    /// Suspect neighbours that have not been sent the claim yet.
    put_off: LinkSet,
    /// Whether this node has stopped waiting for silent neighbours and for its own disk.
    impatient: bool,
    settled: bool,
    /// Whether the parent has yet to hear something, and the earliest that it may. The pause keeps
    /// late grants from becoming a storm on a mesh that is slow already.
    news: bool,
    next_report: Time,
}

impl Wave {
    pub(super) fn new(
        now: Time,
        claim: Claim,
        parent: Option<Link>,
        awaited: LinkSet,
        put_off: LinkSet,
        vote: Vote,
        timing: &Timing,
    ) -> Self {
        Self {
            claim,
            heard: now,
            vote,
            granted: NodeSet::default(),
            refusal: Refusal::default(),
            parent,
            awaited,
            working: LinkSet::default(),
            put_off,
            impatient: false,
            settled: false,
            news: parent.is_some(),
            next_report: now + timing.patience,
        }
    }

    /// Whether the wave may still have something to do without any further message.
    pub(super) fn is_active(&self) -> bool {
        !self.settled || self.news || self.vote != Vote::Counted || !self.put_off.is_empty()
    }

    pub(super) fn abandon(&mut self) {
        (self.parent, self.settled, self.news, self.vote) = (None, true, false, Vote::Counted);
        self.put_off = LinkSet::default();
    }

    pub(super) fn is_no_child(&mut self, link: Link) {
        self.awaited = self.awaited.without(link);
    }

    pub(super) fn add_tally(&mut self, from: Link, tally: &Tally) {
        let grew = self.granted.merge(&tally.granted);
        self.add_refusal(tally.refusal, grew);
        if tally.settled {
            self.awaited = self.awaited.without(from);
        } else {
            self.working = self.working.with(from);
        }
    }

    pub(super) fn count_own_vote(&mut self, slot: usize, store: &Store) {
        match self.vote {
            Vote::Grant(revision) if store.has(revision) || !Rule::DiskBeforeGrant.holds() => {
                self.granted.insert(slot);
                self.add_refusal(Refusal::default(), true);
            }
            Vote::Refuse(refusal) => self.add_refusal(refusal, false),
            _ => return,
        }
        self.vote = Vote::Counted;
    }

    fn add_refusal(&mut self, refusal: Refusal, grew: bool) {
        let merged = self.refusal.merge(refusal);
        self.news |= self.parent.is_some() && (grew || merged != self.refusal);
        self.refusal = merged;
    }

    /// The neighbours whose claim was put off and is now due: they have spoken, or the wave has
    /// had time to reach them another way.
    pub(super) fn take_put_off(
        &mut self,
        now: Time,
        suspects: LinkSet,
        timing: &Timing,
    ) -> LinkSet {
        let still = if now < self.heard + timing.patience { suspects } else { LinkSet::default() };
        let due = self.put_off.difference(still);
        self.put_off = self.put_off.difference(due);
        due
    }

    /// Stops waiting for links that are down and, in time, for silent ones, which it returns.
    pub(super) fn stop_waiting(&mut self, now: Time, up: LinkSet, timing: &Timing) -> LinkSet {
        self.awaited = self.awaited.intersection(up);
        if self.impatient || now < self.gives_up_at(timing) {
            return LinkSet::default();
        }
        self.impatient = true;
        let silent = self.awaited.difference(self.working);
        self.awaited = self.awaited.difference(silent);
        silent
    }

    /// The tally to send now: at once when all have answered, and otherwise in parts.
    pub(super) fn report(&mut self, now: Time, timing: &Timing) -> Option<(Link, Tally)> {
        let voted = self.vote == Vote::Counted || self.impatient;
        let just_settled = !self.settled && voted && self.awaited.is_empty();
        if !(just_settled || (self.news && now >= self.next_report)) {
            return None;
        }
        self.settled |= just_settled;
        (self.news, self.next_report) = (false, now + timing.patience);
        let (granted, refusal, settled) = (self.granted.clone(), self.refusal, self.settled);
        Some((self.parent?, Tally { wave: self.claim.wave, granted, refusal, settled }))
    }

    /// A child that is still at work says so after one patience, so twice that means silence. A
    /// first claim gets longer: every node must write, and a grant that misses its tally climbs
    /// only one hop a patience.
    fn gives_up_at(&self, timing: &Timing) -> Time {
        self.heard + timing.patience * if self.claim.purpose.is_renewal() { 2 } else { 4 }
    }

    pub(super) fn deadline(&self, timing: &Timing) -> Time {
        let held = if let Vote::Held(until) = self.vote { until } else { Time::NEVER };
        let report = if self.news { self.next_report } else { Time::NEVER };
        let put_off =
            if self.put_off.is_empty() { Time::NEVER } else { self.heard + timing.patience };
        let waiting = !self.settled && !self.impatient;
        held.min(report).min(put_off).min(if waiting {
            self.gives_up_at(timing)
        } else {
            Time::NEVER
        })
    }
}
