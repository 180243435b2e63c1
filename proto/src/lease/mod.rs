//! The lease: how a candidate becomes the leader and stays it. Safety's rules are all here.
//!
//! A claimant broadcasts a [`Claim`], and every member votes on it (`voter.rs`). A quorum for one
//! wave makes it the leader until that wave's send time plus the lease, less the drift margin
//! (`role.rs`). Two quorums share a member, and a member promises one claimant at a time, so two
//! leaderships cannot overlap. Policy decides *when* to claim, renew and release, and no choice
//! that it makes can break this.
//!
//! A leader may instead pass its promises on to a successor (`estate.rs`), which takes them over
//! with no vote (`heir.rs`). And it may step to another configuration, once a quorum has stored
//! the present one under its term. Work that takes time to stop has promises that outlast the
//! leadership (`work.rs`).

mod estate;
mod hard_state;
mod heir;
mod role;
mod voter;
mod work;

use std::sync::Arc;
use std::time::Duration;

pub use estate::Seal;
pub use hard_state::{HardState, Promisee};
pub use heir::Ambition;
pub use role::{Leadership, Role};

use crate::broadcast::{Broadcast, Grant, Votes};
use crate::config::{Edition, MemberSet, Members, Peer, PeerSet, Priority, Stamp};
use crate::storage::{Durable, Revision};
use crate::timing::Timing;
use crate::types::{Booking, Term, Time};
use crate::wire::{
    Answers, Claim, Claimant, Duties, Handover, LastLeader, Learners, LeaseMessage, Notice,
    Purpose, Refusal, Release, Succession, WaveId, Will,
};
use estate::Estate;
use heir::{Answer, Heir};
use voter::{Vote, Voter};
use work::Work;

/// What policy should know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeaseEvent {
    /// A new wave has passed, this node's own included.
    Claim(Claim),
    /// A new release has passed, this node's own included.
    Release(Release),
    /// The term is on disk, and waves may be sent.
    Claiming(Term),
    /// A leadership has begun: by a quorum, or by a handover from this claimant.
    Elected(Term, Option<Claimant>),
    /// This node has stepped down, and the driver is to send its will.
    HandedOver(Will),
    /// A quorum has granted the wave that was sent at this time.
    Renewed(Time),
    /// No quorum renewed the lease in time.
    Expired(Term),
}

/// What stood in the way of a candidate's newest wave.
#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    pub sent: Time,
    /// When this node's own promise to another ends, if it was running then.
    pub own_promise: Option<Time>,
    /// The shortest time for which any refuser's promise still ran.
    pub wait: Option<Duration>,
}

/// One member's side of the lease. After any call that takes `&mut self`, call [`Lease::advance`],
/// take its sends and events, and write its [`state`](Lease::state) if that is not saved. No grant
/// is among the sends until [`Lease::note_saved`] has said that what it rests on is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    members: Arc<Members>,
    timing: Timing,
    me: Claimant,
    voter: Voter,
    role: Role,
    estate: Estate,
    heir: Heir,
    work: Work,
    /// As leader: whether the present stamp and booking are committed, so that a step may follow.
    committed: bool,
    /// This node's last handover, while its successor may be leading on this node's promises. The
    /// voters would still grant this node's claims, so it must make none until the seal is spent.
    handed_over: Option<Seal>,
    broadcast: Broadcast,
    /// This node's votes that are not yet in their tallies.
    votes: Vec<(Claim, Vote)>,
    waves_sent: u64,
    events: Vec<LeaseEvent>,
}

