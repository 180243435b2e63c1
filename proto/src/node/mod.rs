//! One node's whole state machine. It decides nothing: it passes things between its parts.

mod io;

use std::collections::VecDeque;

pub use io::{DiskState, Effect, NodeOptions, State};

use crate::config::{MemberId, Peer, PeerSet};
use crate::election::{
    Aggregate, ElectionMessage, Elector, LocalInput, Progress, Rank, RoundSummary,
};
use crate::lease::{Leadership, Lease, Role};
use crate::mesh::{Mesh, Peers, SecondCopy};
use crate::policy::{Cause, Event, Order, Policy, PolicyState};
use crate::storage::{Durable, Revision, Writer};
use crate::types::{BootId, Invalid, MAX_COUNTER, Term, Time};
use crate::wire::{Claim, Claimant, Frame, Message};

/// A driver calls [`connect`](Self::connect), [`disconnect`](Self::disconnect),
/// [`receive`](Self::receive), [`written`](Self::written) or [`obey`](Self::obey) as things happen,
/// and [`tick`](Self::tick) at the [`deadline`](Self::deadline). After each call it carries out
/// every [`effect`](Self::effect). `now` never goes back.
pub struct StateMachine {
    // What the node has once, whatever it leads.
    options: NodeOptions,
    me: Claimant,
    peers: Peers,
    /// The peers that were up when the other parts were last told.
    up: PeerSet,
    /// Each write carries a revision of the hard state, and one of the policy's.
    writer: Writer<(Revision, Revision)>,
    effects: VecDeque<Effect>,

    // What belongs to one leadership.
    elector: Elector,
    lease: Lease,
    policy: Policy,
    policy_state: Durable<PolicyState>,
    /// The leader last given in an [`Event::Leader`].
    reported_leader: Option<(MemberId, Term)>,
}

impl StateMachine {
    pub fn new(now: Time, options: NodeOptions, boot: BootId, stored: DiskState) -> Self {
        let NodeOptions { ref members, ref mesh, ref plan, timing, rank, policy } = options;
        let me = Claimant { member: Mesh::member_at(rank.position), boot };
        let mut node = Self {
            me,
            peers: Peers::new(mesh.neighbours(rank.position), timing),
            up: PeerSet::default(),
            writer: Writer::new(timing.lease),
            effects: VecDeque::new(),
            elector: Elector::new(mesh.clone(), plan.clone(), rank),
            lease: Lease::new(now, members.clone(), timing, me, stored.hard),
            policy: Policy::new(now, me, timing, policy, stored.policy),
            policy_state: Durable::new(stored.policy),
            reported_leader: None,
            options,
        };
        node.settle(now);
        node
    }

    /// An authenticated connection to a neighbour, which replaces any older one.
    pub fn connect(&mut self, now: Time, member: MemberId, boot: BootId) -> Result<(), SecondCopy> {
        self.peers.admits(now, member, boot)?;
        // What was sent on the old connection may be lost.
        self.disconnect(now, member);
        self.peers.connect(now, self.peers.find(member).expect("it is a neighbour"), boot);
        self.settle(now);
        Ok(())
    }

    pub fn disconnect(&mut self, now: Time, member: MemberId) {
        if let Some(peer) = self.peers.connected(member) {
            self.peers.disconnect(peer);
            self.settle(now);
        }
    }

    /// A frame from a peer. One from a peer that is not connected is ignored.
    pub fn receive(&mut self, now: Time, from: MemberId, frame: Frame) -> Result<(), Invalid> {
        Invalid::unless(frame.round.0 <= MAX_COUNTER, "a round that is out of range")?;
        match &frame.message {
            Message::Beat => {}
            Message::Election(message) => self.elector.validate(message)?,
            Message::Lease(message) => message.validate(&self.options.members)?,
        }
        let Some(peer) = self.peers.connected(from) else { return Ok(()) };
        self.peers.received(now, peer, frame.hears_you);
        if frame.round > self.elector.round() {
            self.elector.adopt(frame.round);
            self.policy.heard_of_round(now);
        }
        self.pass_on_links(now);
        match frame.message {
            Message::Beat => {}
            Message::Lease(message) => self.lease.receive(now, peer, message),
            Message::Election(_) if frame.round < self.elector.round() => {
                self.send(now, peer, Message::Beat);
            }
            Message::Election(message) => self.take_part(now, peer, message),
        }
        self.settle(now);
        Ok(())
    }

