//! A whole simulated cluster: what happens in it, and what can be done to it.

mod job;
mod machine;
mod network;
mod promises;
mod setup;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Arguments;
use std::time::Duration;

use hm_proto::election::Rank;
use hm_proto::lease::Leadership;
use hm_proto::mesh::Mesh;
use hm_proto::node::{DiskState, Effect, NodeOptions, StateMachine};
use hm_proto::policy::{Event, Order};
use hm_proto::random::Random;
use hm_proto::timing::Timing;
use hm_proto::types::{BootId, Time};

pub use machine::Disk;
pub use promises::Promises;
pub use setup::Setup;

use crate::clock::Clock;
use crate::invariants::{InvariantChecker, ObservedTerm, Violation};
use job::Job;
use machine::Machine;
use network::{Network, Segment};

/// Each checks that it is still due, so a stale or repeated one does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    /// Something may have come from this machine.
    Arrival(u32),
    Dial(u32),
    Synced,
    JobEnded,
    Timer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub messages: u64,
    pub writes: u64,
    pub events: u64,
    pub jobs: u64,
    /// Dials by a second copy that were refused.
    pub copies_refused: u64,
}

/// Machine `i` runs node `i`. One more machine can run a second copy of any node.
pub struct World {
    setup: Setup,
    options: Box<dyn Fn(Rank) -> NodeOptions>,
    timing: Timing,
    random: Random,
    now: Time,
    agenda: BinaryHeap<Reverse<(Time, u32, Alarm)>>,
    machines: Vec<Machine>,
    network: Network,
    jobs: Vec<Job>,
    checker: InvariantChecker,
    /// The first broken promise. It stops the run.
    violation: Option<Violation>,
    last_upheaval: Time,
    pub counts: Counts,
    pub trace: Vec<String>,
}

impl World {
    /// A cluster with empty disks and no process running.
    pub fn new(setup: Setup) -> Self {
        let (mut random, mesh) = (Random::new(setup.seed), setup.settings.mesh.clone());
        let machine = |role: usize| {
            let drift = random.pick(&[-Clock::DRIFT_LIMIT, Clock::DRIFT_LIMIT]);
            let origin = Time::default() + random.span(Duration::from_secs(3600));
            let clock = Clock::new(origin, if setup.drift { drift } else { 0 });
            Machine::new(role, Mesh::member_at(setup.ranks[role].position), clock)
        };
        let mut world = Self {
            machines: (0..mesh.count()).chain([0]).map(machine).collect(),
            network: Network::new(mesh.count() + 1),
            options: Box::new(setup.settings.node_options()),
            timing: Timing::new(setup.settings.lease),
            checker: InvariantChecker::new(setup.settings.lease, &mesh.members()),
            setup,
            random,
            now: Time::default(),
            agenda: BinaryHeap::new(),
            jobs: Vec::new(),
            violation: None,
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
        self.setup.ranks.len()
    }

    pub fn node(&self, index: usize) -> Option<&StateMachine> {
        self.machines[index].node.as_ref()
    }

    pub fn neighbours(&self, index: usize) -> Vec<usize> {
        let (ranks, here) =
            (&self.setup.ranks, self.setup.ranks[self.machines[index].role].position);
        let across = self.setup.settings.mesh.links(here).iter().map(|link| here.across(link));
        across
            .filter_map(|there| ranks.binary_search_by_key(&there, |it| it.position).ok())
            .collect()
    }

    /// Every link of the mesh once, with the end that dials first.
    pub fn links(&self) -> Vec<(usize, usize)> {
        let diallers = (0..self.count()).filter(|&index| self.dials(index));
        diallers.flat_map(|one| self.neighbours(one).into_iter().map(move |to| (one, to))).collect()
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
        self.jobs.iter().find(|job| self.now < job.end()).map(|job| job.machine)
    }

    pub fn promises(&self) -> Promises<'_> {
        let Self { now, ref setup, ref machines, ref network, ref checker, .. } = *self;
        Promises { now, setup, machines, network, checker }
    }

