//! A follower's side of a handover: offering to take over, and answering a handover once.

use super::leadership::Leadership;
use crate::config::Priority;
use crate::timing::Timing;
use crate::types::{Term, Time};
use crate::wire::{Claimant, Handover, Offer, Succession};

/// Whether a node would take over, and with what priority. Policy sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Eligibility {
    #[default]
    Ineligible,
    /// It would, but no election has named it.
    Eligible(Priority),
    Nominated(Priority),
}

pub(super) enum Answer {
    Lead(Leadership),
    /// It has never led on this handover and never will, so the promises may be released.
    Decline,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct IncomingHandover {
    pub eligibility: Eligibility,
    /// The highest term that this life has claimed, led with or reserved.
    pub used: Term,
    /// The highest reserved term of a handover that it has answered.
    answered: Term,
}

impl IncomingHandover {
    pub(super) fn offer(&self, now: Time, me: Claimant, asked: &Succession) -> Option<Offer> {
        let Eligibility::Nominated(priority) = self.eligibility else { return None };
        (asked.reserved > Some(self.used)).then_some(Offer { priority, claimant: me, reading: now })
    }

    pub(super) fn contests(&self, asked: &Succession) -> bool {
        matches!(self.eligibility, Eligibility::Eligible(priority) if Some(priority) > asked.offered)
    }

    pub(super) fn answer(
        &mut self,
        now: Time,
        me: Claimant,
        is_free: bool,
        handover: &Handover,
        timing: &Timing,
    ) -> Answer {
        let Handover { offer, reserved: term, .. } = *handover;
        if offer.claimant != me || term <= self.answered {
            return Answer::Ignore;
        }
        self.answered = term;
        let leadership = Leadership::new(term, now, offer.reading, timing);
        // Its first renewal must win before the job is killed, even if it has to be repeated.
        let is_in_time = now + timing.renew * 3 < leadership.until;
        if is_free && term > self.used && self.eligibility != Eligibility::Ineligible && is_in_time
        {
            self.used = term;
            return Answer::Lead(leadership);
        }
        Answer::Decline
    }
}