impl Lease {
    pub fn new(
        now: Time,
        members: Arc<Members>,
        timing: Timing,
        me: Claimant,
        stored: HardState,
    ) -> Self {
        Self {
            members,
            timing,
            me,
            voter: Voter::new(now, stored),
            committed: false,
            role: Role::Follower,
            estate: Estate::default(),
            heir: Heir::default(),
            work: Work::default(),
            handed_over: None,
            broadcast: Broadcast::new(me, timing),
            votes: Vec::new(),
            waves_sent: 0,
            events: Vec::new(),
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// Ask again each time: a pause can end a leadership unseen.
    pub fn leadership(&self, now: Time) -> Option<Leadership> {
        match self.role {
            Role::Leader(leadership) if now < leadership.until => Some(leadership),
            _ => None,
        }
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        let newest = self.newest_wave()?;
        let own_promise =
            self.voter.promise_to_another(self.me).filter(|&ends| ends > newest.heard);
        Some(Obstacle { sent: newest.heard, own_promise, wait: newest.refusal.wait })
    }

    pub fn newest_wave(&self) -> Option<&Votes> {
        self.broadcast.own_waves(self.role.term()?).next()
    }

    /// The same, while it has no quorum.
    pub fn gathering(&self) -> Option<&Votes> {
        self.newest_wave().filter(|votes| !self.members.is_quorum(&votes.granted))
    }

    pub fn seal(&self) -> Option<Seal> {
        let (Role::Leader(Leadership { booked, .. }), seal) = (self.role, self.estate.seal?) else {
            return None;
        };
        Some(Seal { handover: Handover { booked, ..seal.handover }, ..seal })
    }

    /// What to send if this node's process dies now. A driver that keeps it for that day must
    /// replace it before it sends anything else.
    pub fn will(&self) -> Option<Will> {
        let Role::Leader(Leadership { term, .. }) = self.role else { return None };
        let handover = self.seal().filter(|seal| seal.outlives).map(|seal| seal.handover);
        Some(Will { handover, release: Release { claimant: self.me, term } })
    }

    /// The leader's newest wave, if everybody has answered it.
    pub fn survey(&self) -> Option<&Votes> {
        let Role::Leader(leadership) = self.role else { return None };
        let newest = self.broadcast.own_waves(leadership.term).next();
        newest.filter(|votes| votes.settled && votes.heard >= leadership.since)
    }

    /// Those who granted the leader's newest wave that everybody has answered, and that has won.
    pub fn supporters(&self) -> Option<&MemberSet> {
        let waves = self.broadcast.own_waves(self.will()?.release.term);
        waves.filter(|it| it.settled).map(|it| &it.granted).find(|it| self.members.is_quorum(it))
    }

    pub fn stamp(&self) -> Stamp {
        self.state().value().stamp
    }

    /// Whether this node leads, and may take a step.
    pub fn is_committed(&self, now: Time) -> bool {
        self.committed && self.leadership(now).is_some()
    }

    /// Takes a configuration that another node has, if it is newer, and says whether it was.
    pub fn adopt(&mut self, stamp: Stamp, members: &Arc<Members>, timing: Timing) -> bool {
        let is_newer = stamp > self.stamp();
        if is_newer {
            // Only another leader can have made it.
            self.events.extend(self.role.expire(Time::NEVER).map(LeaseEvent::Expired));
            self.reconfigure(stamp, members, timing);
        }
        is_newer
    }

    /// Moves the cluster on to its next edition if that is safe now, and says whether it did.
    pub fn step(
        &mut self,
        now: Time,
        edition: Edition,
        members: &Arc<Members>,
        timing: Timing,
    ) -> bool {
        let last = self.stamp();
        let is_safe = self.is_committed(now) && edition.phase.may_follow(last.edition.phase)
            // A node that is wiped must wait long enough under any edition that can still elect.
            && timing.lease <= self.timing.longest_lease;
        if is_safe {
            self.reconfigure(Stamp { step: last.step + 1, edition, ..last }, members, timing);
        }
        is_safe
    }

    /// Until then it must not claim, because of a handover.
    pub fn silent_until(&self) -> Time {
        self.handed_over.map(|seal| seal.spent_at).unwrap_or_default()
    }

    pub fn set_ambition(&mut self, ambition: Ambition) {
        self.heir.ambition = ambition;
    }

    pub fn state(&self) -> &Durable<HardState> {
        &self.voter.state
    }

    pub fn note_saved(&mut self, revision: Revision) {
        self.voter.state.note_saved(revision);
    }

    pub fn set_peers(&mut self, up: PeerSet) {
        self.broadcast.set_peers(up);
    }

    pub fn take_sends(&mut self) -> Vec<(Peer, LeaseMessage)> {
        std::mem::take(&mut self.broadcast.sends)
    }

    pub fn next_event(&mut self) -> Option<LeaseEvent> {
        (!self.events.is_empty()).then(|| self.events.remove(0))
    }

    /// An operator's word that this node has forgotten nothing. If that is wrong, terms can fall.
    pub fn bootstrap(&mut self) {
        self.voter.state.edit(|state| state.remembers = true);
    }

    /// How long this node's work may need to stop, once its leadership is over.
    pub fn set_stop_time(&mut self, stop_time: Duration) {
        self.voter.stop_time = stop_time;
    }

    pub fn note_work_begun(&mut self) {
        self.work.has_begun = true;
    }

    /// As leader, asks for a time of the schedule, unless that or a later one has been booked.
    pub fn book(&mut self, time: Booking) {
        if let Role::Leader(leadership) = &mut self.role
            && time > leadership.booked
        {
            (leadership.booked, self.work.booking, self.committed) = (time, Some(time), false);
        }
    }

    /// Whether the leader's work is waiting for a quorum to store a booking or a stop time.
    pub fn awaits_disks(&self) -> bool {
        let Role::Leader(leadership) = self.role else { return false };
        self.work.booking.is_some() || leadership.stop_time < self.voter.stop_time
    }

    /// The term that is over, and whose work is not known to have stopped.
    pub fn unconfirmed(&self) -> Option<Term> {
        self.work.unconfirmed.filter(|_| self.role == Role::Follower)
    }

    /// That work has stopped after all, so nobody need wait for the rest of its stop time.
    pub fn confirm_stop(&mut self, term: Term) {
        if self.unconfirmed() == Some(term) {
            self.work = Work::default();
            self.hear_release(None, Release { claimant: self.me, term });
        }
    }

    /// Leader to follower, with its promises left to run out.
    pub fn abandon(&mut self) {
        self.work.unconfirmed = self.role.expire(Time::NEVER).or(self.work.unconfirmed);
    }

    /// Follower to candidate. In any other role, just after a handover or during a clean-up, it
    /// does nothing.
    pub fn nominate(&mut self, now: Time) {
        if self.is_idle() && now >= self.silent_until() {
            self.choose_term(Term::default());
        }
    }

    /// Sends a wave, if this node is a candidate or the leader. A first claim may ask to `preempt`.
    pub fn claim(&mut self, now: Time, priority: Priority, preempt: bool) {
        let (term, purpose) = match (self.role, self.leadership(now)) {
            (Role::Candidate(term), _) => {
                (term, if preempt { Purpose::Preempt } else { Purpose::First })
            }
            (_, Some(Leadership { term, leaving, .. })) => {
                (term, if leaving { Purpose::Leaving } else { Purpose::Renew })
            }
            _ => return,
        };
        self.waves_sent += 1;
        let wave = WaveId { claimant: self.me, term, seq: self.waves_sent };
        let (mut named, mut succession) = (Learners::default(), Succession::default());
        let mut duties = Duties::default();
        if let Role::Leader(leadership) = self.role {
            duties = self.work.announce(&leadership, self.me.member, self.voter.stop_time);
            named = self.broadcast.take_learners(term);
            succession = self.estate.announce(
                now,
                term,
                purpose,
                &self.members,
                self.broadcast.own_waves(term),
            );
            self.heir.used = self.heir.used.max(succession.reserved.unwrap_or_default());
        }
        let (stamp, commits) = (self.stamp(), purpose.is_renewal() && !self.committed);
        let claim = Claim { wave, priority, purpose, succession, stamp, commits, duties };
        if !self.hear_claim(now, None, claim, &named) {
            // An older wave would pass for the newest.
            self.estate.forget_offer();
        }
    }

    /// Marks the leader's renewals as leaving, so that a candidate waits for the release.
    pub fn begin_leaving(&mut self) {
        if let Role::Leader(leadership) = &mut self.role {
            leadership.leaving = true;
        }
    }

    /// Candidate or leader to follower. The role ends first, and only then is the release sent.
    /// The hard state has the term already, so the next one will be higher.
    pub fn release(&mut self) {
        if let Some(term) = std::mem::replace(&mut self.role, Role::Follower).term() {
            self.work = Work::default();
            self.hear_release(None, Release { claimant: self.me, term });
        }
    }

    /// Leader to follower, if it has a seal. It sends no release, now or later.
    pub fn hand_over(&mut self) {
        if let Some(seal @ Seal { handover, .. }) = self.seal() {
            self.role = Role::Follower;
            self.handed_over = Some(seal);
            self.work = Work::default();
            let will = Will { handover: Some(handover), release: handover.ended };
            self.events.push(LeaseEvent::HandedOver(will));
        }
    }

    /// Handles a valid notice.
    pub fn receive_notice(&mut self, now: Time, notice: Notice) {
        let handover = match notice {
            Notice::Handover(handover) => handover,
            Notice::Release(release) => return self.hear_release(None, release),
        };
        // Under a later edition the lease may be longer than the promises that are handed over.
        let is_free = self.is_idle() && handover.edition == self.stamp().edition;
        match self.heir.answer(now, self.me, is_free, &handover, &self.timing) {
            Answer::Lead(mut leadership) => {
                let from = handover.ended.claimant;
                let (term, HardState { last_leader, promisee, .. }) =
                    (handover.ended.term, self.state().value());
                let unfenced = last_leader.map(|last| last.unfenced).unwrap_or_default();
                let last = LastLeader { term, stopped: true, claimant: from, unfenced };
                leadership.inherit(Some(last), handover.booked);
                (self.role, self.work) = (Role::Leader(leadership), Work::default());
                let promised = promisee.map(|it| it.lease).unwrap_or_default();
                self.estate =
                    Estate::inherited(from, now + self.timing.longest_lease.max(promised));
                self.restamp(leadership.term);
                self.events.push(LeaseEvent::Elected(leadership.term, Some(from)));
            }
            Answer::Decline => self.hear_release(None, handover.ended),
            Answer::Ignore => {}
        }
    }

    /// Handles a valid message.
    pub fn receive(&mut self, now: Time, from: Peer, message: LeaseMessage) {
        match message {
            // No vote is given under a configuration that this node has left behind.
            LeaseMessage::Claim(claim, _) if claim.stamp.edition != self.stamp().edition => {}
            LeaseMessage::Claim(claim, named) => {
                _ = self.hear_claim(now, Some(from), claim, &named)
            }
            LeaseMessage::Tally(tally) => self.broadcast.tally(now, from, &tally),
            LeaseMessage::Release(release) => self.hear_release(Some(from), release),
        }
    }

    /// Does all that is due at `now`.
    pub fn advance(&mut self, now: Time) {
        self.events.extend(self.role.expire(now).map(LeaseEvent::Expired));
        if let Role::Storing(term, revision) = self.role
            && self.state().has_saved(revision)
        {
            self.role = Role::Candidate(term);
            self.events.push(LeaseEvent::Claiming(term));
        }
        self.cast_votes(now);
        self.broadcast.advance(now);
        self.count_votes(now);
        if let Some(Will { release, .. }) = self.will()
            && let Some(newest) = self.broadcast.own_waves(release.term).next()
        {
            self.estate.review(release, self.stamp().edition, newest, &self.members, &self.timing);
        }
    }

    /// When [`Lease::advance`] is next due, if nothing arrives before.
    pub fn deadline(&self) -> Time {
        let held = self.votes.iter().filter_map(|(_, vote)| vote.deadline());
        let expiry = self.leadership(Time::default()).map(|leadership| leadership.until);
        held.chain(expiry).fold(self.broadcast.deadline(), Time::min)
    }

    fn is_idle(&self) -> bool {
        self.role == Role::Follower && self.work.unconfirmed.is_none()
    }

    fn reconfigure(&mut self, stamp: Stamp, members: &Arc<Members>, timing: Timing) {
        if stamp.edition != self.stamp().edition {
            (self.members, self.timing) = (members.clone(), timing);
            self.broadcast.start_afresh(timing);
            self.votes.clear();
            self.estate.void();
        }
        self.voter.adopt(stamp);
        self.committed = false;
    }

    /// A new leader's stamp outranks every step that an earlier one took and did not commit.
    fn restamp(&mut self, term: Term) {
        let stamp = Stamp { term, step: 1, ..self.stamp() };
        self.reconfigure(stamp.max(self.stamp()), &self.members.clone(), self.timing);
    }

    fn choose_term(&mut self, above: Term) {
        let term = self.state().value().term.max(self.heir.used).max(above).next();
        (self.heir.used, self.estate, self.work) = (term, Estate::default(), Work::default());
        self.role = Role::Storing(term, self.voter.raise_term(term, self.me));
    }

    /// Says whether the wave is new here.
    fn hear_claim(
        &mut self,
        now: Time,
        from: Option<Peer>,
        claim: Claim,
        named: &Learners,
    ) -> bool {
        let is_new = self.broadcast.claim(now, from, claim, named);
        if is_new {
            self.handed_over.take_if(|seal| seal.is_followed_by(&claim));
            if named.contains(self.me) && !self.state().value().remembers {
                self.voter.learn(&claim);
            }
            self.votes.push((claim, self.voter.vote(now, &claim, &self.timing)));
            self.events.push(LeaseEvent::Claim(claim));
        }
        is_new
    }

    fn hear_release(&mut self, from: Option<Peer>, release: Release) {
        if self.broadcast.release(from, release) {
            self.voter.release(release);
            self.handed_over.take_if(|seal| seal.is_ended_by(release));
            self.events.push(LeaseEvent::Release(release));
        }
    }

    /// Puts into its tally each vote that is ready.
    fn cast_votes(&mut self, now: Time) {
        self.votes.retain_mut(|(claim, vote)| {
            if !self.broadcast.awaits_vote(claim.wave) {
                return false;
            }
            if matches!(*vote, Vote::Held(until) if until <= now) {
                *vote = self.voter.vote(now, claim, &self.timing);
            }
            vote.stop_waiting(now);
            let ready = match *vote {
                Vote::Grant { revision, empty, .. } if self.voter.may_cast(vote) => {
                    let is_firm = self.voter.state.has_saved(revision);
                    // A node that has been removed has no vote.
                    let Some(index) = self.members.index_of(self.me.member) else {
                        self.broadcast.vote(claim.wave, Err(Refusal::default()));
                        return false;
                    };
                    let (asked, mut answers) = (&claim.succession, Answers::default());
                    if !is_firm {
                        answers.provisional.insert(index);
                    }
                    if is_firm && claim.commits && self.voter.has_stored(claim.stamp) {
                        answers.stored.insert(index);
                    }
                    if !claim.purpose.is_renewal() {
                        let HardState { booked, last_leader, .. } = self.voter.state.value();
                        (answers.booked, answers.last_leader) = (booked, last_leader);
                    }
                    if let Some(term) = asked.reserved {
                        let reserved = self.voter.has_reserved(term, claim.wave.claimant);
                        if !is_firm || reserved != Ok(true) {
                            answers.unreserved.insert(index);
                        }
                        answers.taken = reserved.err();
                        if self.role == Role::Follower {
                            answers.offer = self.heir.offer(now, self.me, asked);
                            answers.contested = self.heir.contests(asked);
                        }
                    }
                    Ok(Grant { index, empty, learner: empty.then_some(self.me), answers })
                }
                Vote::Refuse(refusal) => Err(refusal),
                Vote::Grant { .. } | Vote::Held(_) => return true,
            };
            self.broadcast.vote(claim.wave, ready);
            false
        });
    }

    /// Whether a quorum has its whole promise on disk.
    fn is_firm(&self, votes: &Votes) -> bool {
        self.members.is_quorum(&votes.granted.without(&votes.answers.provisional))
    }

    /// Acts on the newest of this term's waves that has a quorum, or on a refusal of its term.
    fn count_votes(&mut self, now: Time) {
        let Some(term) = self.role.term() else { return };
        let was_candidate = self.role == Role::Candidate(term);
        let higher = self.broadcast.own_waves(term).next().and_then(|newest| newest.refusal.term);
        // Even with a quorum: if most members were wiped, one that remembers is the only warning.
        if let Some(higher) = higher.filter(|_| was_candidate) {
            return self.choose_term(higher);
        }
        // An empty member keeps its promises like any other, so it counts in full for a renewal.
        let is_enough = |votes: &&Votes| match self.role {
            // Work may be counting on the stop time, so every renewal must bring it.
            Role::Leader(it) if !it.stop_time.is_zero() => self.is_firm(votes),
            Role::Leader(_) => self.members.is_quorum(&votes.granted),
            _ => self.members.can_elect(&votes.granted, &votes.empty),
        };
        let won = self.broadcast.own_waves(term).find(is_enough);
        let stop_time = won.filter(|it| self.is_firm(it)).map(|it| it.duties.stop_time);
        if let Some((votes, sent)) = won.map(|votes| (votes, votes.heard))
            && self.role.win(now, votes, stop_time.unwrap_or_default(), &self.timing)
        {
            let event = if was_candidate {
                self.restamp(term);
                LeaseEvent::Elected(term, None)
            } else {
                LeaseEvent::Renewed(sent)
            };
            self.events.push(event);
        }
        // The leadership must rest on this wave alone. Promises of a longer lease may still back
        // it, and members two steps on would know nothing of those.
        if let (Role::Leader(leadership), false) = (&mut self.role, self.committed) {
            self.committed = self.broadcast.own_waves(term).any(|votes| {
                self.members.is_quorum(&votes.answers.stored)
                    && votes.heard + self.timing.leadership >= leadership.until
                    && votes.duties.booked == leadership.booked
            });
            if let Some(time) = self.work.booking.take_if(|_| self.committed) {
                leadership.won = time;
            }
        }
    }
}
