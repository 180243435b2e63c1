//! Who leads, and how soon: when a node calls an election, stands, withdraws and hands over.
//!
//! Each rule has a file and its own state. [`Policy`] puts their answers together, and acts through
//! the lease's public methods only. So nothing here can make a second leader.

mod back_off;
mod candidacy;
mod change;
mod departure;
mod election_timer;
mod eligibility;
mod event;
mod order;
mod pacer;
mod poll;
mod preemption;
mod probe;
mod succession;
mod tracker;

use std::sync::Arc;
use std::time::Duration;

pub use change::change_patience;
pub(crate) use change::{Reminder, newcomer_to_greet};
pub use eligibility::Ineligibility;
pub use event::{Cause, Ending, Event, Motive, Withdrawal};
pub use order::Order;
pub use pacer::Pacer;
pub use preemption::Preempt;
pub(crate) use probe::{Outcome, Probe};

use crate::config::{MemberId, MemberSet, Members, Peer, PeerSet, Phase, Priority, Standing};
use crate::election::{Aggregate, Occasion};
use crate::lease::{Lease, LeaseEvent, Role};
use crate::storage::DiskFault;
use crate::timing::Timing;
use crate::types::{Term, Time};
use crate::wire::{Claim, Claimant, LeaseMessage, Notice, Purpose, Release};
use back_off::{BackOff, Failure};
use candidacy::{CHALLENGE_LEASES, Candidacy};
use departure::Departure;
use election_timer::ElectionTimer;
use eligibility::Eligibility;
use poll::{Answer, Poll, Verdict};
use preemption::Preemption;
use succession::Succession;
use tracker::{KnownLeader, LeaderTracker};

/// What the configuration says to one node.
#[derive(Clone, Debug)]
pub struct PolicySettings {
    pub members: Arc<Members>,
    pub timing: Timing,
    /// The topology's ID for this node.
    pub id: u64,
    pub preempt: Preempt,
    pub hold_down: Duration,
    /// How long an election may take.
    pub round_time: Duration,
    /// What the configuration holds against the node.
    pub barred: Option<Ineligibility>,
}

impl PolicySettings {
    /// Long enough for another node to be elected meanwhile, even with no hold-down.
    fn first_back_off(&self) -> Duration {
        self.hold_down.max(self.timing.lease * 2)
    }
}

/// What policy keeps on disk. Losing it costs no safety.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PolicyState {
    pub drained: bool,
    /// Recent tries at leading that did not end in order.
    pub failures: u8,
}

/// What a node brings to an election.
#[derive(Clone, Copy, Debug)]
pub struct Bid {
    pub stands: bool,
    pub standing: Standing,
    /// Whether it also stands against a sitting leader.
    pub challenges: bool,
    /// False for a node that is about to go, which would make a majority that goes with it.
    pub counts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Successor,
    /// A higher node, which is claiming already.
    Challenger,
    /// Whoever an election names while the work stops.
    Nominee,
}

/// After each call, take its `events`, and start a round if one is wanted.
pub struct Policy {
    me: MemberId,
    id: u64,
    members: Arc<Members>,
    configured_at: Time,
    /// Whether it has handed over, under this edition, so as to be removed.
    has_made_way: bool,
    timing: Timing,
    remembers: bool,
    drained: bool,
    has_work: bool,
    tracker: LeaderTracker,
    timer: ElectionTimer,
    eligibility: Eligibility,
    back_off: BackOff,
    preemption: Preemption,
    candidacy: Candidacy,
    poll: Poll,
    pacer: Pacer,
    succession: Succession,
    /// While this node is leaving: who it expects to follow it.
    next: Next,
    departure: Option<Departure>,
    pub round_wanted: Option<Cause>,
    pub events: Vec<Event>,
}