    /// The last [`Effect::Write`] has been synced, or has failed.
    pub fn written(&mut self, now: Time, succeeded: bool) {
        if let Some((hard, policy)) = self.writer.finish(now, succeeded) {
            self.lease.note_saved(hard);
            self.policy_state.note_saved(policy);
        }
        self.settle(now);
    }

    pub fn obey(&mut self, now: Time, order: Order) {
        self.policy.obey(now, order, &mut self.lease);
        self.settle(now);
    }

    /// Silence is judged only here. A driver that was held up should first deliver what has
    /// arrived, so that its own delay is not taken for a peer's.
    pub fn tick(&mut self, now: Time) {
        for peer in self.peers.expire(now).iter() {
            self.peers.disconnect(peer);
            self.effects.push_back(Effect::Hangup(self.peers.member(peer)));
        }
        self.policy.expire(now);
        self.settle(now);
        self.policy.review_tries(now, &mut self.lease);
        self.settle(now);
        self.policy.elect_if_due(now, &self.lease);
        if self.policy.round_wanted.is_some() {
            self.settle(now);
        }
    }

    pub fn deadline(&self) -> Time {
        let shared = self.peers.deadline().min(self.writer.deadline());
        shared.min(self.lease.deadline()).min(self.policy.deadline(&self.lease))
    }

    pub fn effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Ask with a fresh time, every time.
    pub fn leadership(&self, now: Time) -> Option<Leadership> {
        self.lease.leadership(now)
    }

    pub fn state(&self, now: Time) -> State {
        let stands = matches!(self.lease.role(), Role::Storing(..) | Role::Candidate(_));
        match self.leadership(now) {
            Some(_) => State::Leader,
            None if stands || self.policy.attempts() > 0 => State::Candidate,
            None => State::Normal,
        }
    }

    pub fn leader(&self, now: Time) -> Option<(MemberId, Term)> {
        self.policy.leader(now, &self.lease)
    }

    /// Whether the node has been told to stop, and is needed no longer.
    pub fn may_exit(&self, now: Time) -> bool {
        self.policy.may_exit(now, &self.lease)
    }

    /// When it will start an election to take over from a lower leader.
    pub fn challenge_at(&self) -> Option<Time> {
        self.policy.challenge_at(&self.lease)
    }

    /// With every change applied, on disk yet or not.
    pub fn disk_state(&self) -> DiskState {
        DiskState { hard: self.lease.state().value(), policy: self.policy_state.value() }
    }

    pub fn is_saved(&self) -> bool {
        self.lease.state().is_saved() && self.policy_state.is_saved()
    }

    /// This node's share of the last election that had an outcome.
    pub fn last_election(&self) -> Option<&RoundSummary> {
        self.elector.summary()
    }

    pub fn me(&self) -> Claimant {
        self.me
    }

