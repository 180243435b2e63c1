//! The lease: how a candidate becomes the leader and stays it. Safety's rules are all here.
//!
//! A claimant broadcasts a [`Claim`], and every member votes on it (`voter.rs`). A quorum for one
//! wave makes it the leader (`role.rs`) until that wave's send time plus the lease, less the drift
//! margin (`leadership.rs`). Two quorums share a member, and a member promises one claimant at a
//! time, so two leaderships cannot overlap. Policy decides *when* to claim, renew and release, and
//! no choice that it makes can break this.
//!
//! A leader may instead pass its promises on to a successor (`outgoing.rs`), which takes them over
//! with no vote (`incoming.rs`). And it may step to another configuration, once a quorum has stored
//! the present one under its term. Work that takes time to stop has promises that outlast the
//! leadership (`work.rs`).

mod hard_state;
mod incoming;
mod leadership;
mod outgoing;
mod role;
mod voter;
mod work;

use std::sync::Arc;
use std::time::Duration;

pub use hard_state::{HardState, Promisee};
pub use incoming::Eligibility;
pub use leadership::Leadership;
pub use outgoing::Seal;
pub use role::{Leader, Role};

use crate::broadcast::{Broadcast, Grant, Votes};
use crate::config::{Edition, MemberSet, Members, Peer, PeerSet, Priority, Stamp};
use crate::storage::{Durable, Revision};
use crate::timing::Timing;
use crate::types::{Booking, Term, Time};
use crate::wire::{
    Answers, Claim, Claimant, Duties, Handover, LastLeader, Learners, LeaseMessage, Notice,
    PreparedHandover, Purpose, Refusal, Release, Succession, WaveId,
};
use incoming::{Answer, IncomingHandover};
use role::Mandate;
use voter::{Vote, Voter};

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
    /// This node has stepped down, and the driver is to send this.
    HandedOver(PreparedHandover),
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

/// One member's side of the lease.
///
/// After any call that takes `&mut self`, call [`advance`](Self::advance), then take all from
/// [`poll_sends`](Self::poll_sends) and [`poll_event`](Self::poll_event), and write the
/// [`state`](Self::state) if that is not saved. Call `advance` again by
/// [`poll_timeout`](Self::poll_timeout). No grant is among the sends until
/// [`handle_saved`](Self::handle_saved) has said that what it rests on is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    members: Arc<Members>,
    timing: Timing,
    me: Claimant,
    voter: Voter,
    role: Role,
    incoming: IncomingHandover,
    /// This node's last handover, while its successor may be leading on this node's promises. The
    /// voters would still grant this node's claims, so it must make none until the seal is spent.
    handed_over: Option<Seal>,
    /// The term whose work may outlast it, until its stop is confirmed. So long, this node neither
    /// claims nor releases: either could end the promises that keep a successor waiting.
    unconfirmed: Option<Term>,
    broadcast: Broadcast,
    /// This node's votes that are not yet in their tallies.
    votes: Vec<(Claim, Vote)>,
    waves_sent: u64,
    events: Vec<LeaseEvent>,
}

