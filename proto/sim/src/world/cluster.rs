//! The event loop of a simulated cluster: it drives every node, and checks every step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt::Arguments;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hm_proto::catch_up::{self, CatchUp, Outcome, Step};
use hm_proto::config::{MemberId, Stamp};
use hm_proto::history::Cause;
use hm_proto::mesh::{Denial, FixedPeer, Origin, Route};
use hm_proto::node::{DiskState, Effect, StateMachine};
use hm_proto::policy::{Event, Motive, Order};
use hm_proto::random::Random;
use hm_proto::timing::Timing;
use hm_proto::topology::{Configuration, Roster};
use hm_proto::types::{Term, Time};
use hm_proto::wire::{Claimant, LeaseMessage, Message, Notice, PreparedHandover, Release};

use super::machine::{Disk, Machine};
use super::network::{Network, Segment};
use super::post::{Letter, Post};
use super::promises::Promises;
use super::setup::Setup;
use crate::clock::Clock;
use crate::invariants::{InvariantChecker, ObservedTerm, Violation};

/// With `HM_TRACE` set, a script that fails shows all that has happened in it.
static PRINTS_TRACE: LazyLock<bool> =
    LazyLock::new(|| cfg!(test) && std::env::var_os("HM_TRACE").is_some());

/// Each checks that it is still due, so a stale or repeated one does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// Something may have come from this machine.
    Arrival(u32),
    Dial(u32),
    /// The handshake with this machine is over: of a dial, a knock, a greeting or a call back.
    Greeted(u32),
    Knock(u32),
    Hello(u32),
    CallBack(u32),
    /// A daemon whose file is newer than its configuration asks some member of that.
    Consult,
    Synced,
    /// Something is due at the watchdog, or at the duty machine.
    Duties,
    Letter,
    Timer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub messages: u64,
    /// Of links, and knocks.
    pub dials: u64,
    pub writes: u64,
    pub events: u64,
    /// Starts of the job, or of its scheduled runs.
    pub jobs: u64,
    pub handovers: u64,
    /// Entries of the history that a node has sent to its peers.
    pub gossip: u64,
    /// Of configurations, by a leader.
    pub steps: u64,
    /// Dials by a second copy that were refused.
    pub copies_refused: u64,
}

/// Machine `i` runs node `i`. One more machine can run a second copy of any node.
pub struct Cluster {
    pub(super) setup: Setup,
    /// The newest configuration that any node has had, and the longest lease of any.
    pub(super) newest: (Stamp, Arc<Configuration>),
    pub(super) longest_lease: Duration,
    /// Those that have been the newest, each with the time at which another followed.
    replaced: Vec<(Time, Arc<Configuration>)>,
    /// By the first one.
    pub(super) timing: Timing,
    pub(super) random: Random,
    pub(super) now: Time,
    indices: BTreeMap<MemberId, usize>,
    agenda: BinaryHeap<Reverse<(Time, u32, Alarm)>>,
    pub(super) machines: Vec<Machine>,
    pub(super) network: Network,
    pub(super) post: Post,
    pub(super) checker: InvariantChecker,
    /// What the nodes' histories are checked against: who has led, and why each said that it stopped.
    pub(super) elected: BTreeSet<(MemberId, Term)>,
    pub(super) causes_given: BTreeSet<(Term, Cause)>,
    /// The first broken promise. It stops the run.
    violation: Option<Violation>,
    last_upheaval: Time,
    /// The releases that have been sent since the last notice was delivered.
    released: Vec<Release>,
    pub counts: Counts,
    pub trace: Vec<String>,
}