impl Policy {
    pub fn new(
        now: Time,
        me: Claimant,
        settings: PolicySettings,
        stored: PolicyState,
        remembers: bool,
        healthy: bool,
    ) -> Self {
        let first_back_off = settings.first_back_off();
        let PolicySettings { members, timing, id, preempt, hold_down, round_time, barred } =
            settings;
        Self {
            me: me.member,
            id,
            timing,
            remembers,
            members: members.clone(),
            configured_at: now,
            has_made_way: false,
            drained: stored.drained,
            has_work: false,
            tracker: LeaderTracker::new(now, timing.lease),
            timer: ElectionTimer::new(now, timing, round_time, me.boot),
            eligibility: Eligibility::new(now, barred, healthy),
            back_off: BackOff::new(now, stored.failures, first_back_off),
            preemption: Preemption::new(now, preempt, hold_down),
            candidacy: Candidacy::new(now, timing.lease),
            poll: Poll::new(members, timing, me),
            pacer: Pacer::new(timing),
            succession: Succession::new(timing, round_time),
            next: Next::Successor,
            departure: None,
            round_wanted: None,
            events: Vec::new(),
        }
    }

    pub(crate) fn reconfigure(&mut self, now: Time, settings: PolicySettings) {
        self.back_off.first = settings.first_back_off();
        let PolicySettings { members, timing, id, preempt, hold_down, round_time, barred } =
            settings;
        self.tracker.reconfigure(now, timing.lease);
        self.timer.reconfigure(now, timing, round_time);
        self.poll.reconfigure(members.clone(), timing);
        (self.preemption.rule, self.preemption.hold_down) = (preempt, hold_down);
        (self.succession.timing, self.succession.round_time) = (timing, round_time);
        (self.eligibility.barred, self.candidacy.lease) = (barred, timing.lease);
        (self.id, self.members, self.timing, self.configured_at) = (id, members, timing, now);
        (self.pacer.timing, self.has_made_way) = (timing, false);
        self.pacer.hurry(now);
    }

    /// The phase that this node, as leader, is to take a change to now.
    pub(crate) fn next_phase(&mut self, now: Time, lease: &mut Lease) -> Option<Phase> {
        let leadership = lease.leadership(now).filter(|it| !it.leaving)?;
        let waited = now - leadership.since.max(self.configured_at);
        let next = change::next_phase(now, waited, &self.members, &self.timing, lease)?;
        let stays = |it| self.members.index_of(it).is_some_and(|it| self.members.new.contains(it));
        // It would have to leave at once, and the step would have voided its seal. If the
        // handover comes to nothing it may be elected again, and then it steps first.
        let has_heir = self.successor(now, lease).is_some_and(stays);
        if next == Phase::Joint && !stays(self.me) && has_heir && !self.has_made_way {
            self.has_made_way = true;
            self.leave(now, Motive::Ineligible(Ineligibility::Removed), lease);
            return None;
        }
        Some(next)
    }

    pub fn state(&self) -> PolicyState {
        PolicyState { drained: self.drained, failures: self.back_off.failures }
    }

    pub fn ineligibility(&self) -> Option<Ineligibility> {
        self.eligibility.lacking
    }

    pub fn backing_off_until(&self) -> Option<Time> {
        self.back_off.until()
    }

    /// Whether an operator has given this node that term.
    pub fn is_pinned(&self, term: Term) -> bool {
        self.succession.pinned == Some(term)
    }

    /// Rounds since a leader was last heard.
    pub fn attempts(&self) -> u32 {
        self.timer.attempts
    }

    /// This node if it leads, or else another whose renewal it has heard within the last lease.
    pub fn leader(&self, now: Time, lease: &Lease) -> Option<(MemberId, Term)> {
        let own = lease.leadership(now).map(|leadership| (self.me, leadership.term));
        own.or(self.other_leader(now).map(|leader| (leader.claimant.member, leader.term)))
    }

    /// Who would take over if the leader's daemon died now.
    pub fn successor(&self, now: Time, lease: &Lease) -> Option<MemberId> {
        match lease.leadership(now) {
            Some(_) => lease.will()?.handover.map(|handover| handover.offer.claimant.member),
            None => self.other_leader(now)?.successor,
        }
    }

    /// Who answered this node's last poll that found too few, and which of them are empty.
    pub fn last_poll(&self) -> (&MemberSet, &MemberSet) {
        (&self.poll.reached, &self.poll.empty)
    }

    pub fn last_leader(&self) -> Option<MemberId> {
        self.tracker.last_leader()
    }