// What may be asked of it.
impl Lease {
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// Ask again each time: a pause can end a leadership unseen.
    pub fn leadership(&self, now: Time) -> Option<Leadership> {
        self.role.leadership().filter(|leadership| now < leadership.until).copied()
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

    /// The leader's newest wave, if everybody has answered it.
    pub fn survey(&self) -> Option<&Votes> {
        let since = self.role.leadership()?.since;
        self.newest_wave().filter(|votes| votes.settled && votes.heard >= since)
    }

    /// Those who granted the leader's newest wave that everybody has answered, and that has won.
    pub fn supporters(&self) -> Option<&MemberSet> {
        let waves = self.broadcast.own_waves(self.role.leadership()?.term);
        waves.filter(|it| it.settled).map(|it| &it.granted).find(|it| self.members.is_quorum(it))
    }

    pub fn seal(&self) -> Option<Seal> {
        let leader = self.role.leader()?;
        let mut seal = leader.handover.seal?;
        seal.handover.booked = leader.leadership.booked;
        Some(seal)
    }

    /// What to send if this node's process dies now. A driver that keeps it for that day must
    /// replace it before it sends anything else.
    pub fn prepared_handover(&self) -> Option<PreparedHandover> {
        let term = self.role.leadership()?.term;
        let handover = self.seal().filter(|seal| seal.outlives).map(|seal| seal.handover);
        Some(PreparedHandover { handover, release: Release { claimant: self.me, term } })
    }

    /// Until then it must not claim, because of a handover.
    pub fn silent_until(&self) -> Time {
        self.handed_over.map(|seal| seal.spent_at).unwrap_or_default()
    }

    /// Whether its voters will wait out a stop time if its last handover is lost, and it has gone.
    pub fn awaits_successor(&self) -> bool {
        self.handed_over.is_some() && !self.voter.stop_time.is_zero()
    }

    /// Of the edition that it votes under.
    pub fn timing(&self) -> &Timing {
        &self.timing
    }

    pub fn stamp(&self) -> Stamp {
        self.state().value().stamp
    }

    /// Whether this node leads, and may take a step.
    pub fn is_committed(&self, now: Time) -> bool {
        self.role.leader().is_some_and(|it| it.committed && now < it.leadership.until)
    }

    /// Whether the leader's work is waiting for a quorum to store a booking or a stop time.
    pub fn awaits_disks(&self) -> bool {
        self.role.leader().is_some_and(|leader| {
            leader.work.booking.is_some() || leader.leadership.stop_time < self.voter.stop_time
        })
    }

    /// The term that is over, and whose work is not known to have stopped.
    pub fn unconfirmed(&self) -> Option<Term> {
        self.unconfirmed.filter(|_| self.role.is_follower())
    }

    pub fn state(&self) -> &Durable<HardState> {
        &self.voter.state
    }

    fn is_idle(&self) -> bool {
        self.role.is_follower() && self.unconfirmed.is_none()
    }

    /// Whether a quorum has its whole promise on disk.
    fn is_firm(&self, votes: &Votes) -> bool {
        self.members.is_quorum(&votes.granted.without(&votes.answers.provisional))
    }
}

// What policy may do with it. Each of these does nothing in a role where it would be unsafe.
impl Lease {
    /// A follower becomes a candidate, unless it has just handed over or is cleaning up.
    pub fn nominate(&mut self, now: Time) {
        if self.is_idle() && now >= self.silent_until() {
            self.choose_term(Term::default());
        }
    }

    /// A candidate or the leader sends a wave.
    pub fn claim(&mut self, now: Time, priority: Priority) {
        let Some(term) = self.role.term() else { return };
        let mut claim = Claim {
            wave: WaveId { claimant: self.me, term, seq: self.waves_sent + 1 },
            priority,
            purpose: Purpose::First,
            succession: Succession::default(),
            stamp: self.stamp(),
            commits: false,
            duties: Duties::default(),
        };
        let mut named = Learners::default();
        match &mut self.role {
            Role::Candidate(_) => {}
            Role::Leader(leader) if now < leader.leadership.until => {
                let Leader { leadership, handover, work, committed } = &mut **leader;
                named = self.broadcast.take_learners(term);
                let earlier = self.broadcast.own_waves(term);
                claim.purpose = if leadership.leaving { Purpose::Leaving } else { Purpose::Renew };
                claim.succession =
                    handover.announce(now, term, claim.purpose, &self.members, earlier);
                claim.commits = !*committed;
                claim.duties = work.announce(leadership, self.me.member, self.voter.stop_time);
                self.unconfirmed = (!claim.duties.stop_time.is_zero()).then_some(term);
                let reserved = claim.succession.reserved.unwrap_or_default();
                self.incoming.used = self.incoming.used.max(reserved);
            }
            Role::Follower | Role::Storing(..) | Role::Leader(_) => return,
        }
        self.waves_sent += 1;
        let is_sent = self.hear_claim(now, None, claim, &named);
        if let Some(leader) = self.role.leader_mut().filter(|_| !is_sent) {
            // The broadcast had no room for this wave. The one before, which is older than the
            // offer, would be taken for the newest and would seal it.
            leader.handover.forget_offer();
        }
    }

    /// Marks the leader's renewals as leaving, so that a candidate waits for the release.
    pub fn begin_leaving(&mut self) {
        if let Some(leader) = self.role.leader_mut() {
            leader.leadership.leaving = true;
        }
    }

    /// A candidate or the leader becomes a follower, and only then frees its voters. The hard state
    /// has the term already, so the next one will be higher.
    pub fn release(&mut self) {
        if !self.role.is_follower() {
            let term = self.role.become_follower();
            self.unconfirmed = None;
            self.hear_release(None, Release { claimant: self.me, term });
        }
    }