impl Cluster {
    /// A cluster with empty disks and no process running.
    pub(super) fn new(setup: Setup) -> Self {
        let (mut random, count) = (Random::new(setup.seed), setup.ranks.len() + setup.spares);
        let seed = Configuration::seed(&Roster::new(&setup.topology()));
        let member = |index: usize| MemberId::named(&Setup::name(index));
        let machine = |role: usize| {
            let drift = random.pick(&[-Clock::DRIFT_LIMIT, Clock::DRIFT_LIMIT]);
            let origin = Time::default() + random.span(Duration::from_secs(3600));
            let clock = Clock::new(origin, if setup.drift { drift } else { 0 });
            let file = (role < setup.ranks.len()).then(|| seed.clone());
            Machine { file, ..Machine::new(role, member(role), clock) }
        };
        let mut world = Self {
            machines: (0..count).chain([0]).map(machine).collect(),
            network: Network::new(count + 1),
            timing: seed.timing,
            longest_lease: seed.timing.lease,
            newest: (Stamp::default(), seed),
            checker: InvariantChecker::new(setup.ranks.len()),
            indices: (0..count).map(|index| (member(index), index)).collect(),
            setup,
            random,
            now: Time::default(),
            agenda: BinaryHeap::new(),
            post: Post::default(),
            elected: BTreeSet::new(),
            causes_given: BTreeSet::new(),
            violation: None,
            released: Vec::new(),
            replaced: Vec::new(),
            last_upheaval: Time::default(),
            counts: Counts::default(),
            trace: Vec::new(),
        };
        for (one, other) in world.links() {
            let latency =
                world.random.span(world.setup.slow_links) * world.random.chance(33).into();
            world.network.path_mut(one, other).latency = latency;
            world.network.path_mut(other, one).latency = latency;
        }
        world
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn count(&self) -> usize {
        self.indices.len()
    }

    pub fn configuration(&self) -> &Arc<Configuration> {
        &self.newest.1
    }

    pub fn longest_lease(&self) -> Duration {
        self.longest_lease
    }

    pub fn node(&self, index: usize) -> Option<&StateMachine> {
        self.machines[index].node.as_ref()
    }

    /// The node's fixed peers, by the newest configuration.
    pub fn neighbours(&self, index: usize) -> Vec<usize> {
        let peers = self.configuration().fixed_peers(self.machines[index].member);
        peers.iter().map(|peer| self.index_of(peer.member)).collect()
    }

    /// Every link and standing bridge once, with the end that dials first.
    pub fn links(&self) -> Vec<(usize, usize)> {
        let from = |one: usize| {
            let peers = self.configuration().fixed_peers(self.machines[one].member).into_iter();
            peers.filter(|peer| peer.dials).map(move |peer| (one, self.index_of(peer.member)))
        };
        (0..self.count()).flat_map(from).collect()
    }

    /// The node has started, or has a new configuration.
    pub(super) fn dial_fixed_peers(&mut self, index: usize) {
        let Some(node) = self.node(index) else { return };
        self.machines[index].fixed = node.configuration().fixed_peers(node.me().member);
        for peer in self.machines[index].fixed.clone().iter().filter(|peer| peer.dials) {
            let at = self.now + self.random.span(self.setup.hop);
            self.schedule(at, index, Alarm::Dial(self.index_of(peer.member) as u32));
        }
    }

    /// The nodes that this one has a connection to.
    pub fn connected_to(&self, index: usize) -> Vec<usize> {
        self.network.remotes(index)
    }

    /// How many ends of built bridges the members have.
    pub fn bridge_ends(&self) -> usize {
        let members = self.machines.iter().filter(|it| self.configuration().lists(it.member));
        let peers = members.filter_map(|it| it.node.as_ref()).map(StateMachine::peers);
        peers
            .map(|peers| peers.bridges().filter(|&it| peers.route(it) == Route::Bridge).count())
            .sum()
    }

    pub fn index_of(&self, member: MemberId) -> usize {
        self.indices[&member]
    }

    /// Every leadership so far.
    pub fn terms(&self) -> &[ObservedTerm] {
        &self.checker.terms
    }

    pub fn leader(&self) -> Option<ObservedTerm> {
        self.checker.leader(self.now)
    }

    /// The node whose job is running.
    pub fn worker(&self) -> Option<usize> {
        self.machines.iter().position(|machine| self.now < machine.host.job_until)
    }

    pub fn promises(&self) -> Promises<'_> {
        let Self { now, ref setup, ref machines, ref network, ref checker, .. } = *self;
        let running = machines[..self.count()].iter().filter(|it| it.is_running());
        let newest = running.filter_map(|it| it.node.as_ref()).max_by_key(|node| node.stamp());
        let configuration = newest.map_or(self.configuration(), StateMachine::configuration);
        let (indices, lease) = (&self.indices, self.longest_lease + setup.stop_time);
        let replaced = &self.replaced;
        Promises { now, setup, machines, network, checker, configuration, replaced, indices, lease }
    }