    pub fn options(&self) -> &NodeOptions {
        &self.options
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Follows up whatever has changed until nothing more does, then beats and reports.
    fn settle(&mut self, now: Time) {
        self.pass_on_links(now);
        loop {
            self.start_wanted_round(now);
            self.lease.advance(now);
            let eventful = self.pass_on_lease(now);
            self.write_if_due(now);
            let changed = self.policy.review(now, self.writer.fault(), &mut self.lease);
            if !(changed || eventful || self.policy.claim_if_due(now, &mut self.lease)) {
                break;
            }
        }
        for peer in self.peers.owed_a_beat(now).iter() {
            self.send(now, peer, Message::Beat);
        }
        let leader = self.leader(now);
        if std::mem::replace(&mut self.reported_leader, leader) != leader {
            self.policy.events.push(Event::Leader(leader));
        }
        self.effects.extend(self.policy.events.drain(..).map(Effect::Report));
    }

    fn pass_on_links(&mut self, now: Time) {
        let up = self.peers.up();
        let before = std::mem::replace(&mut self.up, up);
        self.lease.set_peers(up);
        for peer in up.union(before).difference(up.intersection(before)).iter() {
            let (member, link) = (self.peers.member(peer), self.peers.link(peer));
            self.policy.events.push(Event::Link { peer: member, up: up.contains(peer) });
            if up.contains(peer) {
                self.policy.link_up(now);
            } else {
                let (used, avoids) = (self.elector.has_used(link), self.elector.avoids(link));
                self.policy.link_down(member, used, avoids, self.leadership(now).is_some());
                self.start_wanted_round(now);
            }
        }
    }

    /// Sends what the lease has to send, gives policy its events, and says whether there were any.
    fn pass_on_lease(&mut self, now: Time) -> bool {
        let round = self.elector.round();
        for (peer, message) in self.lease.take_sends() {
            self.effects.extend(self.peers.sending(now, peer).map(|hears_you| {
                let frame = Frame { round, hears_you, message: Message::Lease(message) };
                Effect::Send(self.peers.member(peer), frame)
            }));
        }
        let rank = &self.options.rank;
        let compare = |claim: &Claim| {
            let position = Mesh::position_of(claim.wave.claimant.member);
            Rank { id: claim.priority, position }.cmp(rank)
        };
        let mut eventful = false;
        while let Some(event) = self.lease.next_event() {
            self.policy.observe(now, event, compare, &mut self.lease);
            eventful = true;
        }
        eventful
    }

    fn write_if_due(&mut self, now: Time) {
        let state = self.policy.state();
        let revisions = (self.lease.state().revision(), self.policy_state.edit(|old| *old = state));
        if self.writer.start(now, self.is_saved(), revisions) {
            self.effects.push_back(Effect::Write(self.disk_state()));
        }
    }

    fn start_wanted_round(&mut self, now: Time) {
        let Some(cause) = self.policy.round_wanted.take() else { return };
        let round = self.elector.round().next();
        self.elector.adopt(round);
        self.policy.round_began(now);
        self.policy.events.push(Event::Detected { round, attempt: self.policy.attempts(), cause });
        // A leader that is wrongly left out leads on all the same. A nominee would not.
        let failed = self.policy.last_leader().filter(|&leader| cause == Cause::Lost(leader));
        let failed = failed.map(Mesh::position_of);
        let input = self.local_input(now);
        let progress = self.elector.detect(now, input, failed, cause == Cause::Preemption);
        self.pass_on_election(now, progress);
    }

    fn take_part(&mut self, now: Time, from: Peer, message: ElectionMessage) {
        // The lease may have expired since the last call, and then this node is free to stand again.
        self.lease.advance(now);
        if !self.elector.is_underway() {
            self.policy.round_began(now);
        }
        let (input, link) = (self.local_input(now), self.peers.link(from));
        let progress = self.elector.receive(now, input, link, message);
        self.pass_on_election(now, progress);
    }

    fn local_input(&self, now: Time) -> LocalInput {
        let bid = self.policy.bid(now, &self.lease);
        let own =
            Aggregate { best: bid.stands.then_some(self.options.rank), voters: bid.counts.into() };
        LocalInput { up: self.peers.links_up(), own, may_challenge: bid.challenges }
    }

    fn pass_on_election(&mut self, now: Time, progress: Progress) {
        let (round, attempt) = (self.elector.round(), self.policy.attempts());
        for (link, message) in progress.sends {
            let peer = self.peers.across(link).expect("an election uses links that are up");
            self.send(now, peer, Message::Election(message));
        }
        if let Some((ring, aggregate)) = progress.gathered {
            self.policy.events.push(Event::Gathered { round, attempt, ring, aggregate });
        }
        if let Some(aggregate) = progress.outcome {
            self.policy.events.push(Event::Announced { round, attempt, aggregate });
            let nominee = aggregate.nominee(self.options.members.quorum());
            let nominee = nominee.map(|rank| Mesh::member_at(rank.position));
            self.policy.round_ended(now, nominee, &mut self.lease);
        }
    }

    fn send(&mut self, now: Time, peer: Peer, message: Message) {
        if let Some(hears_you) = self.peers.sending(now, peer) {
            let frame = Frame { round: self.elector.round(), hears_you, message };
            self.effects.push_back(Effect::Send(self.peers.member(peer), frame));
        }
    }
}
