//! How a node conducts itself: when it calls an election, stands, withdraws and hands over.
//!
//! These rules decide who leads and how soon. None of them can make a second leader.

use super::{Bar, Cause, Ending, Node, Notice, Preempt, Withdrawal};
use crate::election::{Ballot, ElectionMessage, Progress, Voice};
use crate::lease::{Claim, LeaseEvent, Purpose};
use crate::mesh::Link;
use crate::message::Message;
use crate::rules::Rule;
use crate::types::{Term, Time};

/// A leader that has not begun to leave after this many leases has not heard the challenge. The
/// challenger withdraws, and tries again after as long.
const CHALLENGE_LEASES: u32 = 2;
/// A nominee that has no majority after this many leases is too slow or cut off. It gives up and
/// backs off, or its claims would hold every promise and every election at bay.
const CANDIDACY_LEASES: u32 = 5;

impl Node {
    pub(super) fn act_on_links(&mut self, now: Time) {
        let up = self.links.up();
        let before = std::mem::replace(&mut self.up, up);
        if before == up {
            return;
        }
        self.lease.set_links(up);
        for link in Link::ALL.into_iter().filter(|&l| before.contains(l) != up.contains(l)) {
            self.notice(Notice::Link { link, up: up.contains(link) });
            if up.contains(link) {
                self.lookout.note_change(now);
            } else if let Some(cause) = self.cause_for_election(now, link) {
                self.start_round(now, cause);
            }
        }
    }

    /// Whether a link's going down calls for a new round. It is a reason to elect, never a proof
    /// of death: a leader that is still renewing stays.
    fn cause_for_election(&self, now: Time, link: Link) -> Option<Cause> {
        let neighbour = self.config.rank.position.across(link);
        let running = self.lookout.is_running();
        if running && self.elector.has_used(link) {
            Some(Cause::Interrupted)
        } else if (running && self.elector.avoids(link)) || self.office(now).is_some() {
            None
        } else {
            (self.lookout.watched == Some(neighbour)).then_some(Cause::Lost(neighbour))
        }
    }

    pub(super) fn act_on_timers(&mut self, now: Time) {
        if let Some((term, _)) = self.lease.candidacy()
            && self.gives_up_at().is_some_and(|at| now >= at)
        {
            self.notice(Notice::Withdrew(term, Withdrawal::NoMajority));
            self.release_and_back_off(now);
            self.settle(now);
        }
        if self.challenge_at().is_some_and(|at| now >= at) {
            self.next_challenge = now + self.config.timing.lease * (2 * CHALLENGE_LEASES);
            self.start_round(now, Cause::Preemption);
        } else if now >= self.lookout.election_at() {
            let handover = self.office(now).is_some();
            self.start_round(now, if handover { Cause::Handover } else { Cause::NoLeader });
        }
        if self.steady_at().is_some_and(|at| now >= at) {
            self.lease.store.edit(|stored| stored.short_spells = 0);
        }
    }

    pub(super) fn timers_deadline(&self) -> Time {
        let optional = [self.challenge_at(), self.steady_at(), self.gives_up_at()];
        optional.into_iter().flatten().fold(self.lookout.election_at(), Time::min)
    }

    /// When this node will start an election to take office from a lower leader. It waits a little
    /// past its hold-down, so that nodes that came back together are settled by one round.
    pub fn challenge_at(&self) -> Option<Time> {
        let ready = self.hold_down_end().filter(|_| self.lease.is_follower())?;
        let leaving = self.lookout.leader.is_some_and(|leader| leader.leaving);
        (!leaving).then(|| (ready + self.config.timing.quiet).max(self.next_challenge))
    }

    /// When the hold-down ends, if there is a lower leader that this node may preempt.
    fn hold_down_end(&self) -> Option<Time> {
        let lower = self.lookout.leader.is_some_and(|leader| leader.rank < self.config.rank);
        (lower && self.config.preempt != Preempt::Never && self.standing.bar.is_none()).then(|| {
            // A nominee's own try is on the record already, and has not failed.
            let trying = u8::from(!self.lease.is_follower());
            let short_spells = self.store().wanted().short_spells.saturating_sub(trying);
            self.standing.ready_at(self.lookout.in_touch_since, short_spells)
        })
    }