    /// Runs for `span` of simulated time, or until a promise is broken.
    pub fn run(&mut self, span: Duration) -> Result<(), Violation> {
        self.run_to(self.now + span)
    }

    pub fn run_to(&mut self, end: Time) -> Result<(), Violation> {
        let (end, mut at_this_instant) = (end.max(self.now), 0);
        while let Some(&Reverse((at, index, alarm))) = self.agenda.peek()
            && at <= end
            && self.violation.is_none()
        {
            self.agenda.pop();
            at_this_instant = if at == self.now { at_this_instant + 1 } else { 0 };
            if at_this_instant > 1000 + 100 * self.count() {
                self.violate(Violation::Misbehaved(index as usize, "is in a busy loop"));
            }
            self.now = at;
            self.ring(index as usize, alarm);
        }
        self.now = end;
        self.violation.clone().map_or(Ok(()), Err)
    }

    /// Runs until `reached` holds, looking twenty times a lease. Failing to within `limit` is a
    /// violation too, described by `goal`.
    pub fn run_until(
        &mut self,
        limit: Duration,
        goal: &str,
        reached: impl Fn(&Self) -> bool,
    ) -> Result<(), Violation> {
        let end = self.now + limit;
        while !reached(self) {
            if self.now >= end {
                return Err(Violation::NoProgress(format!("waited {limit:?} for {goal}")));
            }
            self.run(self.timing.lease / 20)?;
        }
        self.run(Duration::ZERO)
    }

    /// Gives an order to a node that is running.
    pub fn order(&mut self, index: usize, order: Order) {
        if self.machines[index].is_running() {
            self.call(index, |node, now| node.handle_order(now, order));
        }
    }

    /// Calls a node, carries out its effects, and judges where that leaves it.
    pub(crate) fn call<T>(
        &mut self,
        index: usize,
        call: impl FnOnce(&mut StateMachine, Time) -> T,
    ) -> Option<T> {
        let clock = self.machines[index].clock;
        let shown = clock.read(self.now);
        let result = call(self.machines[index].node.as_mut()?, shown);
        self.drive_recorder(index);
        while let Some(effect) = self.machines[index].node.as_mut()?.poll_effect() {
            self.carry_out(index, effect);
        }
        let node = self.node(index)?;
        let (leadership, me, configuration) =
            (node.leadership(shown), node.me(), node.configuration());
        let is_removed =
            catch_up::removal(me.member, configuration, self.machines[index].filed()).is_some();
        let may_exit = node.may_exit(shown) || (is_removed && leadership.is_none());
        let lease = self.longest_lease.max(configuration.timing.lease);
        let newer = (node.stamp() > self.newest.0).then(|| (node.stamp(), configuration.clone()));
        let (deadline, is_crowded) = (
            clock.when(node.poll_timeout().min(self.machines[index].recorder.poll_timeout())),
            node.peers().bridges().count() > 2,
        );
        if let Some(newer) = newer.filter(|(stamp, _)| !stamp.is_seed()) {
            self.counts.steps += u64::from(newer.0.step > 1);
            self.longest_lease = self.longest_lease.max(newer.1.timing.longest_lease);
            let (_, old) = std::mem::replace(&mut self.newest, newer);
            if old.edition != self.configuration().edition {
                self.replaced.push((self.now, old));
            }
        }
        if deadline < self.machines[index].timer {
            self.machines[index].timer = deadline;
            self.schedule(deadline, index, Alarm::Timer);
        }
        let leads = leadership.map(|it| (me, it.term, clock.when(it.until)));
        if let Err(violation) = self.checker.observe(self.now, index, leads) {
            self.violate(violation);
        }
        let since = &mut self.machines[index].crowded_since;
        *since = is_crowded.then(|| since.unwrap_or(self.now));
        if since.is_some_and(|since| self.now > since + lease) {
            self.violate(Violation::Misbehaved(index, "has held over two bridges for a lease"));
        }
        self.drive_duties(index);
        if may_exit {
            self.flush_recorder(index);
            self.exit(index);
        }
        Some(result)
    }