    pub fn may_exit(&self, now: Time, lease: &Lease) -> bool {
        let is_free = |departure: &Departure| departure.is_free(self.me, self.other_leader(now));
        self.departure.as_ref().is_some_and(is_free) && lease.leadership(now).is_none()
    }

    /// When this node will start an election to take over from a lower leader. It waits a little
    /// past its hold-down, so that nodes that came back together are settled by one round.
    pub fn challenge_at(&self, lease: &Lease) -> Option<Time> {
        let ready = self.hold_down_end(lease).filter(|_| lease.role() == Role::Follower)?;
        let leaving = self.tracker.leader.is_some_and(|leader| leader.leaving);
        (!leaving).then(|| (ready + self.timing.quiet).max(self.preemption.next_challenge))
    }

    pub fn bid(&self, now: Time, lease: &Lease) -> Bid {
        let leadership = lease.leadership(now);
        Bid {
            stands: leadership.map_or(self.may_stand(), |it| !it.leaving),
            standing: self.priority(now).standing,
            challenges: leadership.is_some() || self.may_challenge(now, lease),
            counts: !self.eligibility.stopping,
        }
    }

    pub fn deadline(&self, lease: &Lease) -> Time {
        let timers = [
            self.challenge_at(lease),
            self.steady_at(lease),
            candidate_term(lease).map(|_| self.candidacy.gives_up_at()),
            self.stands_at(lease),
            self.succession.round_at,
            self.tracker.expiry(),
            self.eligibility.deadline(),
            self.back_off.deadline(),
            self.departure.as_ref().and_then(Departure::deadline),
        ];
        let always =
            self.timer.election_at().min(self.pacer.deadline(lease)).min(self.poll.deadline());
        timers.into_iter().flatten().fold(always, Time::min)
    }

    pub(crate) fn obey(&mut self, now: Time, order: Order, lease: &mut Lease) {
        let is_trying = lease.role() != Role::Follower;
        match order {
            Order::Drain(drained) => self.drained = drained,
            Order::Health(healthy) => self.eligibility.healthy = healthy,
            Order::HasWork(has_work) => self.has_work = has_work,
            Order::StopTime(stop_time) => {
                lease.set_stop_time(stop_time);
                self.pacer.hurry(now);
            }
            Order::Leftovers(has_any) => self.eligibility.has_leftovers = has_any,
            Order::DeviceDown(is_down) => self.eligibility.device_down = is_down,
            Order::WorkBegun(term) | Order::Book(term, _) | Order::StopUnconfirmed(term)
                if lease.leadership(now).is_none_or(|it| it.term != term) => {}
            Order::WorkBegun(_) => lease.note_work_begun(),
            Order::Book(_, time) => {
                lease.book(time);
                self.pacer.hurry(now);
            }
            Order::StopUnconfirmed(term) => {
                lease.abandon();
                self.events.push(Event::SteppedDown(term, Ending::Unconfirmed));
                self.back_off.begin(now, Failure::Ended);
            }
            Order::ResetBackOff => {
                self.eligibility.stand_aside(now, false);
                self.back_off.reset(is_trying);
            }
            Order::Bootstrap => {
                lease.bootstrap();
                self.timer.note_change(now);
            }
            Order::Stop => {
                // A node that is stopped in order is in no crash loop.
                self.back_off.reset(is_trying);
                self.eligibility.stopping = true;
                let departure =
                    Departure::new(now, self.has_work, self.tracker.leader, &self.timing);
                self.departure.get_or_insert(departure);
            }
            Order::StandAside => self.eligibility.stand_aside(now, true),
            Order::TakeOver => self
                .succession
                .choose(now, lease.leadership(now).filter(|it| !it.leaving).map(|it| it.term)),
            Order::WorkStopped(term) => self.step_down(now, term, Ending::Failed, lease),
            Order::LeaseExpiring(term) => self.step_down(now, term, Ending::Expired, lease),
        }
    }

    /// Forgets what has run out.
    pub(crate) fn expire(&mut self, now: Time) {
        self.tracker.expire(now);
        if let Some(departure) = &mut self.departure {
            departure.expire(now);
        }
    }

