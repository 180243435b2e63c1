//! Seeded fault campaigns. One seed picks the mesh, the algorithm, the network and the faults.
//!
//! A run starts the cluster, torments it for a few leases, heals all or most of the damage, and
//! then demands the right leader. The world checks the other promises as it goes.

use std::time::Duration;

use super::{Disk, Setup, Violation, World};
use crate::election::{Algorithm, Grouping};
use crate::mesh::{Link, MIN_NODES, Mesh, slots};
use crate::node::{Input, Preempt};
use crate::random::Random;
use crate::topology::IdOrder;
use crate::types::Time;

/// Of a hundred seeds, how many take each size from 1 to 4. Small meshes are quick to run, and
/// their majorities are tight, which is where a wrong rule shows.
pub const SIZE_MIX: [usize; 4] = [70, 22, 6, 2];
/// After healing, some node must lead within this many leases, unless all are backing off.
pub const LEADER_BOUND: u32 = 20;
/// And the right one within this many. A node that has crashed in office many times backs off for
/// up to 40 leases here.
pub const RIGHT_LEADER_BOUND: u32 = 70;

/// What a seed would otherwise pick.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub mesh: Option<Mesh>,
    pub algorithm: Option<Algorithm>,
    pub trace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub size: u16,
    pub nodes: usize,
    pub algorithm: Algorithm,
    pub faults: usize,
    pub spells: usize,
    pub messages: u64,
    pub simulated: Duration,
    /// From the healing until the right leader was agreed on.
    pub recovery: Duration,
    pub violation: Option<Violation>,
    pub trace: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Kill,
    CutPower,
    Wipe,
    Freeze,
    SlowDisk,
    FailingDisk,
    Partition,
    Isolate,
    Cut,
    OneWay,
    Flap,
    Reset,
    Delay,
    Drain,
    Unhealthy,
    Stop,
    FailJob,
    /// One node is cut off, and most of the others restart at that instant.
    Coup,
}

const KINDS: [Kind; 18] = {
    use Kind::*;
    [
        Kill,
        CutPower,
        Wipe,
        Freeze,
        SlowDisk,
        FailingDisk,
        Partition,
        Isolate,
        Cut,
        OneWay,
        Flap,
        Reset,
        Delay,
        Drain,
        Unhealthy,
        Stop,
        FailJob,
        Coup,
    ]
};

#[derive(Clone, Copy, Debug)]
struct Fault {
    kind: Kind,
    node: usize,
    link: Link,
    /// How slow a disk or a link is made.
    span: Duration,
}

struct Run {
    world: World,
    random: Random,
    lease: Duration,
    /// Faults to begin (true) or end (false), each at its time.
    pending: Vec<(Time, Fault, bool)>,
    faults: usize,
    healed_at: Time,
}

pub fn run(seed: u64, choices: &Choices) -> Report {
    let mut random = Random::new(seed);
    let setup = pick_setup(&mut random, choices);
    let (mesh, algorithm) = (setup.settings.mesh.clone(), setup.settings.algorithm);
    let lease = setup.settings.lease;
    let world = World::new(setup);
    let mut run =
        Run { world, random, lease, pending: Vec::new(), faults: 0, healed_at: Time::NEVER };
    let violation = run.torment().and_then(|()| run.heal()).err();
    Report {
        size: mesh.size(),
        nodes: mesh.count(),
        algorithm,
        faults: run.faults,
        spells: run.world.spells().len(),
        messages: run.world.messages,
        simulated: run.world.now() - Time::default(),
        recovery: run.world.now() - run.healed_at,
        violation,
        trace: run.world.trace,
    }
}

