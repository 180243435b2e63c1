//! One node's whole state machine. It decides nothing: it passes things between its parts.

mod io;

use std::collections::VecDeque;
use std::time::Duration;

pub use io::{DiskState, Effect, NodeOptions, State};

use crate::config::{MemberId, Peer, PeerSet};
use crate::election::{
    Aggregate, ElectionMessage, Elector, LocalInput, Occasion, Progress, Rank, RoundSummary,
};
use crate::lease::{Leadership, Lease, LeaseEvent, Role};
use crate::mesh::{
    Anchor, Bridges, Denial, Link, Mesh, Origin, Peers, Position, Route, Step, fixed_peers,
};
use crate::policy::{Cause, Event, Order, Policy, PolicyState};
use crate::storage::{Durable, Revision, Writer};
use crate::types::{BootId, Invalid, MAX_COUNTER, Term, Time};
use crate::wire::{Claim, Claimant, Frame, Mark, Message, Notice, Purpose, Will};

/// No timer is this late on a machine with a processor to spare.
const LATE: Duration = Duration::from_millis(15);

/// A driver calls [`connect`](Self::connect), [`disconnect`](Self::disconnect),
/// [`receive`](Self::receive), [`written`](Self::written) or [`obey`](Self::obey) as things happen,
/// and [`tick`](Self::tick) at the [`deadline`](Self::deadline). After each call it carries out
/// every [`effect`](Self::effect). `now` never goes back.
pub struct StateMachine {
    // What the node has once, whatever it leads.
    options: NodeOptions,
    me: Claimant,
    peers: Peers,
    bridges: Bridges,
    anchor: Anchor,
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
    /// As last given in an [`Event`].
    reported_leader: Option<(MemberId, Term)>,
    reported_successor: Option<MemberId>,
}

impl StateMachine {
    pub fn new(now: Time, options: NodeOptions, boot: BootId, stored: DiskState) -> Self {
        let NodeOptions { ref members, ref mesh, ref plan, timing, rank, policy } = options;
        let me = Claimant { member: Mesh::member_at(rank.position), boot };
        let mut node = Self {
            me,
            peers: Peers::new(&fixed_peers(mesh, rank.position), timing),
            bridges: Bridges::new(now, mesh.clone(), timing, rank.position, boot),
            anchor: Anchor::new(timing.lease),
            up: PeerSet::default(),
            writer: Writer::new(timing.lease),
            effects: VecDeque::new(),
            elector: Elector::new(mesh.clone(), plan.clone(), rank),
            lease: Lease::new(now, members.clone(), timing, me, stored.hard),
            policy: Policy::new(
                now,
                me,
                members.clone(),
                timing,
                policy,
                stored.policy,
                stored.hard.remembers,
            ),
            policy_state: Durable::new(stored.policy),
            reported_leader: None,
            reported_successor: None,
            options,
        };
        node.settle(now);
        node
    }

    /// Whether [`Self::connect`] would accept this life of the member.
    pub fn admits(&self, now: Time, from: Claimant, origin: Origin) -> Result<(), Denial> {
        self.peers.admits(now, from.member, from.boot)?;
        self.bridges.admits(from.member, origin, now, &self.peers)
    }

    /// An authenticated connection to another member, which replaces any older one.
    pub fn connect(&mut self, now: Time, from: Claimant, origin: Origin) -> Result<(), Denial> {
        self.admits(now, from, origin)?;
        // What was sent on the old connection may be lost.
        self.disconnect(now, from.member);
        self.peers.connect(now, from.member, from.boot);
        self.bridges.connected(from.member, origin);
        self.settle(now);
        Ok(())
    }

    /// Another member has knocked. `Ok(true)` asks the driver to call it back.
    pub fn knocked(&self, now: Time, from: Claimant) -> Result<bool, Denial> {
        self.peers.admits(now, from.member, from.boot)?;
        self.bridges.knocked(from.member, &self.peers)
    }