    pub(super) fn schedule(&mut self, at: Time, index: usize, alarm: Alarm) {
        self.agenda.push(Reverse((at.max(self.now), index as u32, alarm)));
    }

    fn ring(&mut self, index: usize, alarm: Alarm) {
        let (now, machine) = (self.now, &mut self.machines[index]);
        if !machine.is_running() && !matches!(alarm, Alarm::Letter | Alarm::Duties) {
            return;
        }
        match alarm {
            Alarm::Letter => {
                while let Some(letter) =
                    self.post.take(index, now, self.machines[index].is_running())
                {
                    self.open(index, letter);
                }
            }
            Alarm::Arrival(from) => self.deliver(from as usize, index),
            Alarm::Dial(to) => self.dial(index, to as usize),
            Alarm::Greeted(to) => {
                if self.should_dial(index, to as usize) {
                    self.join([(index, Origin::Fixed), (to as usize, Origin::Fixed)]);
                }
            }
            Alarm::Knock(to) => self.knock(index, to as usize),
            Alarm::Hello(to) => {
                if self.reaches(index, to as usize) && self.machines[to as usize].is_running() {
                    self.introduce(index, to as usize);
                }
            }
            Alarm::Consult => self.consult(index),
            Alarm::CallBack(to) => {
                self.join([(index, Origin::TheirKnock), (to as usize, Origin::OwnKnock)]);
            }
            Alarm::Synced => {
                if let Some((_, stored)) = machine.writing.take_if(|(at, _)| *at <= now) {
                    let succeeded = machine.disk != Disk::Failing;
                    self.land(index, stored, succeeded);
                    self.call(index, |node, now| node.handle_write(now, succeeded));
                }
            }
            Alarm::Duties if machine.duty_timer <= now => self.wake_duties(index),
            Alarm::Duties => {}
            Alarm::Timer if machine.timer <= now => {
                machine.timer = Time::NEVER;
                self.call(index, |node, now| {
                    (node.poll_timeout() <= now).then(|| node.handle_timeout(now))
                });
            }
            Alarm::Timer => {}
        }
    }

    fn post(&mut self, machine: usize, due: Time, letter: Letter) {
        self.post.add(machine, due, letter);
        self.schedule(due, machine, Alarm::Letter);
    }

    /// `peers` are those that the node had when it last wrote the prepared handover.
    pub(super) fn post_will(
        &mut self,
        index: usize,
        prepared: PreparedHandover,
        peers: Vec<usize>,
    ) {
        self.post(index, self.now, Letter::Unsent { prepared, peers });
    }

    fn open(&mut self, index: usize, letter: Letter) {
        match letter {
            Letter::Sent { notice, to } if self.node(index).map(StateMachine::me) == Some(to) => {
                self.released.clear();
                let handovers = self.counts.handovers;
                if let Some(Err(_)) = self.call(index, |node, now| node.handle_notice(now, notice))
                {
                    self.violate(Violation::Misbehaved(index, "was sent an invalid notice"));
                }
                if let Notice::Handover(handover) = notice
                    && self.counts.handovers > handovers
                    && self.released.contains(&handover.ended)
                {
                    self.violate(Violation::Misbehaved(
                        index,
                        "freed the promises that it leads on",
                    ));
                }
            }
            Letter::Sent { .. } => {}
            Letter::Unsent { prepared: PreparedHandover { handover: None, release }, peers } => {
                peers
                    .into_iter()
                    .for_each(|to| _ = self.notify(index, to, Notice::Release(release)));
            }
            Letter::Unsent {
                prepared: PreparedHandover { handover: Some(handover), release },
                peers,
            } => {
                let to = self.index_of(handover.offer.claimant.member);
                let round_trip = (self.handshake_end(index, to) - self.now) / 3;
                let is_answered = self.network.path(index, to).rejects
                    || (self.reaches(index, to) && self.machines[to].powered);
                let is_sent = self.notify(index, to, Notice::Handover(handover));
                if !is_answered || round_trip > self.timing.tally_wait {
                    let letter = Letter::Relayed { handover, peers };
                    self.post(index, self.now + self.timing.tally_wait, letter);
                } else if !is_sent {
                    let prepared = PreparedHandover { handover: None, release };
                    self.post(index, self.now + round_trip, Letter::Unsent { prepared, peers });
                }
            }
            Letter::Relayed { handover, peers } => {
                for to in peers.into_iter().chain([index]) {
                    self.notify(index, to, Notice::Handover(handover));
                }
            }
        }
    }

