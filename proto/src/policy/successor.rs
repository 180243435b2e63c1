//! Keeping a successor ready: when a leader holds the election for one.

use super::settings::Settings;
use crate::lease::Lease;
use crate::types::Time;
use crate::wire::Claimant;

/// Rounds that settle nothing come further and further apart, up to this many round times.
const MAX_BACK_OFF: u32 = 8;

/// What a leader has seen of one of its waves.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Survey {
    sent: Time,
    /// Whether some node would make a better offer than the best so far.
    contested: bool,
    offerer: Option<Claimant>,
}

#[derive(Default)]
pub(super) struct SuccessorElection {
    surveyed: Survey,
    sealed: Option<Claimant>,
    /// When the next round is due, the earliest that one may be, and how many have failed in a row.
    pub round_at: Option<Time>,
    next_round: Time,
    rounds: u32,
}

impl SuccessorElection {
    /// That of a new leader. Its job and its first renewal have the machine to themselves for a while.
    pub fn new(now: Time, settings: &Settings) -> Self {
        Self { next_round: now + settings.timing().missed, ..Self::default() }
    }

    /// Looks at the leader's newest wave and its seal, and says whether the next wave should go now.
    pub fn review(&mut self, now: Time, lease: &Lease, settings: &Settings) -> bool {
        // Until the leader's peers hear of a new successor, they would meet its crash with an
        // election, which gets in the handover's way.
        let sealed = lease.prepared_handover().and_then(|it| Some(it.handover?.offer.claimant));
        let is_newly_sealed = sealed.is_some() && sealed != self.sealed;
        self.sealed = sealed;
        let has_new_offer = self.review_wave(now, lease, settings);
        is_newly_sealed || has_new_offer
    }

    pub fn begin_round(&mut self, now: Time, settings: &Settings) {
        let back_off = (1 << self.rounds.min(8)).min(MAX_BACK_OFF);
        self.round_at = None;
        self.next_round = now + settings.round_time() * back_off;
        self.rounds += 1;
    }

    /// The round is over, so another need not wait for it. A higher node may have been out of its
    /// reach, behind a bridge that was still being built.
    pub fn end_round(&mut self, now: Time, settings: &Settings) {
        let pause = settings.timing().missed * (1 << self.rounds.saturating_sub(1).min(8));
        self.next_round = self.next_round.min(now + pause);
    }

    /// Says whether the wave has brought a new node's offer, which one more wave would seal.
    fn review_wave(&mut self, now: Time, lease: &Lease, settings: &Settings) -> bool {
        let leads = lease.leadership(now).is_some_and(|leadership| !leadership.leaving);
        // A round would only slow down a wave that the lease is waiting for.
        if !leads || lease.gathering().is_some() {
            self.round_at = None;
            return false;
        }
        let Some(votes) = lease.survey() else { return false };
        // Over a slow link, a higher node may always answer after the wave has settled.
        let survey = Survey {
            sent: votes.heard,
            contested: votes.answers.contested,
            offerer: votes.answers.offer.map(|offer| offer.claimant),
        };
        let before = std::mem::replace(&mut self.surveyed, survey);
        if survey == before {
            return false;
        }
        self.round_at = survey.contested.then_some(self.next_round);
        if !survey.contested {
            self.rounds = 0;
            self.next_round = self.next_round.min(now + settings.timing().missed);
        }
        survey.offerer.is_some() && survey.offerer != before.offerer
    }
}