    /// Call it only once the lease has advanced, or a leadership that has expired would pass for a
    /// steady one.
    pub(crate) fn review_tries(&mut self, now: Time, lease: &mut Lease) {
        if let Some(term) = candidate_term(lease).filter(|_| now >= self.candidacy.gives_up_at()) {
            self.events.push(Event::Withdrew(term, Withdrawal::NoMajority));
            lease.release();
            self.back_off.begin(now, Failure::Late);
            self.timer.call_election(now);
        }
        if self.steady_at(lease).is_some_and(|at| now >= at) {
            self.back_off.failures = 0;
        }
    }

    pub(crate) fn elect_if_due(&mut self, now: Time, lease: &Lease) {
        if self.challenge_at(lease).is_some_and(|at| now >= at) {
            self.preemption.next_challenge = now + self.timing.lease * (2 * CHALLENGE_LEASES);
            self.round_wanted = Some(Cause::Preemption);
        } else if now >= self.timer.election_at() {
            self.round_wanted = Some(match self.timer.lost {
                Some((leader, _)) => Cause::Lost(leader),
                None if lease.leadership(now).is_some() => Cause::Handover,
                None => Cause::NoLeader,
            });
        } else if self.succession.take_round(now) {
            self.round_wanted = Some(Cause::Succession);
        }
    }

    /// Sends a wave if one is due, and says whether it did.
    pub(crate) fn claim_if_due(&mut self, now: Time, lease: &mut Lease) -> bool {
        let is_due = self.pacer.take_turn(now, lease);
        if is_due {
            let mut priority = self.priority(now);
            if self.keeps_place(now, lease) {
                priority.standing = Standing::KeepsPlace;
            }
            lease.claim(now, priority, self.candidacy.preempting);
        }
        is_due
    }

    pub(crate) fn set_peers(&mut self, up: PeerSet) {
        self.poll.broadcast.set_peers(up);
    }

    pub(crate) fn receive_poll(&mut self, now: Time, from: Peer, message: LeaseMessage) {
        self.poll.receive(now, from, message, self.poll_answer());
    }

    pub(crate) fn take_polls(&mut self) -> Vec<(Peer, LeaseMessage)> {
        std::mem::take(&mut self.poll.broadcast.sends)
    }

    /// Turns a nominee into a candidate once that is due, and says whether it did.
    pub(crate) fn stand_if_due(&mut self, now: Time, lease: &mut Lease) -> bool {
        let verdict = self.poll.advance(now, self.priority(now), self.poll_answer());
        self.events.extend(matches!(verdict, Some(Verdict::TooFew)).then_some(Event::TooFew));
        if matches!(verdict, Some(Verdict::CanWin)) {
            self.candidacy.stands_at = Some(now);
        }
        if self.stands_at(lease).is_none_or(|at| now < at) {
            return false;
        }
        self.candidacy.stands_at = None;
        let stands = lease.role() == Role::Follower && self.may_stand();
        if stands {
            self.back_off.note_try(now);
            (self.candidacy.since, self.candidacy.stop_time) = (now, Duration::ZERO);
            lease.nominate(now);
        }
        stands
    }

    /// Says whether to pass on a handover for another node, and if so takes it as passed on.
    pub(crate) fn take_relay(&mut self, ended: Release) -> bool {
        self.tracker.take_relay(ended)
    }

    /// A notice that leaves the cluster with no leader is a reason to elect at once.
    pub(crate) fn receive_notice(&mut self, now: Time, notice: Notice, lease: &mut Lease) {
        lease.receive_notice(now, notice);
        let ended = match notice {
            Notice::Handover(handover) => handover.ended,
            Notice::Release(release) => release,
        };
        let is_current = self
            .tracker
            .leader
            .is_some_and(|it| (it.claimant, it.term) == (ended.claimant, ended.term));
        if is_current && lease.role() == Role::Follower && self.timer.attempts == 0 {
            self.timer.call_election(now);
        }
    }

    pub(crate) fn peer_up(&mut self, now: Time) {
        self.timer.note_change(now);
        self.pacer.peer_up(now);
    }