    /// A leader with a seal becomes a follower. It sends no release while its successor may lead on the seal.
    pub fn hand_over(&mut self) {
        if let Some(seal @ Seal { handover, .. }) = self.seal() {
            self.role.become_follower();
            self.handed_over = Some(seal);
            self.unconfirmed = None;
            let prepared = PreparedHandover { handover: Some(handover), release: handover.ended };
            self.events.push(LeaseEvent::HandedOver(prepared));
        }
    }

    /// The leader becomes a follower, with its promises left to run out.
    pub fn abandon(&mut self) {
        if self.role.leader().is_some() {
            self.unconfirmed = Some(self.role.become_follower());
        }
    }

    /// The work of that term has stopped after all, so nobody need wait for the rest of its stop time.
    pub fn confirm_stop(&mut self, term: Term) {
        if self.unconfirmed() == Some(term) {
            self.unconfirmed = None;
            self.hear_release(None, Release { claimant: self.me, term });
        }
    }

    /// The leader moves the cluster on to its next edition if that is safe now. Says whether it did.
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

    /// The leader asks for a time of the schedule, unless that or a later one has been booked.
    pub fn book(&mut self, time: Booking) {
        if let Some(leader) = self.role.leader_mut().filter(|it| time > it.leadership.booked) {
            leader.leadership.booked = time;
            leader.work.booking = Some(time);
            leader.committed = false;
        }
    }

    pub fn note_work_begun(&mut self) {
        if let Some(leader) = self.role.leader_mut() {
            leader.work.has_begun = true;
        }
    }

    /// How long this node's work may need to stop, once its leadership is over.
    pub fn set_stop_time(&mut self, stop_time: Duration) {
        self.voter.stop_time = stop_time;
    }

    pub fn set_eligibility(&mut self, eligibility: Eligibility) {
        self.incoming.eligibility = eligibility;
    }

    /// An operator's word that this node has forgotten nothing. If that is wrong, terms can fall.
    pub fn bootstrap(&mut self) {
        self.voter.state.edit(|state| state.remembers = true);
    }
}

// What comes in from the network, the disk and the clock, and what goes out to them.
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
            role: Role::Follower,
            incoming: IncomingHandover::default(),
            handed_over: None,
            unconfirmed: None,
            broadcast: Broadcast::new(me, timing),
            votes: Vec::new(),
            waves_sent: 0,
            events: Vec::new(),
        }
    }

    pub fn set_peers(&mut self, up: PeerSet) {
        self.broadcast.set_peers(up);
    }

    /// The message must be valid.
    pub fn handle_message(&mut self, now: Time, from: Peer, message: LeaseMessage) {
        match message {
            // No vote is given under a configuration that this node has left behind.
            LeaseMessage::Claim(claim, _) if claim.stamp.edition != self.stamp().edition => {}
            LeaseMessage::Claim(claim, named) => {
                self.hear_claim(now, Some(from), claim, &named);
            }
            LeaseMessage::Tally(tally) => self.broadcast.tally(now, from, &tally),
            LeaseMessage::Release(release) => self.hear_release(Some(from), release),
        }
    }

    /// The notice must be valid.
    pub fn handle_notice(&mut self, now: Time, notice: Notice) {
        match notice {
            Notice::Handover(handover) => self.answer_handover(now, handover),
            Notice::Release(release) => self.hear_release(None, release),
        }
    }

    pub fn handle_saved(&mut self, revision: Revision) {
        self.voter.state.note_saved(revision);
    }

    /// Takes a configuration that another node has, if it is newer, and says whether it was.
    pub fn adopt(&mut self, stamp: Stamp, members: &Arc<Members>, timing: Timing) -> bool {
        let is_newer = stamp > self.stamp();
        if is_newer {
            // Only another leader can have made it.
            if self.role.leader().is_some() {
                self.expire();
            }
            self.reconfigure(stamp, members, timing);
        }
        is_newer
    }

    /// Does all that is due at `now`.
    pub fn advance(&mut self, now: Time) {
        if self.role.leadership().is_some_and(|leadership| now >= leadership.until) {
            self.expire();
        }
        if matches!(self.role, Role::Storing(_, revision) if self.state().has_saved(revision)) {
            let term = self.role.become_candidate();
            self.events.push(LeaseEvent::Claiming(term));
        }
        // The successor has not been heard of, and by now it could lead only on promises made to
        // itself. The voters would otherwise keep theirs to this node for the whole stop time.
        if let Some(seal) = self.handed_over.take_if(|seal| now >= seal.spent_at) {
            self.hear_release(None, seal.handover.ended);
        }
        self.cast_votes(now);
        self.broadcast.advance(now);
        self.count_first_claims(now);
        self.count_renewals();
        self.commit();
        self.seal_handover();
    }

    pub fn poll_sends(&mut self) -> Vec<(Peer, LeaseMessage)> {
        std::mem::take(&mut self.broadcast.sends)
    }

    pub fn poll_event(&mut self) -> Option<LeaseEvent> {
        (!self.events.is_empty()).then(|| self.events.remove(0))
    }

    /// When [`Lease::advance`] is next due, if nothing arrives before.
    pub fn poll_timeout(&self) -> Time {
        let votes = self.votes.iter().filter_map(|(_, vote)| vote.deadline());
        let expiry = self.role.leadership().map(|leadership| leadership.until);
        let spent = self.handed_over.map(|seal| seal.spent_at);
        votes.chain(expiry).chain(spent).fold(self.broadcast.deadline(), Time::min)
    }
}