    fn may_challenge(&self, now: Time) -> bool {
        self.hold_down_end().is_some_and(|end| now >= end)
    }

    /// When the record of short spells is to be wiped.
    fn steady_at(&self) -> Option<Time> {
        let since = self.office(Time::default()).map(|office| office.since);
        (self.store().wanted().short_spells > 0).then(|| self.standing.steady_at(since))?
    }

    fn gives_up_at(&self) -> Option<Time> {
        self.lease
            .candidacy()
            .map(|_| self.nominated_at + self.config.timing.lease * CANDIDACY_LEASES)
    }

    fn voice(&self, now: Time) -> Voice {
        let office = self.office(now);
        let stands = office.map_or(self.standing.bar.is_none(), |office| !office.leaving);
        let own = Ballot {
            best: stands.then_some(self.config.rank),
            // A node that is about to go would make a majority that goes with it.
            voters: u32::from(!self.standing.stopping),
        };
        Voice { up: self.up, own, may_challenge: office.is_some() || self.may_challenge(now) }
    }

    fn start_round(&mut self, now: Time, cause: Cause) {
        let round = self.elector.round().next();
        self.elector.adopt(round);
        self.lookout.round_began(now);
        self.notice(Notice::Detected { round, attempt: self.lookout.attempts, cause });
        // A leader that is wrongly left out stays in office all the same. A nominee would not.
        let failed = self.lookout.last_leader.filter(|&leader| cause == Cause::Lost(leader));
        let progress =
            self.elector.detect(now, self.voice(now), failed, cause == Cause::Preemption);
        self.act_on_election(now, progress);
    }

    pub(super) fn take_part(&mut self, now: Time, from: Link, message: ElectionMessage) {
        // Office may have lapsed since the last call, and then this node is free to stand again.
        self.lease.advance(now);
        if !self.elector.is_underway() {
            self.lookout.round_began(now);
        }
        let progress = self.elector.receive(now, self.voice(now), from, message);
        self.act_on_election(now, progress);
    }

    fn act_on_election(&mut self, now: Time, progress: Progress) {
        let (round, attempt) = (self.elector.round(), self.lookout.attempts);
        for (link, message) in progress.sends {
            self.send(now, link, Message::Election(message));
        }
        if let Some((ring, ballot)) = progress.gathered {
            self.notice(Notice::Gathered { round, attempt, ring, ballot });
        }
        let Some(ballot) = progress.outcome else { return };
        self.notice(Notice::Announced { round, attempt, ballot });
        let nominee = ballot.nominee(&self.config.mesh);
        self.lookout.round_ended(now, nominee);
        if nominee != Some(self.config.rank) {
            self.withdraw(now, Withdrawal::Outvoted);
        } else if self.office(now).is_none() && self.standing.bar.is_none() {
            self.stand(now);
        } else if self.voice(now).own.best.is_none() {
            // It has become ineligible since it bid.
            self.lookout.call_election(now);
        }
    }

    /// Each try at office is put on the record with its term, and taken off if it ends in order.
    /// So a crash leaves it there, and costs no write of its own.
    fn stand(&mut self, now: Time) {
        let preempting = self.may_challenge(now);
        if self.lease.is_follower() {
            self.lease
                .store
                .edit(|stored| stored.short_spells = stored.short_spells.saturating_add(1));
            self.nominated_at = now;
            self.standing.note_try(now);
        }
        self.lease.nominate(preempting);
    }

    pub(super) fn forgive(&mut self) {
        let trying = u8::from(!self.lease.is_follower());
        self.lease.store.edit(|stored| stored.short_spells = stored.short_spells.min(trying));
        self.standing.backing_off_until = None;
    }

    fn release_in_order(&mut self, now: Time) {
        self.lease.release(now);
        self.lease.store.edit(|stored| stored.short_spells = stored.short_spells.saturating_sub(1));
    }

    fn release_and_back_off(&mut self, now: Time) {
        self.lease.release(now);
        self.standing.back_off(now, self.store().wanted().short_spells);
        self.lookout.call_election(now);
    }

    fn lapse(&mut self, now: Time, term: Term) {
        self.notice(Notice::LeftOffice(term, Ending::Lapsed));
        self.standing.back_off_if_repeated(now, self.store().wanted().short_spells);
    }