    /// Runs for `span` of simulated time, or until a promise is broken.
    pub fn run(&mut self, span: Duration) -> Result<(), Violation> {
        let (end, mut at_this_instant) = (self.now + span, 0);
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
            self.call(index, |node, now| node.obey(now, order));
        }
    }

    /// Starts the node's daemon, or thaws it if it is frozen.
    pub fn start(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if machine.is_running() {
            return;
        }
        let thawing = std::mem::take(&mut machine.frozen);
        if !thawing {
            let (now, boot) = (machine.clock.read(self.now), BootId(self.random.number()));
            let options = (self.options)(self.setup.ranks[machine.role]);
            machine.node = Some(StateMachine::new(now, options, boot, machine.stored));
        }
        machine.timer = Time::default();
        self.disturb(index, if thawing { "is thawed" } else { "starts" });
        let arrivals = self.network.remotes(index).into_iter().map(|it| Alarm::Arrival(it as u32));
        let dials = self.neighbours(index).into_iter().map(|it| Alarm::Dial(it as u32));
        for alarm in arrivals.chain(dials).chain([Alarm::Synced, Alarm::JobEnded, Alarm::Timer]) {
            // A thawed process meets what has piled up in no particular order.
            let pause = self.random.span(self.setup.hop);
            self.schedule(self.now + pause, index, alarm);
        }
        if !thawing {
            let has_job = self.setup.job.is_some();
            self.call(index, |node, now| has_job.then(|| node.obey(now, Order::HasWork)));
        }
    }

    pub fn start_all(&mut self) {
        (0..self.count()).for_each(|index| self.start(index));
    }

    /// Starts a second copy of a node, with an empty disk, at an address that nobody dials.
    pub fn start_copy(&mut self, of: usize) {
        self.stop_copy();
        let (copy, Machine { member, clock, .. }) = (self.count(), &self.machines[of]);
        self.machines[copy] = Machine::new(of, *member, *clock);
        self.start(copy);
    }

    pub fn stop_copy(&mut self) {
        self.exit(self.count());
    }

    /// Freezes the daemon. Its watchdog and job run on.
    pub fn freeze(&mut self, index: usize) {
        if self.machines[index].is_running() {
            self.machines[index].frozen = true;
            self.disturb(index, "is frozen");
        }
    }

    /// Kills the daemon. Its peers see its connections close, and its watchdog kills the job.
    pub fn kill(&mut self, index: usize) {
        self.disturb(index, "is killed");
        self.exit(index);
    }

    /// Stops the whole machine. Its peers are told nothing.
    pub fn cut_power(&mut self, index: usize) {
        self.disturb(index, "loses power");
        self.network.remotes(index).into_iter().for_each(|it| self.network.drop_socket(index, it));
        self.jobs.retain(|job| job.machine != index);
        self.exit(index);
    }

    /// Kills the daemon and empties its disk.
    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        self.disturb(index, "is wiped");
        self.checker.note_wipe(index, std::mem::take(&mut self.machines[index].stored).hard);
    }

    /// Reboots the machine, whose clock then shows `shown`.
    pub fn reboot(&mut self, index: usize, shown: Time) {
        self.cut_power(index);
        self.machines[index].clock = Clock::new(Time::default() + (shown - self.now), 0);
        self.start(index);
    }

    pub fn set_disk(&mut self, index: usize, disk: Disk) {
        if std::mem::replace(&mut self.machines[index].disk, disk) != disk {
            self.disturb(index, &format!("has its disk turn {disk:?}"));
        }
    }

    /// Makes the job exit unasked, if this node is running it.
    pub fn fail_job(&mut self, index: usize) {
        self.jobs
            .iter_mut()
            .filter(|job| job.machine == index)
            .for_each(|job| job.exit_by(self.now));
        self.schedule(self.now, index, Alarm::JobEnded);
    }

    /// Holds back, or lets through, all that goes from one machine to another.
    pub fn block(&mut self, from: usize, to: usize, blocked: bool) {
        if std::mem::replace(&mut self.network.path_mut(from, to).blocked, blocked) != blocked {
            self.disturb_path(from, to, if blocked { "is blocked" } else { "is open" });
            self.schedule(self.now, to, Alarm::Arrival(from as u32));
        }
    }

    /// Blocks, or opens, both directions.
    pub fn cut(&mut self, one: usize, other: usize, cut: bool) {
        self.block(one, other, cut);
        self.block(other, one, cut);
    }

    /// Cuts, or mends, every link between the nodes for which `side` holds and the rest.
    pub fn partition(&mut self, side: impl Fn(usize) -> bool, cut: bool) {
        for (one, other) in self.links().into_iter().filter(|&(a, b)| side(a) != side(b)) {
            self.cut(one, other, cut);
        }
    }

    /// Closes a connection at both ends, as a firewall may. It is dialled again.
    pub fn reset(&mut self, one: usize, other: usize) {
        self.disturb_path(one, other, "is reset");
        self.transmit(one, other, None);
        self.transmit(other, one, None);
    }

    /// Delays all that goes from one machine to another from now on.
    pub fn delay(&mut self, from: usize, to: usize, delay: Duration) {
        if std::mem::replace(&mut self.network.path_mut(from, to).delay, delay) != delay {
            self.disturb_path(from, to, &format!("is delayed by {delay:?}"));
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
        while let Some(effect) = self.machines[index].node.as_mut()?.effect() {
            self.carry_out(index, effect);
        }
        let node = self.node(index)?;
        let (leadership, me, may_exit) = (node.leadership(shown), node.me(), node.may_exit(shown));
        let deadline = clock.when(node.deadline());
        if deadline < self.machines[index].timer {
            self.machines[index].timer = deadline;
            self.schedule(deadline, index, Alarm::Timer);
        }
        let leads = leadership.map(|it| (me, it.term, clock.when(it.until)));
        if let Err(violation) = self.checker.observe(self.now, index, leads) {
            self.violate(violation);
        }
        self.supervise(index, leadership);
        if may_exit {
            self.exit(index);
        }
        Some(result)
    }

    /// The daemon's part in the job: starting it, and passing each renewal on to its watchdog.
    fn supervise(&mut self, index: usize, leadership: Option<Leadership>) {
        let Some(Leadership { term, until, leaving, .. }) = leadership else { return };
        let (now, margin, machine) = (self.now, self.timing.kill_margin, &mut self.machines[index]);
        let deadline = machine.clock.when(until.earlier_by(margin));
        if machine.job_term != Some(term) {
            if leaving {
                return self.order(index, Order::WorkStopped(term));
            } else if self.setup.job.is_none() || now >= deadline {
                return;
            }
            machine.job_term = Some(term);
            if let Some(first) = self.worker() {
                self.violate(Violation::TwoJobs { first, second: index });
            }
            self.jobs.push(Job::new(
                index,
                term,
                deadline,
                self.random.span(self.timing.lease * 9 / 100),
            ));
            self.counts.jobs += 1;
        }
        let is_it = |job: &&mut Job| (job.machine, job.term) == (index, term) && job.has_daemon;
        let Some(job) = self.jobs.iter_mut().find(is_it) else { return };
        job.set_deadline(now, deadline);
        job.exit_by(self.setup.job.filter(|_| leaving).map_or(Time::NEVER, |stop| now + stop));
        if let Some(end) = job.new_end() {
            self.schedule(end, index, Alarm::JobEnded);
        }
    }

    fn schedule(&mut self, at: Time, index: usize, alarm: Alarm) {
        self.agenda.push(Reverse((at.max(self.now), index as u32, alarm)));
    }

    fn ring(&mut self, index: usize, alarm: Alarm) {
        let (now, machine) = (self.now, &mut self.machines[index]);
        if !machine.is_running() {
            return;
        }
        match alarm {
            Alarm::Arrival(from) => self.deliver(from as usize, index),
            Alarm::Dial(to) => self.dial(index, to as usize),
            Alarm::Synced => {
                if let Some((_, stored)) = machine.writing.take_if(|(at, _)| *at <= now) {
                    let succeeded = machine.disk != Disk::Failing;
                    self.land(index, stored, succeeded);
                    self.call(index, |node, now| node.written(now, succeeded));
                }
            }
            Alarm::JobEnded => {
                let ended =
                    self.jobs.extract_if(.., |job| job.machine == index && job.end() <= now);
                let reports: Vec<Order> = ended.filter_map(|job| job.report()).collect();
                reports.into_iter().for_each(|report| self.order(index, report));
            }
            Alarm::Timer if machine.timer <= now => {
                machine.timer = Time::NEVER;
                self.call(index, |node, now| (node.deadline() <= now).then(|| node.tick(now)));
            }
            Alarm::Timer => {}
        }
    }

    /// A write that has not been synced may have reached the disk all the same.
    fn land(&mut self, index: usize, stored: DiskState, synced: bool) {
        if synced || self.random.chance(50) {
            self.machines[index].stored = stored;
            self.checker.note_write(self.now, index, stored.hard);
        }
    }

    fn deliver(&mut self, from: usize, to: usize) {
        let member = self.machines[from].member;
        while self.machines[to].is_running()
            && let Some(segment) = self.network.receive(self.now, from, to)
        {
            let Some(frame) = segment else {
                self.close(to, from);
                self.call(to, |node, now| node.disconnect(now, member));
                return;
            };
            if let Some(Err(_)) = self.call(to, |node, now| node.receive(now, member, frame)) {
                self.violate(Violation::Misbehaved(to, "was sent an invalid frame"));
            }
        }
    }

    fn dials(&self, index: usize) -> bool {
        self.setup.ranks[self.machines[index].role].position.is_black()
    }

    /// The black end of a link dials until both ends accept.
    fn dial(&mut self, from: usize, to: usize) {
        if self.network.remote(from, self.machines[to].member).is_some() || !self.dials(from) {
            return;
        }
        let reaches = |(a, b): (usize, usize)| {
            self.machines[b].is_running() && !self.network.path(a, b).blocked
        };
        let admits = |(a, b): (usize, usize)| {
            let (Some(own), Some(other)) = (self.node(b), self.node(a)) else { return false };
            let now = self.machines[b].clock.read(self.now);
            own.peers().admits(now, other.me().member, other.me().boot).is_ok()
        };
        let ways = [(from, to), (to, from)];
        let (reached, admitted) = (ways.into_iter().all(reaches), ways.into_iter().all(admits));
        let is_copy = from == self.count();
        if !(reached && admitted) {
            self.counts.copies_refused += u64::from(is_copy && reached);
            return self.dial_later(from, to);
        }
        if is_copy {
            return self.admit_copy(to);
        }
        // The old connection is replaced with no word to its other end, which is this dialler.
        self.network.drop_socket(to, from);
        self.network.connect((from, self.machines[from].member), (to, self.machines[to].member));
        for (a, b) in ways {
            if let Some(other) = self.node(a).map(StateMachine::me) {
                self.call(b, |node, now| node.connect(now, other.member, other.boot));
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
        self.stop_copy();
    }

    fn dial_later(&mut self, from: usize, to: usize) {
        let pause = self.random.span(self.timing.lease / 4);
        self.schedule(self.now + pause, from, Alarm::Dial(to as u32));
    }

    /// Closes this end of a connection. The other end hears of it if the path lets it.
    fn close(&mut self, index: usize, remote: usize) {
        self.transmit(index, remote, None);
        self.network.drop_socket(index, remote);
        self.dial_later(index, remote);
    }

    fn transmit(&mut self, from: usize, to: usize, segment: Segment) {
        let earliest = self.now + self.setup.hop + self.random.span(self.setup.jitter);
        if let Some(arrives) = self.network.send(from, to, earliest, segment) {
            self.schedule(arrives, to, Alarm::Arrival(from as u32));
        }
    }

    fn exit(&mut self, index: usize) {
        self.network.remotes(index).into_iter().for_each(|remote| self.close(index, remote));
        if let Some((_, stored)) = self.machines[index].writing.take() {
            self.land(index, stored, false);
        }
        self.jobs
            .iter_mut()
            .filter(|job| job.machine == index)
            .for_each(|job| job.orphan(self.now));
        let machine = &mut self.machines[index];
        (machine.node, machine.job_term, machine.frozen) = (None, None, false);
        machine.disturbed = Some(self.now);
        self.checker.observe(self.now, index, None).expect("ceasing to lead breaks no promise");
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Send(member, frame) => {
                self.counts.messages += 1;
                if let Some(to) = self.network.remote(index, member) {
                    self.transmit(index, to, Some(frame));
                }
            }
            Effect::Hangup(member) => {
                self.network.remote(index, member).into_iter().for_each(|it| self.close(index, it));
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
                self.log(index, format_args!("{event:?}"));
                if let Event::Link { up: true, .. }
                | Event::Eligibility(_)
                | Event::Leaving(_, None) = event
                {
                    self.last_upheaval = self.now;
                }
                let violation = self.promises().check(index, event, self.last_upheaval);
                violation.into_iter().for_each(|violation| self.violate(violation));
            }
        }
    }

    fn violate(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    fn disturb(&mut self, index: usize, what: &str) {
        self.machines[index].disturbed = Some(self.now);
        self.log(index, format_args!("** {what}"));
    }

    fn disturb_path(&mut self, from: usize, to: usize, what: &str) {
        self.network.path_mut(from, to).disturbed = Some(self.now);
        self.log(to, format_args!("** the path from node {} {what}", from + 1));
    }

    fn log(&mut self, index: usize, what: Arguments) {
        if self.setup.trace {
            let millis = self.now.0 as f64 / 1e6;
            self.trace.push(format!("{millis:10.3} ms  node {:<3} {what}", index + 1));
        }
    }
}