    /// Connects and writes, if it can. The kernel accepts for a daemon that is frozen.
    fn notify(&mut self, from: usize, to: usize, notice: Notice) -> bool {
        let life = self.node(to).map(StateMachine::me).filter(|_| self.reaches(from, to));
        if let Some(life) = life {
            let arrives = self.now + (self.handshake_end(from, to) - self.now) / 2;
            self.post(to, arrives, Letter::Sent { notice, to: life });
        }
        life.is_some()
    }

    /// A write that has not been synced may have reached the disk all the same.
    fn land(&mut self, index: usize, stored: DiskState, synced: bool) {
        if synced || self.random.chance(50) {
            self.checker.note_write(index, stored.hard);
            self.machines[index].stored = Some(stored);
        }
    }

    fn deliver(&mut self, from: usize, to: usize) {
        let member = self.machines[from].member;
        while self.machines[to].is_running()
            && let Some(segment) = self.network.receive(self.now, from, to)
        {
            let Some(frame) = segment else {
                self.close(to, from);
                self.tell_recorder(to, |recorder, now, it| recorder.handle_close(now, member, it));
                self.call(to, |node, now| {
                    node.handle_remote_close(now, member);
                    node.handle_disconnect(now, member);
                });
                self.schedule(self.now + self.setup.hop, to, Alarm::Dial(from as u32));
                return;
            };
            self.tell_recorder(to, |recorder, now, it| {
                recorder.handle_message(now, &frame.message, it)
            });
            if let Some(Err(_)) = self.call(to, |node, now| node.handle_frame(now, member, frame)) {
                self.violate(Violation::Misbehaved(to, "was sent an invalid frame"));
            }
        }
    }

    fn reaches(&self, one: usize, other: usize) -> bool {
        !self.network.path(one, other).blocked && !self.network.path(other, one).blocked
    }

    /// Three round trips: TCP's handshake, Noise's, and the hellos.
    fn handshake_end(&mut self, one: usize, other: usize) -> Time {
        let (there, back) = (self.network.path(one, other), self.network.path(other, one));
        let slow = there.delay + there.latency + back.delay + back.latency;
        self.now + (slow + self.setup.hop * 2 + self.random.span(self.setup.jitter * 2)) * 3
    }

    fn should_dial(&self, from: usize, to: usize) -> bool {
        let is_up =
            self.node(from).is_some_and(|node| node.peers().is_up(self.machines[to].member));
        let dials = |peer: &FixedPeer| peer.dials && peer.member == self.machines[to].member;
        !is_up && self.machines[from].fixed.iter().any(dials)
    }

    /// One end of a link dials until the link is up, with its attempts side by side.
    fn dial(&mut self, from: usize, to: usize) {
        if !self.should_dial(from, to) {
            return;
        }
        self.counts.dials += 1;
        if self.reaches(from, to) && self.machines[to].is_running() {
            let at = self.handshake_end(from, to);
            self.schedule(at, from, Alarm::Greeted(to as u32));
        }
        let hurries = self.now < self.machines[from].hurries_until;
        let pause =
            if hurries { self.timing.redial } else { self.random.span(self.timing.lease / 4) };
        self.schedule(self.now + pause, from, Alarm::Dial(to as u32));
    }