    /// Bridges close for many reasons. Only that to a leader which has stepped down is news.
    pub(crate) fn bridge_down(&mut self, now: Time, peer: MemberId) {
        if self.tracker.leader.is_none() && self.tracker.last_leader() == Some(peer) {
            self.link_down(now, peer, false, false, false);
        }
    }

    /// A lost link is a reason to elect, never a proof of death: a leader that still renews stays.
    /// The flags say whether the current round has `used` the link, and already `avoids` it.
    pub(crate) fn link_down(
        &mut self,
        now: Time,
        peer: MemberId,
        used: bool,
        avoids: bool,
        leads: bool,
    ) {
        let running = self.timer.is_running();
        if running && used {
            self.round_wanted = Some(Cause::Interrupted);
        } else if self.tracker.watched == Some(peer) && !(leads || (running && avoids)) {
            match self.tracker.leader {
                // Its handover is probably on its way, and an election would only slow that down.
                Some(leader) if leader.claimant.member == peer && leader.successor.is_some() => {
                    self.timer.lost = Some((peer, now + self.timing.tally_wait * 2));
                }
                _ => self.round_wanted = Some(Cause::Lost(peer)),
            }
        }
    }

    pub(crate) fn put_off_election(&mut self, until: Time) {
        self.timer.put_off(until);
    }

    pub(crate) fn heard_of_round(&mut self, now: Time) {
        self.timer.heard_of_round(now);
    }

    pub(crate) fn round_began(&mut self, now: Time, occasion: Occasion) {
        if occasion != Occasion::Succession {
            self.timer.round_began(now);
        }
    }

    /// `best` is the best node of this piece of the mesh.
    pub(crate) fn round_ended(
        &mut self,
        now: Time,
        best: Option<MemberId>,
        aggregate: Aggregate,
        lease: &mut Lease,
    ) {
        if aggregate.ahead {
            self.succession.nominated = best == Some(self.me);
            if lease.leadership(now).is_some() {
                self.succession.round_ended(now);
                self.pacer.hurry(now);
            }
            // Another node has begun the same round for want of a leader.
            if self.timer.is_running() {
                self.timer.round_ended(now, false);
                self.timer.note_change(now);
            }
            return;
        }
        let suffices = self.members.are_enough(aggregate.voters as usize, aggregate.empty as usize);
        let nominee = best.filter(|_| suffices);
        self.timer.round_ended(now, nominee.is_some());
        self.tracker.watched = nominee.or(self.tracker.watched);
        if nominee != Some(self.me) {
            self.withdraw(Withdrawal::Outvoted, lease);
        }
        if best != Some(self.me) {
            return;
        }
        if !self.bid(now, lease).stands {
            // It has become ineligible since it bid.
            return self.timer.call_election(now);
        }
        self.candidacy.preempting = self.may_challenge(now, lease);
        if lease.role() == Role::Follower {
            self.candidacy.since = now;
            let may_be_outranked =
                aggregate.bridged && (aggregate.voters as usize) < self.members.count();
            let stands_at = now + self.timing.courtesy * may_be_outranked.into();
            match suffices {
                true => {
                    self.candidacy.stands_at =
                        Some(stands_at.min(self.candidacy.stands_at.unwrap_or(stands_at)))
                }
                false => self.poll.begin(now),
            }
        }
    }

    pub(crate) fn observe(&mut self, now: Time, event: LeaseEvent, lease: &mut Lease) {
        self.pacer.observe(now, event, lease);
        match event {
            LeaseEvent::Claim(claim) => self.heard_claim(now, &claim, lease),
            LeaseEvent::Release(release) => {
                self.tracker.heard_release(release);
                if let Some((_, at)) =
                    self.timer.lost.as_mut().filter(|_| self.tracker.leader.is_none())
                {
                    *at = now;
                }
            }
            LeaseEvent::Claiming(term) => self.events.push(Event::Claiming(term)),
            LeaseEvent::Elected(term, from) => {
                if from.is_some() {
                    self.poll.end();
                    self.candidacy.stands_at = None;
                    self.back_off.note_try(now);
                }
                self.back_off.end();
                self.succession.elected(now, term);
                self.events.push(Event::Elected(term, from.map(|from| from.member)));
            }
            LeaseEvent::HandedOver(will) => self.tracker.heard_release(will.release),
            LeaseEvent::Renewed(_) => {}
            LeaseEvent::Expired(term) => self.note_expiry(now, term),
        }
    }

