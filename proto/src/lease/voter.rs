//! When a node grants a claim.

use std::time::Duration;

use super::store::Revision;
use super::{Claim, Claimant, Promisee, Refusal, Release, Store, Stored, WaveId};
use crate::rules::Rule;
use crate::timing::Timing;
use crate::types::{Term, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Vote {
    /// A grant, which counts once this revision is on disk.
    Grant(Revision),
    Refuse(Refusal),
    /// Another's promise is about to end: vote then, which spares the nominee a second wave.
    Held(Time),
    /// The vote is in the tally.
    Counted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Promise {
    claimant: Claimant,
    term: Term,
    until: Time,
    /// It may yet put the claimant in office: no renewal of this term has been heard.
    opening: bool,
}

/// Office is unbroken, so an overlap could only begin as a spell does. What must never happen is
/// therefore that an *opening* promise runs beside a promise to another claimant. Across a crash
/// the disk sees to that: an opening promise is only ever to the stored promisee.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Voter {
    promise: Option<Promise>,
    /// An earlier life may have made a promise just before it ended. Until `inherited_until` this
    /// life grants no first claim, and renewals only to the stored promisee. The promise's term is
    /// unknown, so no release ends it.
    inherited: Option<Claimant>,
    inherited_until: Time,
    /// The revisions that last changed the stored term and the stored promisee.
    term_revision: Revision,
    promisee_revision: Revision,
    /// The revision since which the disk has said how long this life's promises run.
    lease_revision: Option<Revision>,
}

impl Voter {
    pub(super) fn new(now: Time, stored: &Stored, lease: Duration) -> Self {
        let wait = stored.promisee.map_or(lease, |promisee| promisee.lease);
        let promisee = stored.promisee.filter(|_| Rule::RestartKeepsPromisee.holds());
        Self {
            promise: None,
            inherited: promisee.map(|promisee| promisee.claimant),
            inherited_until: if Rule::WaitAfterStart.holds() { now + wait } else { now },
            term_revision: Store::AT_START,
            promisee_revision: Store::AT_START,
            lease_revision: None,
        }
    }

    /// Stores `term` as the claimant's, if it is the highest yet.
    pub(super) fn raise_term(
        &mut self,
        term: Term,
        owner: Claimant,
        store: &mut Store,
    ) -> Revision {
        if term > store.wanted().term {
            self.term_revision =
                store.edit(|stored| (stored.term, stored.owner) = (term, Some(owner)));
        }
        self.term_revision
    }

    pub(super) fn vote(
        &mut self,
        now: Time,
        claim: &Claim,
        store: &mut Store,
        timing: &Timing,
    ) -> Vote {
        let WaveId { claimant, term, .. } = claim.wave;
        // The term is stored even if a promise stands in the way, so the disk works during the wait.
        self.raise_term(term, claimant, store);

        // A renewal skips the term check, so a failed nominee's high term disturbs nobody. That is
        // safe because office is unbroken: the term passed this check when the spell began.
        let first = !claim.purpose.is_renewal() || !Rule::RenewalSkipsTermCheck.holds();
        let stored = store.wanted();
        if first && (stored.term, stored.owner) != (term, Some(claimant)) {
            return Vote::Refuse(Refusal { term: Some(stored.term), wait: None });
        }

        let live = self.promise.filter(|old| now < old.until);
        let promisee = Promisee { claimant, lease: timing.lease };
        let free_at = self.free_for(claim);
        if now < free_at {
            // The leader has long been silent, so the nominee takes its place on the disk. Its
            // grant then needs no write, and the disk works during the wait once more.
            let silent = live.is_some_and(|old| !old.opening && old.until <= now + timing.quiet);
            if first && silent && now >= self.inherited_until {
                self.name(promisee, store);
            }
            return match free_at - now {
                wait if first && wait <= timing.patience => Vote::Held(free_at),
                wait => Vote::Refuse(Refusal { term: None, wait: Some(wait) }),
            };
        }

        let (until, opening) = (now + timing.lease, !claim.purpose.is_renewal());
        self.promise = Some(match live {
            // A live promise's term never falls, or a late release of an old term could end it.
            Some(old) if old.term > term && Rule::PromiseTermNeverFalls.holds() => {
                Promise { until, ..old }
            }
            _ => Promise { claimant, term, until, opening },
        });
        let lease_revision = self.name(promisee, store);
        // A renewal's name is stored so that this node can vote for it at once after a restart.
        // Its grant does not wait for that, so a disk that turns bad costs a leader nothing.
        Vote::Grant(match first {
            true => self.promisee_revision.max(self.term_revision),
            false => lease_revision,
        })
    }

    /// Stores the promisee, and returns the revision that first stored its lease.
    fn name(&mut self, promisee: Promisee, store: &mut Store) -> Revision {
        if store.wanted().promisee != Some(promisee) {
            self.promisee_revision = store.edit(|stored| stored.promisee = Some(promisee));
        }
        *self.lease_revision.get_or_insert(self.promisee_revision)
    }

    pub(super) fn release(&mut self, release: Release) {
        self.promise.take_if(|promise| release.covers(promise.claimant, promise.term));
    }

    /// When this life's promise ends, if it is to someone other than `claimant`.
    pub(super) fn promise_to_another(&self, claimant: Claimant) -> Option<Time> {
        self.promise.filter(|promise| promise.claimant != claimant).map(|promise| promise.until)
    }

    /// When every promise that stands in the claim's way has ended.
    fn free_for(&self, claim: &Claim) -> Time {
        let claimant = claim.wave.claimant;
        let may_inherit = claim.purpose.is_renewal() || !Rule::RestartOpensNoSpell.holds();
        let inherits = may_inherit && self.inherited == Some(claimant);
        let inherited = (!inherits).then_some(self.inherited_until);
        self.promise_to_another(claimant).max(inherited).unwrap_or_default()
    }
}