    fn consult(&mut self, index: usize) {
        let (Some(node), Some(file)) = (self.node(index), self.machines[index].file.clone()) else {
            return;
        };
        let held = if node.stamp().is_seed() { 1 } else { node.configuration().version() };
        if file.version() > held {
            let member = self.random.pick(file.new.members());
            self.carry_out(index, Effect::Greet(member));
            self.schedule(self.now + self.timing.lease, index, Alarm::Consult);
        }
    }

    /// Two running nodes say hello, and the one that is behind catches up. False if they cannot go on.
    fn introduce(&mut self, one: usize, other: usize) -> bool {
        let (Some(first), Some(second)) = (self.node(one), self.node(other)) else { return false };
        if first.stamp().edition == second.stamp().edition {
            return true;
        }
        let mut ends = [(one, first, first.greeting()), (other, second, second.greeting())];
        ends.sort_by_key(|(_, node, _)| node.stamp());
        let index = ends[0].0;
        let [behind, ahead] = ends.each_ref().map(|(index, node, greeting)| CatchUp {
            greeting,
            configuration: node.configuration(),
            filed: self.machines[*index].filed(),
        });
        let outcome = match (ahead.begin(behind.greeting), behind.begin(ahead.greeting)) {
            (Err(_), Err(_)) => return false,
            (Ok(Step::Send(packed)), Ok(Step::Receive)) => {
                if self.network.path(one, other).loses(|| packed.as_ref().map_or(0, Vec::len)) {
                    return false;
                }
                behind.finish(ahead.greeting, packed).expect("it was packed just now")
            }
            (Ok(Step::Done(Outcome::UpToDate)), Ok(Step::Done(outcome))) => outcome,
            _ => {
                self.violate(Violation::Misbehaved(
                    index,
                    "is out of step with the end that it greets",
                ));
                return false;
            }
        };
        match outcome {
            Outcome::UpToDate => {}
            Outcome::Newer(stamp, sent) => {
                _ = self.call(index, |node, now| node.handle_stamp(now, stamp, sent))
            }
            Outcome::NotYetListed => return false,
            Outcome::Removed(_) => {
                self.log(index, format_args!("has been removed"));
                self.order(index, Order::Stop);
                return false;
            }
        }
        [one, other].iter().all(|&it| self.node(it).is_some())
    }

    /// A knock at a machine that is frozen, cut off or without power gets no answer.
    fn knock(&mut self, from: usize, to: usize) {
        let (Some(knocker), machine) = (self.node(from).map(StateMachine::me), &self.machines[to])
        else {
            return;
        };
        if !self.reaches(from, to) || machine.frozen || !machine.powered {
            return;
        }
        let (member, now) = (machine.member, machine.clock.read(self.now));
        let node = self.introduce(from, to).then(|| self.node(to)).flatten();
        let answer = node.map_or(Err(Denial::Unwanted), |it| it.admits_knock(now, knocker));
        self.counts.copies_refused += u64::from(answer == Err(Denial::SecondCopy));
        if answer == Ok(true) {
            // It is the member's own machine that is called, whichever has knocked.
            let home = self.machines[from].role;
            let at = self.handshake_end(to, home);
            self.schedule(at, to, Alarm::CallBack(home as u32));
        }
        self.call(from, |node, now| node.handle_knock_answer(now, member, answer.map(drop)));
    }