    /// Acts on the node's eligibility, and says whether it has changed.
    pub(crate) fn review(&mut self, now: Time, disk: Option<DiskFault>, lease: &mut Lease) -> bool {
        if !self.remembers && lease.state().value().remembers {
            self.remembers = true;
            self.events.push(Event::Remembers);
        }
        self.candidacy.note_obstacle(lease.obstacle());
        if self.back_off.update(now, self.tracker.term_began) {
            self.timer.note_change(now);
        }
        let backing_off = self.back_off.until().is_some();
        let cleaning_up = lease.unconfirmed().is_some();
        let has_changed =
            self.eligibility.update(now, self.drained, disk, backing_off, cleaning_up);
        self.review_succession(now, lease);
        if !has_changed {
            return false;
        }
        self.events.push(Event::Eligibility(self.ineligibility()));
        match self.ineligibility() {
            None | Some(Ineligibility::BackingOff) => self.timer.note_change(now),
            Some(reason) if candidate_term(lease).is_some() => {
                self.withdraw(Withdrawal::Ineligible, lease);
                if reason != Ineligibility::Stopping {
                    self.timer.call_election(now);
                }
            }
            Some(reason) if reason.ends_leadership() => {
                self.leave(now, Motive::Ineligible(reason), lease)
            }
            Some(_) => {}
        }
        true
    }

    fn review_succession(&mut self, now: Time, lease: &mut Lease) {
        let priority = self.may_stand().then(|| self.priority(now));
        self.succession.nominated &= priority.is_some();
        lease.set_ambition(self.succession.ambition(now, priority));
        if self.succession.review(now, lease) | self.succession.has_news(lease) {
            self.pacer.hurry(now);
        }
        let offer = lease.seal().map(|seal| seal.handover.offer);
        if let Some(chosen) = offer.filter(|offer| offer.priority.standing == Standing::Chosen) {
            self.leave(now, Motive::Transfer(chosen.claimant.member), lease);
        }
    }

    fn heard_claim(&mut self, now: Time, claim: &Claim, lease: &mut Lease) {
        let theirs = (claim.priority, claim.wave.claimant.member);
        let sender = theirs.cmp(&(self.priority(now), self.me));
        let has_lower_id = theirs < (Priority::normal(self.id), self.me);
        let is_own = claim.wave.claimant.member == self.me;
        let known = self.tracker.leader.map(|leader| leader.term);
        if !self.tracker.heard_claim(now, claim, has_lower_id) {
            return;
        }
        // Each leader holds its own election for a successor.
        self.succession.nominated &= known == self.tracker.leader.map(|leader| leader.term);
        if claim.purpose.is_renewal() {
            self.succession.heard_renewal(now, claim);
        }
        self.timer.heard_claim(now, claim.purpose);
        if is_own {
            return;
        }
        if let Some(reason) = self.candidacy.heard_rival(now, claim.purpose, sender.is_gt()) {
            self.withdraw(reason, lease);
        }
        if claim.purpose == Purpose::Preempt && sender.is_gt() && !self.keeps_place(now, lease) {
            self.leave(now, Motive::Preempted, lease);
        }
    }

    fn withdraw(&mut self, reason: Withdrawal, lease: &mut Lease) {
        self.poll.end();
        self.candidacy.stands_at = None;
        if let Some(term) = candidate_term(lease) {
            self.events.push(Event::Withdrew(term, reason));
            lease.release();
            self.back_off.note_orderly_end();
        }
    }

