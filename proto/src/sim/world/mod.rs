//! A whole simulated cluster: machines with clocks and disks, joined by wires.

mod faults;
mod promises;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Arguments;
use std::time::Duration;

use super::clock::Clock;
use super::judge::{Judge, Spell, Violation};
use super::wire::Wire;
use crate::election::Plan;
use crate::lease::Stored;
use crate::mesh::{Link, Mesh};
use crate::message::Frame;
use crate::node::{Effect, Input, Node, Notice};
use crate::random::Random;
use crate::topology::{IdOrder, Settings};
use crate::types::{Rank, Term, Time};

#[derive(Clone, Debug)]
pub struct Setup {
    pub settings: Settings,
    /// In row order. A node's number in the world is its place here.
    pub ranks: Vec<Rank>,
    /// Each hop takes `hop`, and up to `jitter` more.
    pub hop: Duration,
    pub jitter: Duration,
    /// A synced write takes up to this long.
    pub sync: Duration,
    /// Whether the nodes say that they have work.
    pub has_job: bool,
    /// How long a leader's job takes to stop.
    pub job_stop: Duration,
    /// Whether clocks run at the limits of the drift that the promises allow.
    pub drift: bool,
    pub trace: bool,
    pub seed: u64,
}

impl Setup {
    /// Default settings on a quick local network.
    pub fn new(mesh: Mesh, seed: u64) -> Self {
        Self {
            ranks: IdOrder::Rows.ranks(&mesh),
            settings: Settings::new(format!("sim-{seed}"), mesh),
            hop: Duration::from_micros(50),
            jitter: Duration::from_micros(200),
            sync: Duration::from_millis(2),
            has_job: false,
            job_stop: Duration::ZERO,
            drift: false,
            trace: false,
            seed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Sound,
    /// Each write takes this long.
    Slow(Duration),
    /// Each write reports failure, and may or may not have landed.
    Failing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Something may be due on this link's wire.
    Arrival(Link),
    Dial(Link),
    Synced,
    JobStopped,
    Timer,
}

struct Machine {
    /// `None` while the process is not running.
    node: Option<Node>,
    frozen: bool,
    clock: Clock,
    stored: Stored,
    disk: Disk,
    /// The write under way, and the job being stopped, each with the time that it ends.
    writing: Option<(Time, Stored)>,
    vacating: Option<(Time, Term)>,
    timer: Time,
    wires: [Wire; 3],
    /// When a fault of this machine last began or ended.
    disturbed: Option<Time>,
}

pub struct World {
    setup: Setup,
    plan: Plan,
    random: Random,
    now: Time,
    agenda: BinaryHeap<Reverse<(Time, u32, Event)>>,
    machines: Vec<Machine>,
    judge: Judge,
    /// The first broken promise. It stops the run.
    violation: Option<Violation>,
    /// When a link last came up, a node's eligibility changed, or a leader was preempted.
    last_upheaval: Time,
    /// Totals over all nodes.
    pub messages: u64,
    pub writes: u64,
    pub notices: u64,
    pub trace: Vec<String>,
}

impl World {
    /// A cluster with empty disks and no process running.
    pub fn new(setup: Setup) -> Self {
        let mut random = Random::new(setup.seed);
        let machine = |rank: &Rank| {
            let drift = random.pick(&[-Clock::DRIFT_LIMIT, Clock::DRIFT_LIMIT]);
            let origin = Time::default() + random.span(Duration::from_secs(3600));
            let neighbour = |link: Link| {
                setup.ranks.binary_search_by_key(&rank.position.across(link), |r| r.position).ok()
            };
            Machine {
                node: None,
                frozen: false,
                clock: Clock::new(origin, if setup.drift { drift } else { 0 }),
                stored: Stored::default(),
                disk: Disk::Sound,
                writing: None,
                vacating: None,
                timer: Time::NEVER,
                wires: Link::ALL.map(|link| {
                    let mut wire = Wire::default();
                    wire.sender = neighbour(link);
                    wire
                }),
                disturbed: None,
            }
        };
        Self {
            machines: setup.ranks.iter().map(machine).collect(),
            plan: setup.settings.plan(),
            judge: Judge::new(setup.settings.lease),
            setup,
            random,
            now: Time::default(),
            agenda: BinaryHeap::new(),
            violation: None,
            last_upheaval: Time::default(),
            messages: 0,
            writes: 0,
            notices: 0,
            trace: Vec::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn count(&self) -> usize {
        self.machines.len()
    }

    pub fn node(&self, index: usize) -> Option<&Node> {
        self.machines[index].node.as_ref()
    }

    pub fn neighbour(&self, index: usize, link: Link) -> Option<usize> {
        self.machines[index].wires[link.index()].sender
    }

    /// Every spell in office so far.
    pub fn spells(&self) -> &[Spell] {
        &self.judge.spells
    }

    pub fn leader(&self) -> Option<Spell> {
        self.spells().last().copied().filter(|spell| self.now < spell.until)
    }

    /// Runs for `span` of simulated time, or until a promise is broken.
    pub fn run(&mut self, span: Duration) -> Result<(), Violation> {
        let (end, mut at_this_instant) = (self.now + span, 0);
        while let Some(&Reverse((at, index, event))) = self.agenda.peek()
            && at <= end
            && self.violation.is_none()
        {
            self.agenda.pop();
            at_this_instant = if at == self.now { at_this_instant + 1 } else { 0 };
            if at_this_instant > 100 * self.count() {
                self.violate(Violation::Misbehaved(index as usize, "is in a busy loop"));
            }
            self.now = at;
            self.happen(index as usize, event);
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
            self.run(self.setup.settings.lease / 20)?;
        }
        self.run(Duration::ZERO)
    }

    fn schedule(&mut self, at: Time, index: usize, event: Event) {
        self.agenda.push(Reverse((at.max(self.now), index as u32, event)));
    }

    fn is_running(&self, index: usize) -> bool {
        self.machines[index].node.is_some() && !self.machines[index].frozen
    }

    /// Every event checks that it is still due, so a stale or repeated one does nothing.
    fn happen(&mut self, index: usize, event: Event) {
        if !self.is_running(index) {
            return;
        }
        let (now, machine) = (self.now, &mut self.machines[index]);
        match event {
            Event::Arrival(link) => self.deliver(index, link),
            Event::Dial(link) => self.dial(index, link),
            Event::Synced => {
                let Some((_, stored)) = machine.writing.take_if(|(at, _)| *at <= now) else {
                    return;
                };
                let succeeded = machine.disk != Disk::Failing;
                if succeeded || self.random.chance(50) {
                    machine.stored = stored;
                }
                self.input(index, Input::Written { succeeded });
            }
            Event::JobStopped => {
                if let Some((_, term)) = machine.vacating.take_if(|(at, _)| *at <= now) {
                    self.input(index, Input::Vacated(term));
                }
            }
            Event::Timer if machine.timer <= now => {
                machine.timer = Time::NEVER;
                self.call(index, |node, now| (node.deadline() <= now).then(|| node.tick(now)));
            }
            Event::Timer => {}
        }
    }

    fn deliver(&mut self, index: usize, link: Link) {
        while self.is_running(index)
            && let Some(packet) = self.machines[index].wires[link.index()].pop(self.now)
        {
            let Some(frame) = packet else {
                self.close(index, link);
                self.call(index, |node, now| node.disconnect(now, link));
                return;
            };
            if let Some(Err(_)) = self.call(index, |node, now| node.receive(now, link, frame)) {
                self.violate(Violation::Misbehaved(index, "was sent an invalid frame"));
            }
        }
    }

    /// The black end of a link dials until both ends accept.
    fn dial(&mut self, index: usize, link: Link) {
        let wire = &self.machines[index].wires[link.index()];
        let Some(peer) = wire.sender.filter(|_| !wire.open) else { return };
        let ends = [(index, peer), (peer, index)];
        let accepts = |(end, other): (usize, usize)| {
            let (machine, other) = (&self.machines[end], self.node(other));
            let admits = |(node, other): (&Node, &Node)| {
                node.admits(machine.clock.read(self.now), link, other.boot()).is_ok()
            };
            !machine.frozen
                && !machine.wires[link.index()].blocked
                && machine.node.as_ref().zip(other).is_some_and(admits)
        };
        if !ends.into_iter().all(accepts) {
            return self.dial_later(index, link);
        }
        for (end, _) in ends {
            self.machines[end].wires[link.index()].reset(true);
        }
        for (end, other) in ends {
            let Some(boot) = self.node(other).map(Node::boot) else { continue };
            self.call(end, |node, now| node.connect(now, link, boot));
        }
    }

    fn dial_later(&mut self, index: usize, link: Link) {
        if self.setup.ranks[index].position.is_black() {
            let pause = self.random.span(self.setup.settings.lease / 4);
            self.schedule(self.now + pause, index, Event::Dial(link));
        }
    }

    /// Closes this end of a connection. The other end hears of it if the wire lets it.
    fn close(&mut self, index: usize, link: Link) {
        if self.machines[index].wires[link.index()].open {
            self.machines[index].wires[link.index()].reset(false);
            self.transmit(index, link, None);
            self.dial_later(index, link);
        }
    }

    fn transmit(&mut self, index: usize, link: Link, packet: Option<Frame>) {
        let Some(peer) = self.neighbour(index, link) else {
            return self.violate(Violation::Misbehaved(index, "sent to a vacant position"));
        };
        let wire = &mut self.machines[peer].wires[link.index()];
        if wire.open {
            let arrives =
                wire.push(self.now + self.setup.hop + self.random.span(self.setup.jitter), packet);
            self.schedule(arrives, peer, Event::Arrival(link));
        }
    }

    /// Gives an input to a node that is running.
    pub fn input(&mut self, index: usize, input: Input) {
        if self.is_running(index) {
            self.call(index, |node, now| node.handle(now, input));
        }
    }

    /// Calls a node, carries out its effects, and judges where that leaves it.
    fn call<T>(&mut self, index: usize, call: impl FnOnce(&mut Node, Time) -> T) -> Option<T> {
        let clock = self.machines[index].clock;
        let shown = clock.read(self.now);
        let result = call(self.machines[index].node.as_mut()?, shown);
        while let Some(effect) = self.machines[index].node.as_mut()?.effect() {
            self.carry_out(index, effect);
        }
        let machine = &mut self.machines[index];
        let node = machine.node.as_ref()?;
        let office = node.office(shown).map(|office| (office.term, clock.when(office.until)));
        let (deadline, done) = (clock.when(node.deadline()), node.may_exit(shown));
        if deadline < machine.timer {
            machine.timer = deadline;
            self.schedule(deadline, index, Event::Timer);
        }
        if let Err(violation) = self.judge.observe(self.now, index, office) {
            self.violate(violation);
        }
        if done {
            self.exit(index);
        }
        Some(result)
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Send(link, frame) => {
                self.messages += 1;
                self.transmit(index, link, Some(frame));
            }
            Effect::Hangup(link) => self.close(index, link),
            Effect::Write(stored) => {
                self.writes += 1;
                let ends = match self.machines[index].disk {
                    Disk::Slow(span) => self.now + span,
                    Disk::Sound | Disk::Failing => self.now + self.random.span(self.setup.sync),
                };
                self.machines[index].writing = Some((ends, stored));
                self.schedule(ends, index, Event::Synced);
            }
            Effect::Notice(notice) => {
                self.notices += 1;
                self.log(index, format_args!("{notice:?}"));
                self.check_notice(index, notice);
                if let Notice::Leaving(term, _) = notice {
                    let ends = self.now + self.setup.job_stop;
                    self.machines[index].vacating = Some((ends, term));
                    self.schedule(ends, index, Event::JobStopped);
                }
            }
        }
    }

    fn violate(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    fn log(&mut self, index: usize, what: Arguments) {
        if self.setup.trace {
            let millis = self.now.0 as f64 / 1e6;
            self.trace.push(format!("{millis:10.3} ms  node {:<3} {what}", index + 1));
        }
    }
}