    /// The answer to an [`Effect::Knock`]. A member that cannot be reached counts as unwilling.
    pub fn knock_answered(&mut self, now: Time, member: MemberId, answer: Result<(), Denial>) {
        self.bridges.answered(now, member, answer, &self.peers);
        self.settle(now);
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
            Message::Beat | Message::Summon(_) => {}
            Message::Election(message) => self.elector.validate(message)?,
            Message::Lease(message) | Message::Poll(message) => {
                message.validate(&self.options.members)?
            }
        }
        let Some(peer) = self.peers.connected(from) else { return Ok(()) };
        let link = self.peers.link(peer);
        let is_election = matches!(frame.message, Message::Election(_));
        Invalid::unless(link.is_some() || !is_election, "an election's message over a bridge")?;
        self.peers.received(now, peer, frame.hears_you);
        self.pass_on_anchor(now, peer, frame.anchor);
        if frame.round > self.elector.round() {
            self.elector.adopt(frame.round);
            self.policy.heard_of_round(now);
        }
        self.pass_on_links(now);
        match frame.message {
            Message::Beat => {}
            Message::Lease(message) => self.lease.receive(now, peer, message),
            Message::Poll(message) => self.policy.receive_poll(now, peer, message),
            Message::Election(_) | Message::Summon(_) if frame.round < self.elector.round() => {
                self.send(now, peer, Message::Beat);
            }
            Message::Election(message) => {
                self.take_part(now, link.expect("it was checked"), message)
            }
            Message::Summon(occasion) => self.obey_summons(now, peer, occasion),
        }
        self.settle(now);
        Ok(())
    }

    /// A notice whose seal has been checked.
    pub fn receive_notice(&mut self, now: Time, notice: Notice) -> Result<(), Invalid> {
        notice.validate(&self.options.members)?;
        self.settle(now);
        self.policy.receive_notice(now, notice, &mut self.lease);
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

    /// The driver has woken. It says so before any other call, with the deadline that it had.
    ///
    /// If it is late, the peers that seem silent may be waiting for the same processors. Knocks and
    /// elections would keep them waiting longer, and so bring about more of both.
    pub fn woken(&mut self, now: Time, deadline: Time) {
        let (late, timing) = (now - deadline, self.options.timing);
        if late > timing.tally_wait.min(LATE) {
            let until = now + (late * 8).min(timing.lease);
            self.peers.excuse(now, late);
            self.bridges.pause(until);
            self.policy.put_off_election(until);
        }
    }

    /// Whether a silent link is to be dialled afresh, which may save a lease. If not, its old
    /// connection has until it is hung up.
    pub fn hurries(&self, now: Time) -> bool {
        self.leader(now).is_some() && !self.bridges.is_paused(now)
    }

    /// Other members are still being started, so for a while it neither elects nor builds bridges.
    pub fn hold_back(&mut self, now: Time) {
        self.bridges.pause(now + self.options.timing.lease);
        self.policy.put_off_election(now + self.options.timing.listen);
    }

    /// Silence is judged only here. A driver that was held up should first deliver what has
    /// arrived, so that its own delay is not taken for a peer's.
    pub fn tick(&mut self, now: Time) {
        self.peers.expire(now).iter().for_each(|peer| self.hang_up(peer));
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
        let shared = self.peers.deadline().min(self.bridges.deadline()).min(self.writer.deadline());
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

    pub fn successor(&self, now: Time) -> Option<MemberId> {
        self.policy.successor(now, &self.lease)
    }

    /// See [`Lease::will`].
    pub fn will(&self) -> Option<Will> {
        self.lease.will()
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
        loop {
            self.pass_on_links(now);
            self.start_wanted_round(now);
            self.lease.advance(now);
            let eventful = self.pass_on_lease(now);
            self.write_if_due(now);
            let changed = self.policy.review(now, self.writer.fault(), &mut self.lease);
            let stands = self.policy.stand_if_due(now, &mut self.lease);
            let polls = self.policy.take_polls().into_iter();
            polls.for_each(|(peer, message)| self.send(now, peer, Message::Poll(message)));
            let busy = changed || eventful || stands || self.pass_on_bridges(now);
            if !(busy || self.policy.claim_if_due(now, &mut self.lease)) {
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
        let successor = self.successor(now);
        if std::mem::replace(&mut self.reported_successor, successor) != successor {
            self.policy.events.push(Event::Successor(successor));
        }
        self.effects.extend(self.policy.events.drain(..).map(Effect::Report));
    }

    fn pass_on_links(&mut self, now: Time) {
        let up = self.peers.up();
        let before = std::mem::replace(&mut self.up, up);
        self.lease.set_peers(up);
        self.policy.set_peers(up);
        for peer in up.union(before).difference(up.intersection(before)).iter() {
            let (member, route, up) =
                (self.peers.member(peer), self.peers.route(peer), up.contains(peer));
            let link = self.peers.link(peer);
            self.policy.events.push(match link {
                Some(_) => Event::Link { peer: member, up },
                None => Event::Bridge { peer: member, up },
            });
            if route != Route::Bridge {
                self.bridges.fixed_peer_changed(now, up, &self.peers);
            }
            if up {
                self.policy.peer_up(now);
            } else if route == Route::Bridge {
                self.bridges.lost(now, member, self.anchor.fresh(now).is_some());
                self.policy.bridge_down(now, member);
            } else {
                let used = link.is_some_and(|link| self.elector.has_used(link));
                let avoids = link.is_some_and(|link| self.elector.avoids(link));
                self.policy.link_down(now, member, used, avoids, self.leadership(now).is_some());
            }
            self.start_wanted_round(now);
        }
    }

    fn pass_on_anchor(&mut self, now: Time, from: Peer, theirs: Option<Mark>) {
        if self.peers.route(from) == Route::Bridge {
            let both = theirs.is_some() && self.anchor.fresh(now).is_some();
            self.bridges.heard(now, self.peers.member(from), both);
        } else if theirs.is_some_and(|mark| self.anchor.raise(now, mark)) {
            // If the wave itself came first by a bridge, its mark needs frames of its own.
            self.peers.owe_beats(now, from);
        }
    }

    /// Carries out what the bridges want, and says whether there was anything.
    fn pass_on_bridges(&mut self, now: Time) -> bool {
        self.bridges.advance(now, &self.peers);
        let steps = std::mem::take(&mut self.bridges.steps);
        for &step in &steps {
            match step {
                Step::Knock(member) => self.effects.push_back(Effect::Knock(member)),
                Step::Close(member) => {
                    self.peers.connected(member).into_iter().for_each(|it| self.hang_up(it))
                }
            }
        }
        !steps.is_empty()
    }

    fn hang_up(&mut self, peer: Peer) {
        self.peers.disconnect(peer);
        self.effects.push_back(Effect::Hangup(self.peers.member(peer)));
    }

    /// Sends what the lease has to send, gives policy its events, and says whether there were any.
    fn pass_on_lease(&mut self, now: Time) -> bool {
        let sends = self.lease.take_sends();
        let rank = self.options.rank;
        let compare = |claim: &Claim| {
            let position = Mesh::position_of(claim.wave.claimant.member);
            Rank { id: claim.priority, position }.cmp(&rank)
        };
        let mut eventful = false;
        while let Some(event) = self.lease.next_event() {
            match event {
                LeaseEvent::Claim(Claim { wave, purpose, .. })
                    if purpose.is_renewal() && wave.claimant == self.me =>
                {
                    self.anchor.raise(now, Mark { term: wave.term, seq: wave.seq });
                }
                LeaseEvent::Claim(claim) => self.bridges.heard_wave(now, claim.purpose),
                LeaseEvent::HandedOver(will) => self.effects.push_back(Effect::Execute(will)),
                LeaseEvent::Elected(..) | LeaseEvent::Renewed(_) => {
                    self.bridges.heard_wave(now, Purpose::Renew)
                }
                _ => {}
            }
            self.policy.observe(now, event, compare, &mut self.lease);
            eventful = true;
        }
        sends.into_iter().for_each(|(peer, message)| self.send(now, peer, Message::Lease(message)));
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
        let occasion = match cause {
            Cause::Preemption => Occasion::Challenge,
            Cause::Succession => Occasion::Succession,
            _ => Occasion::Vacancy,
        };
        self.policy.round_began(now, occasion);
        self.policy.events.push(Event::Detected { round, attempt: self.policy.attempts(), cause });
        // A leader that is wrongly left out leads on all the same. A nominee would not.
        let failed = self.policy.last_leader().filter(|&leader| cause == Cause::Lost(leader));
        let failed = failed.map(Mesh::position_of);
        self.detect(now, failed, occasion, None);
    }

    /// A round has crossed a bridge. If it is new here, this node starts it in its own piece.
    fn obey_summons(&mut self, now: Time, from: Peer, occasion: Occasion) {
        if !self.elector.is_underway() {
            self.lease.advance(now);
            self.policy.round_began(now, occasion);
            self.detect(now, None, occasion, Some(from));
        }
    }

    fn detect(
        &mut self,
        now: Time,
        failed: Option<Position>,
        occasion: Occasion,
        from: Option<Peer>,
    ) {
        self.summon(now, occasion, from);
        let progress = self.elector.detect(now, self.local_input(now), failed, occasion);
        self.pass_on_election(now, progress);
    }

    fn summon(&mut self, now: Time, occasion: Occasion, except: Option<Peer>) {
        let bridges: PeerSet = self.peers.bridges().filter(|&peer| Some(peer) != except).collect();
        bridges.iter().for_each(|peer| self.send(now, peer, Message::Summon(occasion)));
    }

    fn take_part(&mut self, now: Time, link: Link, message: ElectionMessage) {
        // The lease may have expired since the last call, and then this node is free to stand again.
        self.lease.advance(now);
        if !self.elector.is_underway() {
            self.policy.round_began(now, message.occasion());
            self.summon(now, message.occasion(), None);
        }
        let progress = self.elector.receive(now, self.local_input(now), link, message);
        self.pass_on_election(now, progress);
    }

    fn local_input(&self, now: Time) -> LocalInput {
        let bid = self.policy.bid(now, &self.lease);
        let leads_elsewhere = |peer| Some(self.peers.member(peer)) != self.policy.last_leader();
        let own = Aggregate {
            best: bid.stands.then_some(self.options.rank),
            voters: bid.counts.into(),
            empty: (bid.counts && !self.lease.state().value().remembers).into(),
            bridged: self.peers.bridges().any(leads_elsewhere),
            ahead: false,
        };
        let leads = self.leadership(now).is_some();
        LocalInput { up: self.peers.links_up(), own, may_challenge: bid.challenges, leads }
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
            match aggregate.voters as usize >= self.options.members.count() {
                true => self.bridges.mesh_is_whole(),
                false => self.bridges.mesh_is_damaged(now, aggregate.voters as usize),
            }
            let best = aggregate.best.map(|rank| Mesh::member_at(rank.position));
            self.policy.round_ended(now, best, aggregate, &mut self.lease);
        }
    }

    fn send(&mut self, now: Time, peer: Peer, message: Message) {
        if let Some(hears_you) = self.peers.sending(now, peer) {
            let (round, anchor) = (self.elector.round(), self.anchor.fresh(now));
            let frame = Frame { round, hears_you, anchor, message };
            self.effects.push_back(Effect::Send(self.peers.member(peer), frame));
        }
    }
}