    fn withdraw(&mut self, now: Time, reason: Withdrawal) {
        if let Some((term, _)) = self.lease.candidacy() {
            self.notice(Notice::Withdrew(term, reason));
            self.release_in_order(now);
        }
    }

    /// Begins an orderly handover, which [`Node::vacate`] ends.
    fn leave(&mut self, now: Time, bar: Option<Bar>) {
        let Some(office) = self.office(now).filter(|office| !office.leaving) else { return };
        self.lease.begin_leaving();
        self.notice(Notice::Leaving(office.term, bar));
        match bar {
            // A node with no work to stop is gone before this, and its neighbours elect.
            Some(Bar::Stopping) => self.lookout.call_election(now + self.config.timing.overdue),
            Some(_) => self.start_round(now, Cause::Handover),
            // The challenger is claiming already.
            None => {}
        }
    }

    /// The work has stopped. `unasked` is how the spell ends if no handover had begun.
    pub(super) fn vacate(&mut self, now: Time, term: Term, unasked: Ending) {
        let Some(office) = self.office(now).filter(|office| office.term == term) else { return };
        if office.leaving {
            self.notice(Notice::LeftOffice(term, Ending::HandedOver));
            self.release_in_order(now);
        } else if unasked == Ending::Lapsed {
            self.lease.release(now);
            self.lapse(now, term);
            self.lookout.call_election(now);
        } else {
            self.notice(Notice::LeftOffice(term, Ending::Failed));
            self.release_and_back_off(now);
        }
    }

    /// Sends what the lease has to send, and says whether it had any news.
    pub(super) fn act_on_lease(&mut self, now: Time) -> bool {
        let mut sends = std::mem::take(&mut self.lease.outbox.sends);
        for (link, message) in sends.drain(..) {
            self.send(now, link, Message::Lease(message));
        }
        self.lease.outbox.sends = sends;

        let mut eventful = false;
        while !self.lease.outbox.events.is_empty() {
            eventful = true;
            match self.lease.outbox.events.remove(0) {
                LeaseEvent::Claim(claim) => self.act_on_claim(now, &claim),
                LeaseEvent::Release(release) => self.lookout.heard_release(release),
                LeaseEvent::Claiming(term) => self.notice(Notice::Claiming(term)),
                LeaseEvent::TookOffice(term) => self.notice(Notice::TookOffice(term)),
                LeaseEvent::Lapsed(term) => self.lapse(now, term),
            }
        }
        eventful
    }

    fn act_on_claim(&mut self, now: Time, claim: &Claim) {
        let current = self.lookout.heard_claim(now, claim);
        if !current || claim.wave.claimant.position == self.config.rank.position {
            return;
        }
        let higher = claim.rank() > self.config.rank;
        match claim.purpose {
            Purpose::First | Purpose::Preempt if higher && Rule::NomineesYield.holds() => {
                self.withdraw(now, Withdrawal::HigherClaim);
                if claim.purpose == Purpose::Preempt && !self.lease.keeps_place() {
                    self.leave(now, None);
                }
            }
            Purpose::Leaving => self.nominated_at = now,
            Purpose::Renew => {
                let preempting = self.lease.candidacy().is_some_and(|(_, preempting)| preempting);
                let gives_up_at = self.nominated_at + self.config.timing.lease * CHALLENGE_LEASES;
                if !preempting || higher || now >= gives_up_at {
                    self.withdraw(now, Withdrawal::LeaderAlive);
                }
            }
            _ => {}
        }
    }

    /// Acts on the node's eligibility, and says whether anything changed.
    pub(super) fn act_on_standing(&mut self, now: Time) -> bool {
        if !self.standing.update(now, &self.lease.store) {
            return false;
        }
        self.notice(Notice::Eligibility(self.standing.bar));
        match self.standing.bar {
            None => self.lookout.note_change(now),
            Some(bar) if self.lease.candidacy().is_some() => {
                self.withdraw(now, Withdrawal::Ineligible);
                if bar != Bar::Stopping {
                    self.lookout.call_election(now);
                }
            }
            Some(bar) if bar.ends_office() => self.leave(now, Some(bar)),
            Some(_) => {}
        }
        true
    }
}