fn pick_setup(random: &mut Random, choices: &Choices) -> Setup {
    let sizes = (1..).zip(SIZE_MIX).flat_map(|(size, share)| std::iter::repeat_n(size, share));
    let size = random.pick(&sizes.collect::<Vec<u16>>());
    let vacancies = if random.chance(30) { random.below(slots(size) - slots(size - 1)) } else { 0 };
    let mesh = Mesh::with_nodes((slots(size) - vacancies).max(MIN_NODES));
    let mut setup = Setup::new(choices.mesh.clone().unwrap_or(mesh), random.number());
    let settings = &mut setup.settings;
    let algorithm =
        if random.chance(50) { Algorithm::Honeycomb } else { random.pick(&Algorithm::ALL) };
    settings.algorithm = choices.algorithm.unwrap_or(algorithm);
    settings.grouping = random.pick(&[Grouping::KMeans, Grouping::Random]);
    settings.preempt = if random.chance(85) { Preempt::Auto } else { Preempt::Never };
    settings.hold_down = settings.lease / 2;
    let shuffled = IdOrder::Shuffled(random.number());
    setup.ranks = random.pick(&[IdOrder::Rows, IdOrder::Reversed, shuffled]).ranks(&settings.mesh);
    if random.chance(10) {
        let witness = random.below(setup.ranks.len());
        setup.ranks[witness].id = 0;
    }
    setup.jitter = settings.lease / random.pick(&[5000, 1000, 250]);
    setup.sync = settings.lease / random.pick(&[1000, 200, 20]);
    setup.job_stop = settings.lease * random.pick(&[0, 0, 1, 5]) / 4;
    setup.has_job = random.chance(30);
    (setup.drift, setup.trace) = (random.chance(60), choices.trace);
    setup
}

impl Run {
    fn torment(&mut self) -> Result<(), Violation> {
        self.world.start_all();
        // Most runs wait for a leader. A few wait until all is quiet, when calm is judged strictly.
        let warm_up = self.random.pick(&[0, 5, 5, 5, 5, 5, 5, 20]);
        self.world.run(self.lease * warm_up / 4)?;
        let mut kinds = KINDS;
        self.random.shuffle(&mut kinds);
        let kinds = &kinds[..1 + self.random.below(6)];
        let gap = self.lease * self.random.pick(&[2, 5, 10, 20]) / 10;
        let end = self.world.now() + self.lease * 2 + self.random.span(self.lease * 4);
        while self.world.now() < end {
            let kind = self.random.pick(kinds);
            self.strike(kind);
            // A quarter of the faults follow so closely that they land in the middle of an election.
            let hops = self.world.setup().jitter * 30;
            let most = if self.random.chance(25) { hops } else { gap };
            let pause = self.random.span(most);
            self.run_pending(self.world.now() + pause)?;
        }
        Ok(())
    }

    fn strike(&mut self, kind: Kind) {
        let (world, random) = (&self.world, &mut self.random);
        let (anyone, link) = (random.below(world.count()), random.pick(&Link::ALL));
        let leader = world.leader().map(|spell| spell.node);
        let beside = leader.and_then(|leader| world.neighbour(leader, random.pick(&Link::ALL)));
        let others =
            (0..world.count()).filter(|&node| Some(node) != leader && world.node(node).is_some());
        let heir = others.max_by_key(|&node| world.setup().ranks[node]);
        let node = random.pick(&[leader, leader, heir, beside, None, None]).unwrap_or(anyone);
        let fault = Fault { kind, node, link, span: random.span(self.lease * 3 / 2) };
        let longest = self.lease * random.pick(&[1, 10, 30, 80]) / 20;
        let mut at = world.now();
        for _ in 0..if kind == Kind::Flap { 5 } else { 1 } {
            for begins in [true, false] {
                self.pending.push((at, fault, begins));
                at = at + random.span(longest);
            }
        }
        self.faults += 1;
    }

    fn run_pending(&mut self, until: Time) -> Result<(), Violation> {
        self.pending.sort_by_key(|&(at, ..)| at);
        while self.pending.first().is_some_and(|&(at, ..)| at <= until) {
            let (at, fault, begins) = self.pending.remove(0);
            self.world.run(at - self.world.now())?;
            self.apply(fault, begins);
        }
        self.world.run(until - self.world.now())
    }