// The claimant's side.
impl Lease {
    fn choose_term(&mut self, above: Term) {
        let term = self.state().value().term.max(self.incoming.used).max(above).next();
        self.incoming.used = term;
        let revision = self.voter.raise_term(term, self.me);
        self.role.become_storing(term, revision);
    }

    /// Acts on a candidate's newest wave that can elect it, or on a refusal of its term.
    fn count_first_claims(&mut self, now: Time) {
        let Role::Candidate(term) = self.role else { return };
        // Even with a quorum: if most members were wiped, one that remembers is the only warning.
        if let Some(higher) = self.newest_wave().and_then(|newest| newest.refusal.term) {
            return self.choose_term(higher);
        }
        let elects = |votes: &&Votes| self.members.can_elect(&votes.granted, &votes.empty);
        let Some(votes) = self.broadcast.own_waves(term).find(elects) else { return };
        let mut leadership = Leadership::new(term, now, votes.heard, &self.timing);
        // With less time left than this, the job would be started only to be killed.
        if now + self.timing.renew < leadership.until {
            leadership.inherit(votes.answers.last_leader, votes.answers.booked);
            self.begin_leading(leadership, Mandate::Quorum);
        }
    }

    fn answer_handover(&mut self, now: Time, handover: Handover) {
        // Under a later edition the lease may be longer than the promises that are handed over.
        let is_free = self.is_idle() && handover.edition == self.stamp().edition;
        match self.incoming.answer(now, self.me, is_free, &handover, &self.timing) {
            Answer::Lead(mut leadership) => {
                let from = handover.ended.claimant;
                let HardState { last_leader, promisee, .. } = self.state().value();
                let last = LastLeader {
                    term: handover.ended.term,
                    stopped: true,
                    claimant: from,
                    unfenced: last_leader.map(|last| last.unfenced).unwrap_or_default(),
                };
                leadership.inherit(Some(last), handover.booked);
                let promised = promisee.map(|it| it.lease).unwrap_or_default();
                let promised_until = now + self.timing.longest_lease.max(promised);
                self.begin_leading(leadership, Mandate::Handover { from, promised_until });
            }
            Answer::Decline => self.hear_release(None, handover.ended),
            Answer::Ignore => {}
        }
    }

    fn begin_leading(&mut self, leadership: Leadership, mandate: Mandate) {
        let term = leadership.term;
        self.role.become_leader(leadership, mandate);
        // A new leader's stamp outranks every step that an earlier one took and did not commit.
        let stamp = Stamp { term, step: 1, ..self.stamp() };
        self.voter.adopt(stamp.max(self.stamp()));
        let from = match mandate {
            Mandate::Quorum => None,
            Mandate::Handover { from, .. } => Some(from),
        };
        self.events.push(LeaseEvent::Elected(term, from));
    }

    /// Extends the leadership by its newest wave that has a quorum.
    fn count_renewals(&mut self) {
        let Some(&Leadership { term, stop_time, .. }) = self.role.leadership() else { return };
        // An empty member keeps its promises like any other, so it counts in full. Once work may be
        // counting on a stop time, every renewal must bring that too.
        let renews = |votes: &&Votes| match stop_time.is_zero() {
            true => self.members.is_quorum(&votes.granted),
            false => self.is_firm(votes),
        };
        let Some(votes) = self.broadcast.own_waves(term).find(renews) else { return };
        let promised = if self.is_firm(votes) { votes.duties.stop_time } else { Duration::ZERO };
        if let Some(leader) = self.role.leader_mut()
            && leader.leadership.renew(votes.heard, promised, &self.timing)
        {
            self.events.push(LeaseEvent::Renewed(votes.heard));
        }
    }