    /// Connects two machines if both are willing.
    fn join(&mut self, ends: [(usize, Origin); 2]) {
        let [(from, _), (to, _)] = ends;
        let lives = [to, from].map(|it| self.node(it).map(StateMachine::me));
        let ([Some(theirs), Some(ours)], true) =
            (lives, self.reaches(from, to) && !self.machines[to].frozen)
        else {
            return;
        };
        if !self.introduce(from, to) {
            return;
        }
        let sides = [(ends[0], theirs, to), (ends[1], ours, from)];
        let admits = |&((end, origin), other, _): &((usize, Origin), Claimant, usize)| {
            let now = self.machines[end].clock.read(self.now);
            self.node(end).is_some_and(|node| node.admits(now, other, origin).is_ok())
        };
        let (admitted, is_copy) = (sides.iter().all(admits), from == self.count());
        if is_copy && admitted {
            self.admit_copy(to);
        }
        self.counts.copies_refused += u64::from(is_copy && !admitted);
        if is_copy || !admitted {
            return;
        }
        sides.iter().for_each(|&((end, _), _, other)| self.network.drop_socket(end, other));
        self.network.connect(self.now, (from, ours.member), (to, theirs.member));
        for ((end, origin), other, remote) in sides {
            if self.call(end, |node, now| node.handle_connect(now, other, origin)) != Some(Ok(())) {
                self.close(end, remote);
            }
        }
    }

    /// A copy gets in where the node itself has fallen silent, and safety then assumes that the
    /// two are not both linked. So the run goes on without it.
    fn admit_copy(&mut self, neighbour: usize) {
        let Machine { role, member, .. } = self.machines[self.count()];
        let calm = |disturbed: Option<Time>| {
            disturbed.is_none_or(|at| at + self.timing.lease * 4 <= self.now)
        };
        let (path, machines) = (self.network.path(role, neighbour), [role, neighbour]);
        let speaks = machines
            .iter()
            .all(|&it| self.machines[it].is_running() && calm(self.machines[it].disturbed))
            && (!path.blocked && path.delay.is_zero() && calm(path.disturbed))
            && self.network.remote(role, self.machines[neighbour].member).is_some()
            && self.network.remote(neighbour, member).is_some();
        if speaks {
            self.violate(Violation::Misbehaved(
                neighbour,
                "let in a second copy of a node that speaks",
            ));
        }
        self.exit(self.count());
    }

    /// Closes this end of a connection. The other end hears of it if the path lets it.
    fn close(&mut self, index: usize, remote: usize) {
        self.transmit(index, remote, None);
        self.network.drop_socket(index, remote);
    }

    pub(super) fn transmit(&mut self, from: usize, to: usize, segment: Segment) {
        let earliest = self.now + self.setup.hop + self.random.span(self.setup.jitter);
        if let Some(arrives) = self.network.send(from, to, earliest, segment) {
            self.schedule(arrives, to, Alarm::Arrival(from as u32));
        }
    }

