//! A leader's side of a handover: reserving a term, and sealing what is left of its promises.

use std::time::Duration;

use crate::broadcast::Votes;
use crate::config::{Edition, Members};
use crate::timing::Timing;
use crate::types::{Booking, Term, Time};
use crate::wire::{Claim, Claimant, Handover, Offer, Purpose, Release, Succession};

/// A handover that is ready to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seal {
    pub handover: Handover,
    /// By this time on the leader's clock, the successor no longer leads on it.
    pub(super) spent_at: Time,
    /// Whether a quorum is left without the leader. If not, it is of use only while that stays up.
    pub outlives: bool,
}

impl Seal {
    /// Whether the release shows that nobody leads on this handover, or ever will. It may be of the
    /// term that was handed over, if the handover was declined or never sent, or the successor's own.
    pub(super) fn is_ended_by(&self, release: Release) -> bool {
        let Handover { ended, offer, reserved, .. } = self.handover;
        release.covers(ended.claimant, ended.term) || release.covers(offer.claimant, reserved)
    }

    /// Whether the claim shows the same: the successor has handed over in its turn.
    pub(super) fn is_followed_by(&self, claim: &Claim) -> bool {
        let Handover { offer, reserved, .. } = self.handover;
        claim.succession.predecessor == Some(offer.claimant) && claim.wave.term > reserved
    }
}

/// It lasts for one leadership.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct OutgoingHandover {
    /// Whom this leadership was taken over from, and until when promises to that one may run.
    predecessor: Option<(Claimant, Time)>,
    reserved: Option<Term>,
    /// The offer that had arrived before the newest wave was sent, with its reading as of the sending.
    pending: Option<Offer>,
    pub seal: Option<Seal>,
    /// Until then waves may lack the sealed offer, or a grant to spare. One late tally changes nothing.
    offer_lasts: Time,
    spare_lasts: Time,
}

impl OutgoingHandover {
    pub(super) fn inherited(from: Claimant, until: Time) -> Self {
        Self { predecessor: Some((from, until)), ..Self::default() }
    }

    /// What the wave that is about to be sent says. `waves` are the earlier ones, newest first.
    pub(super) fn announce<'a>(
        &mut self,
        now: Time,
        term: Term,
        purpose: Purpose,
        members: &Members,
        waves: impl Iterator<Item = &'a Votes>,
    ) -> Succession {
        let mut taken = None;
        let mut offer = None;
        for votes in waves {
            taken = taken.max(votes.answers.taken);
            offer = offer.max(votes.answers.offer.map(|it| aged(it, now - votes.offered)));
            if votes.settled {
                break;
            }
        }
        // A leader that is leaving would only outbid the candidate that waits for it.
        let free =
            taken.filter(|_| purpose != Purpose::Leaving).unwrap_or_default().max(term).next();
        self.reserved = self.reserved.max((members.count() > 1).then_some(free));
        self.pending = offer;
        Succession {
            predecessor: self.predecessor.filter(|&(_, until)| now < until).map(|(from, _)| from),
            reserved: self.reserved,
            offered: offer
                .max(self.seal.map(|seal| seal.handover.offer))
                .map(|offer| offer.priority),
            successor: self.lasting().map(|handover| handover.offer.claimant.member),
        }
    }

    /// A seal rests on one configuration's quorum.
    pub(super) fn void(&mut self) {
        self.pending = None;
        self.seal = None;
        self.spare_lasts = Time::default();
    }

    pub(super) fn forget_offer(&mut self) {
        self.pending = None;
    }

    /// Seals the pending offer if the `newest` wave allows it, and drops a seal that is stale.
    pub(super) fn review(
        &mut self,
        ended: Release,
        edition: Edition,
        newest: &Votes,
        members: &Members,
        timing: &Timing,
    ) {
        let reservers = newest.granted.without(&newest.answers.unreserved);
        if members.has_spare(&newest.granted) {
            self.spare_lasts = newest.heard + timing.beat;
        }
        if let (Some(offer), Some(reserved)) = (self.pending, self.reserved)
            && members.is_quorum(&reservers)
        {
            let so_far = !newest.settled && self.seal.is_some_and(|seal| seal.outlives);
            self.seal = Some(Seal {
                handover: Handover { ended, offer, reserved, edition, booked: Booking::default() },
                spent_at: newest.heard + timing.lease,
                outlives: newest.heard < self.spare_lasts || so_far,
            });
        }
        // A successor that has gone, or is ineligible, makes no offer. A better one hides its offer.
        let best = newest.answers.offer.map(|offer| offer.priority);
        if best >= self.seal.map(|seal| seal.handover.offer.priority) {
            self.offer_lasts = newest.heard + timing.beat;
        }
        self.seal.take_if(|_| newest.settled && newest.heard >= self.offer_lasts);
    }

    /// The handover that is worth sending if this node goes for good.
    fn lasting(&self) -> Option<Handover> {
        self.seal.filter(|seal| seal.outlives).map(|seal| seal.handover)
    }
}

/// The offer, once it has lain here for `span`. Its maker's clock has run on meanwhile, by at least
/// that less the drift margin.
fn aged(offer: Offer, span: Duration) -> Offer {
    Offer { reading: offer.reading + span * 98 / 100, ..offer }
}