    /// Notes when a quorum has the leader's stamp and booking on disk.
    fn commit(&mut self) {
        let Some(leader) = self.role.leader_mut().filter(|it| !it.committed) else { return };
        let leadership = &mut leader.leadership;
        // The leadership must rest on this wave alone. Promises of a longer lease may still back
        // it, and members two steps on would know nothing of those.
        leader.committed = self.broadcast.own_waves(leadership.term).any(|votes| {
            self.members.is_quorum(&votes.answers.stored)
                && votes.heard + self.timing.leadership >= leadership.until
                && votes.duties.booked == leadership.booked
        });
        if let Some(time) = leader.work.booking.take_if(|_| leader.committed) {
            leadership.won = time;
        }
    }

    fn seal_handover(&mut self) {
        let edition = self.stamp().edition;
        let Some(leader) = self.role.leader_mut() else { return };
        let ended = Release { claimant: self.me, term: leader.leadership.term };
        if let Some(newest) = self.broadcast.own_waves(ended.term).next() {
            leader.handover.review(ended, edition, newest, &self.members, &self.timing);
        }
    }

    fn expire(&mut self) {
        let term = self.role.become_follower();
        self.events.push(LeaseEvent::Expired(term));
    }

    fn reconfigure(&mut self, stamp: Stamp, members: &Arc<Members>, timing: Timing) {
        if stamp.edition != self.stamp().edition {
            self.members = members.clone();
            self.timing = timing;
            self.broadcast.start_afresh(timing);
            self.votes.clear();
        }
        if let Some(leader) = self.role.leader_mut() {
            leader.handover.void();
            leader.committed = false;
        }
        self.voter.adopt(stamp);
    }
}

// The voter's side.
impl Lease {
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
            if let Some(leader) = self.role.leader_mut() {
                leader.leadership.note_release(release);
            }
            self.handed_over.take_if(|seal| seal.is_ended_by(release));
            self.events.push(LeaseEvent::Release(release));
        }
    }

    /// Puts into its tally each vote that is ready.
    fn cast_votes(&mut self, now: Time) {
        let mut votes = std::mem::take(&mut self.votes);
        votes.retain_mut(|(claim, vote)| {
            if !self.broadcast.awaits_vote(claim.wave) {
                return false;
            }
            if matches!(*vote, Vote::Held(until) if until <= now) {
                *vote = self.voter.vote(now, claim, &self.timing);
            }
            vote.stop_waiting(now);
            let ready = match *vote {
                Vote::Grant { revision, empty, .. } if self.voter.may_cast(vote) => {
                    // A node that has been removed has no vote.
                    let index = self.members.index_of(self.me.member).ok_or(Refusal::default());
                    index.map(|index| Grant {
                        index,
                        empty,
                        learner: empty.then_some(self.me),
                        answers: self.answer(now, claim, index, revision),
                    })
                }
                Vote::Refuse(refusal) => Err(refusal),
                Vote::Grant { .. } | Vote::Held(_) => return true,
            };
            self.broadcast.vote(claim.wave, ready);
            false
        });
        self.votes = votes;
    }

    /// What goes with the grant of this node, which is member `index`. `revision` stores its promise.
    fn answer(&self, now: Time, claim: &Claim, index: usize, revision: Revision) -> Answers {
        let mut answers = Answers::default();
        let is_firm = self.state().has_saved(revision);
        if !is_firm {
            answers.provisional.insert(index);
        }
        if is_firm && claim.commits && self.voter.has_stored(claim.stamp) {
            answers.stored.insert(index);
        }
        if !claim.purpose.is_renewal() {
            answers.booked = self.state().value().booked;
            answers.last_leader = self.state().value().last_leader;
        }
        if let Some(term) = claim.succession.reserved {
            let reserved = self.voter.has_reserved(term, claim.wave.claimant);
            if !is_firm || reserved != Ok(true) {
                answers.unreserved.insert(index);
            }
            answers.taken = reserved.err();
            if self.role.is_follower() {
                // It can take over only with a term above all that it has used. Mostly its stored term
                // says as much, but an empty node that learns a term gives that to the leader.
                let used = Some(self.incoming.used).filter(|&used| used >= term);
                answers.taken = answers.taken.max(used);
                answers.offer = self.incoming.offer(now, self.me, &claim.succession);
                answers.contested = self.incoming.contests(&claim.succession);
            }
        }
        answers
    }
}