    pub(super) fn exit(&mut self, index: usize) {
        if let Some((_, stored)) = self.machines[index].writing.take() {
            self.land(index, stored, false);
        }
        let prepared = self.node(index).and_then(StateMachine::prepared_handover);
        self.orphan_duties(index, prepared.map(|prepared| (prepared, self.network.remotes(index))));
        self.network.remotes(index).into_iter().for_each(|remote| self.close(index, remote));
        let machine = &mut self.machines[index];
        machine.node = None;
        machine.frozen = false;
        (machine.disturbed, machine.crowded_since) = (Some(self.now), None);
        self.checker.observe(self.now, index, None).expect("ceasing to lead breaks no promise");
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Send(member, frame) => {
                self.check_grant_is_stored(index, &frame.message);
                if let Message::Lease(LeaseMessage::Release(release)) = frame.message {
                    self.released.push(release);
                }
                self.counts.messages += 1;
                if let Some(to) = self.network.remote(index, member) {
                    self.note_delayed_grants(index, to, &frame.message);
                    self.transmit(index, to, Some(frame));
                }
            }
            Effect::Hangup(member) => {
                self.network.remote(index, member).into_iter().for_each(|it| self.close(index, it));
            }
            Effect::Knock(member) | Effect::Greet(member) => {
                self.counts.dials += 1;
                let to = self.index_of(member);
                let at = self.handshake_end(index, to);
                let alarm =
                    if matches!(effect, Effect::Knock(_)) { Alarm::Knock } else { Alarm::Hello };
                self.schedule(at, index, alarm(to as u32));
            }
            Effect::SendHandover(prepared) => {
                self.post_will(index, prepared, self.network.remotes(index))
            }
            Effect::Write(stored) => {
                self.counts.writes += 1;
                let ends = match self.machines[index].disk {
                    Disk::Slow(span) => self.now + span,
                    Disk::Sound | Disk::Failing => self.now + self.random.span(self.setup.sync),
                };
                self.machines[index].writing = Some((ends, stored));
                self.schedule(ends, index, Alarm::Synced);
            }
            Effect::Report(event) => {
                self.counts.events += 1;
                self.record_event(index, event);
                self.drive_recorder(index);
                self.counts.handovers += u64::from(matches!(event, Event::Elected(_, Some(_))));
                self.log(index, format_args!("{event:?}"));
                if let Event::Link { up: true, .. }
                | Event::Bridge { up: true, .. }
                | Event::Eligibility(_)
                | Event::Configured(_)
                | Event::Leaving(_, Motive::Preempted | Motive::Transfer(_)) = event
                {
                    self.last_upheaval = self.now;
                }
                if let Event::Configured(_) = event {
                    self.dial_fixed_peers(index);
                }
                if let Event::Link { peer, up: false } | Event::Bridge { peer, up: false } = event {
                    let machine = &mut self.machines[index];
                    let shown = machine.clock.read(self.now);
                    let hurries =
                        machine.node.as_ref().is_some_and(|it| it.should_redial_quickly(shown));
                    if hurries {
                        machine.hurries_until = self.now + self.timing.lease * 6 / 10;
                    }
                    // With no lease at stake, a silent connection has until it is hung up.
                    let is_open = self.network.remote(index, peer).is_some();
                    let waits = self.timing.hangup - self.timing.silence;
                    let pause = if is_open && !hurries { waits } else { self.setup.hop };
                    self.schedule(self.now + pause, index, Alarm::Dial(self.index_of(peer) as u32));
                }
                if let Event::SteppedDown(..) | Event::Elected(..) = event
                    && let Some(violation) = self.promises().check(index, event, self.last_upheaval)
                {
                    self.violate(violation);
                }
            }
        }
    }

    fn note_delayed_grants(&mut self, from: usize, to: usize, message: &Message) {
        let (Message::Lease(LeaseMessage::Tally(tally)), Some(node)) = (message, self.node(from))
        else {
            return;
        };
        if self.network.path(from, to).delay.is_zero() {
            return;
        }
        let members = node.configuration().members.clone();
        for (_, member) in
            members.list().iter().enumerate().filter(|&(at, _)| tally.granted.contains(at))
        {
            self.machines[self.indices[member]].grant_delayed = Some(self.now);
        }
    }

    /// A crash shows a grant that left too early only if it comes at just the wrong moment. So the
    /// rule itself is checked: the node's disk has the term of every wave that it has granted.
    fn check_grant_is_stored(&mut self, index: usize, message: &Message) {
        let Message::Lease(LeaseMessage::Tally(tally)) = message else { return };
        let machine = &self.machines[index];
        let Some(node) = &machine.node else { return };
        let own = node.configuration().members.index_of(machine.member);
        // The grant may be that of a life whose disk has been wiped, or of the node that this one copies.
        let is_own_disk = index < self.count() && !self.checker.has_lost(index);
        let stored = machine.stored.as_ref().map(|stored| stored.hard.term);
        if own.is_some_and(|own| tally.granted.contains(own))
            && is_own_disk
            && stored < Some(tally.wave.term)
        {
            self.violate(Violation::Misbehaved(index, "granted a term that is not on its disk"));
        }
    }

    pub(super) fn violate(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    pub(super) fn log(&mut self, index: usize, what: Arguments) {
        if self.setup.trace || *PRINTS_TRACE {
            let millis = self.now.0 as f64 / 1e6;
            // A member is shown by its machine's number.
            let named = self.indices.iter().fold(what.to_string(), |text, (member, index)| {
                text.replace(&format!("{member:?}"), &format!("node {}", index + 1))
            });
            let line = format!("{millis:10.3} ms  node {:<3} {named}", index + 1);
            if *PRINTS_TRACE {
                println!("{line}");
            }
            self.trace.push(line);
        }
    }
}