    fn apply(&mut self, Fault { kind, node, link, span }: Fault, begins: bool) {
        let world = &mut self.world;
        match (kind, begins) {
            (Kind::Kill, true) => world.kill(node),
            (Kind::CutPower, true) => world.cut_power(node),
            (Kind::Wipe, true) => world.wipe(node),
            (Kind::Freeze, true) => world.freeze(node),
            (Kind::Stop, true) => world.input(node, Input::Stop),
            (Kind::Kill | Kind::CutPower | Kind::Wipe | Kind::Freeze | Kind::Stop, false) => {
                world.start(node);
            }
            (Kind::SlowDisk, true) => world.set_disk(node, Disk::Slow(span)),
            (Kind::FailingDisk, true) => world.set_disk(node, Disk::Failing),
            (Kind::SlowDisk | Kind::FailingDisk, false) => world.set_disk(node, Disk::Sound),
            (Kind::Partition, _) => {
                let ranks = world.setup().ranks.clone();
                let height = |node: usize| {
                    let position = ranks[node].position;
                    [position.0, position.1, position.2][link.index()]
                };
                world.partition(|other| height(other) >= height(node), begins);
            }
            (Kind::Isolate, _) => world.partition(|other| other == node, begins),
            (Kind::Coup, _) => {
                world.partition(|other| other == node, begins);
                for other in
                    (0..world.count()).filter(|&o| begins && o != node && self.random.chance(90))
                {
                    world.kill(other);
                    world.start(other);
                }
            }
            (Kind::Cut | Kind::Flap, _) => world.cut(node, link, begins),
            (Kind::OneWay, _) => world.block_into(node, link, begins),
            (Kind::Delay, _) => world.delay_into(node, link, span * u32::from(begins)),
            (Kind::Drain, _) => world.input(node, Input::Drain(begins)),
            (Kind::Unhealthy, _) => world.input(node, Input::Health(!begins)),
            (Kind::Reset, _) => world.reset(node, link),
            (Kind::FailJob, _) => world.fail_job(node),
        }
    }

    /// Ends every fault, except that some runs keep a few nodes dead and a few links cut.
    fn heal(&mut self) -> Result<(), Violation> {
        let lasting = self.random.pick(&[0, 0, 10, 20]);
        for node in 0..self.world.count() {
            self.world.set_disk(node, Disk::Sound);
            for link in Link::ALL {
                self.world.block_into(node, link, false);
                self.world.delay_into(node, link, Duration::ZERO);
            }
            self.world.start(node);
            self.world.input(node, Input::Health(true));
            self.world.input(node, Input::Drain(false));
            if self.random.chance(lasting) {
                self.world.kill(node);
            }
        }
        for (node, link) in self.world.links() {
            self.world.cut(node, link, self.random.chance(lasting / 2));
        }
        self.healed_at = self.world.now();
        self.demand_progress()
    }

    fn demand_progress(&mut self) -> Result<(), Violation> {
        let (world, lease) = (&mut self.world, self.lease);
        // Office that was won before the healing has run out by then.
        world.run(lease)?;
        world.run_until(lease * LEADER_BOUND, "a leader", |world| {
            world.agreed_leader().is_some() || !world.could_elect()
        })?;
        let preempt = world.setup().settings.preempt == Preempt::Auto && !world.setup().has_job;
        world.run_until(lease * RIGHT_LEADER_BOUND, "the right leader", |world| {
            match (world.rightful_leader(), world.leader()) {
                (None, leader) => leader.is_none(),
                (Some(_), None) => false,
                (Some(rightful), Some(leader)) => {
                    (leader.node == rightful || !preempt) && world.agreed_leader().is_some()
                }
            }
        })
    }
}