    /// Begins an orderly end, which [`Policy::step_down`] finishes.
    fn leave(&mut self, now: Time, motive: Motive, lease: &mut Lease) {
        let Some(leadership) = lease.leadership(now).filter(|it| !it.leaving) else { return };
        lease.begin_leaving();
        self.next = match motive {
            Motive::Preempted => Next::Challenger,
            _ if self.has_successor(lease) => Next::Successor,
            _ => Next::Nominee,
        };
        self.events.push(Event::Leaving(leadership.term, motive));
        match self.next {
            Next::Successor | Next::Challenger => {}
            // A node with no work to stop is gone before this, and its neighbours elect.
            Next::Nominee if self.goes() => self.timer.call_election(now + self.timing.overdue),
            Next::Nominee => self.round_wanted = Some(Cause::Handover),
        }
    }

    /// The work has stopped. `unasked` is how the term ends if the node had not begun to leave.
    fn step_down(&mut self, now: Time, term: Term, unasked: Ending, lease: &mut Lease) {
        lease.advance(now);
        let Some(leadership) = lease.leadership(now).filter(|it| it.term == term) else {
            return lease.confirm_stop(term);
        };
        if !leadership.leaving && unasked == Ending::Expired {
            lease.release();
            self.note_expiry(now, term);
            return self.timer.call_election(now);
        }
        if leadership.leaving && self.next != Next::Successor {
            lease.release();
        } else if self.has_successor(lease) {
            lease.hand_over();
        } else {
            lease.release();
            self.timer.call_election(now);
        }
        if leadership.leaving {
            self.events.push(Event::SteppedDown(term, Ending::HandedOver));
            self.back_off.note_orderly_end();
        } else {
            self.events.push(Event::SteppedDown(term, Ending::Failed));
            self.back_off.begin(now, Failure::Ended);
        }
    }

    fn has_successor(&self, lease: &Lease) -> bool {
        lease.seal().is_some_and(|seal| seal.outlives || !self.goes())
    }

    /// A node that is backing off stands too, once its pause is over, but after every other.
    fn may_stand(&self) -> bool {
        match self.ineligibility() {
            None => true,
            Some(Ineligibility::BackingOff) => !self.back_off.is_paused(),
            Some(_) => false,
        }
    }

    fn priority(&self, now: Time) -> Priority {
        let is_chosen = self.succession.is_chosen(now);
        let standing = if is_chosen { Standing::Chosen } else { self.back_off.standing() };
        Priority { standing, id: self.id }
    }

    /// When this nominee will become a candidate. Its last handover may put that off.
    fn stands_at(&self, lease: &Lease) -> Option<Time> {
        self.candidacy.stands_at.map(|at| at.max(lease.silent_until()))
    }

    fn goes(&self) -> bool {
        self.ineligibility() == Some(Ineligibility::Stopping)
    }

    fn note_expiry(&mut self, now: Time, term: Term) {
        self.events.push(Event::SteppedDown(term, Ending::Expired));
        self.back_off.begin_if_repeated(now, Failure::Late);
    }

    fn other_leader(&self, now: Time) -> Option<KnownLeader> {
        self.tracker.heard(now).filter(|leader| leader.claimant.member != self.me)
    }

    fn poll_answer(&self) -> Answer {
        Answer { counts: !self.eligibility.stopping, empty: !self.remembers }
    }

    fn keeps_place(&self, now: Time, lease: &Lease) -> bool {
        lease.leadership(now).is_some_and(|leadership| {
            self.preemption.keeps_place(self.has_work) || self.is_pinned(leadership.term)
        })
    }

    fn eligible_since(&self) -> Option<Time> {
        self.ineligibility().is_none().then_some(self.eligibility.since)
    }

    fn hold_down_end(&self, lease: &Lease) -> Option<Time> {
        let factor = self.back_off.factor(lease.role() != Role::Follower);
        self.preemption.hold_down_end(&self.tracker, self.eligible_since()?, factor)
    }

    fn may_challenge(&self, now: Time, lease: &Lease) -> bool {
        self.hold_down_end(lease).is_some_and(|end| now >= end)
    }

    fn steady_at(&self, lease: &Lease) -> Option<Time> {
        let leading = lease.leadership(Time::default()).map(|leadership| leadership.since);
        self.back_off.steady_at(leading, self.eligible_since())
    }
}

fn candidate_term(lease: &Lease) -> Option<Term> {
    lease.role().term().filter(|_| !matches!(lease.role(), Role::Leader(_)))
}
