//! The lease alone, on a few nodes, with every delivery, write and tick chosen by the caller.
//!
//! The network here is worse than TCP: it may hold any message for any time, in any order.

use std::sync::Arc;
use std::time::Duration;

use hm_proto::config::{Members, Peer, PeerSet};
use hm_proto::lease::{Ambition, HardState, Lease, LeaseEvent};
use hm_proto::mesh::Mesh;
use hm_proto::policy::Pacer;
use hm_proto::storage::Revision;
use hm_proto::timing::Timing;
use hm_proto::types::{BootId, Time};
use hm_proto::wire::{Claimant, LeaseMessage, Notice, Will};

use crate::clock::Clock;
use crate::invariants::{InvariantChecker, ObservedTerm, Violation};

pub const LEASE: Duration = Duration::from_secs(1);

type Outcome = Result<(), Violation>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub message: LeaseMessage,
}

impl Packet {
    pub fn is_tally(&self) -> bool {
        matches!(self.message, LeaseMessage::Tally(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Participant {
    pub lease: Lease,
    pub writing: Option<(Revision, HardState)>,
    pacer: Pacer,
    me: Claimant,
    clock: Clock,
    disk: HardState,
}

/// The disk of a node that has seen no term, and is known to have forgotten none.
pub fn founded() -> HardState {
    HardState { remembers: true, ..HardState::default() }
}

/// Each node knows another as the [`Peer`] of that one's number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Harness {
    members: Arc<Members>,
    pub now: Time,
    pub nodes: Vec<Participant>,
    pub in_flight: Vec<Packet>,
    /// Every notice that has been sent. Any node may be given one, at any time and any number of times.
    pub notices: Vec<Notice>,
    checker: InvariantChecker,
}

impl Harness {
    /// Up to five nodes in a row, or six in a circle, each with its drift and its disk. They are
    /// past the wait that follows a start.
    pub fn new(nodes: impl IntoIterator<Item = (i32, HardState)>) -> Self {
        let mesh = Mesh::whole(1);
        let nodes: Vec<_> = mesh.positions().map(Mesh::member_at).zip(nodes).collect();
        let members = Arc::new(Members::new(nodes.iter().map(|(member, _)| *member).zip(0..)));
        let (timing, now) = (Timing::new(LEASE), Time::default());
        let participant = |(member, (drift, disk))| {
            let me = Claimant { member, boot: BootId(0) };
            let lease = Lease::new(now, members.clone(), timing, me, disk);
            let (pacer, clock) = (Pacer::new(timing), Clock::new(now, drift));
            Participant { lease, writing: None, pacer, me, clock, disk }
        };
        let mut harness = Self {
            nodes: nodes.into_iter().map(participant).collect(),
            now: now + LEASE * 2,
            in_flight: Vec::new(),
            notices: Vec::new(),
            checker: InvariantChecker::new(&members),
            members,
        };
        for node in 0..harness.nodes.len() {
            harness.link_up(node);
            harness.tick(node).and_then(|()| harness.sync(node)).expect("nobody is claiming yet");
        }
        harness
    }

    #[cfg(test)]
    pub fn leader(&self) -> Option<ObservedTerm> {
        self.checker.leader(self.now)
    }

    pub fn terms(&self) -> &[ObservedTerm] {
        &self.checker.terms
    }

    /// Whether the node has something to do by its own clock.
    pub fn is_due(&self, node: usize) -> bool {
        let Participant { lease, pacer, clock, .. } = &self.nodes[node];
        lease.deadline().min(pacer.deadline(lease)) <= clock.read(self.now)
    }

    /// Lets the node do what is due. Until this is called it is as good as frozen.
    pub fn tick(&mut self, node: usize) -> Outcome {
        self.call(node, |_, _| ())
    }

    pub fn nominate(&mut self, node: usize) -> Outcome {
        self.call(node, |lease, now| lease.nominate(now))
    }

    pub fn release(&mut self, node: usize) -> Outcome {
        self.call(node, |lease, _| lease.release())
    }

    /// Has the node offer to take over, with this priority.
    pub fn volunteer(&mut self, node: usize, priority: u64) {
        self.nodes[node].lease.set_ambition(Ambition::Nominated(priority));
    }

    pub fn hand_over(&mut self, node: usize) -> Outcome {
        self.call(node, |lease, _| lease.hand_over())
    }

    /// Like [`Harness::restart`], but its watchdog lives, and sends the will.
    pub fn crash(&mut self, node: usize) -> Outcome {
        let will = self.nodes[node].lease.will();
        self.notices.extend(will.map(first_choice));
        self.restart(node)
    }

    pub fn notify(&mut self, node: usize, notice: Notice) -> Outcome {
        self.call(node, |lease, now| lease.receive_notice(now, notice))
    }

    /// Renews among `nodes` often enough for a volunteer's handover to be sealed.
    pub fn seal(&mut self, nodes: &[usize]) -> Outcome {
        (0..3).try_for_each(|_| {
            self.now = self.now + LEASE / 10;
            self.exchange(nodes, None, |_| true)
        })
    }

    pub fn deliver(&mut self, Packet { from, to, message }: Packet) -> Outcome {
        self.call(to, |lease, now| lease.receive(now, Peer(from as u8), message))
    }

    /// Takes down every link of `node` but the one to `neighbour`.
    pub fn keep_only_link(&mut self, node: usize, neighbour: usize) {
        self.nodes[node].lease.set_peers(PeerSet::default().with(Peer(neighbour as u8)));
    }

    /// Completes the node's write, if one is under way.
    pub fn sync(&mut self, node: usize) -> Outcome {
        let Some((revision, stored)) = self.nodes[node].writing.take() else { return Ok(()) };
        self.nodes[node].disk = stored;
        self.checker.note_write(node, stored);
        self.call(node, |lease, _| lease.note_saved(revision))
    }

    /// Crashes the node, losing the write under way, and starts it again.
    pub fn restart(&mut self, node: usize) -> Outcome {
        let Participant { lease, writing, pacer, me, clock, disk } = &mut self.nodes[node];
        let timing = Timing::new(LEASE);
        me.boot.0 += 1;
        *lease = Lease::new(clock.read(self.now), self.members.clone(), timing, *me, *disk);
        (*writing, *pacer) = (None, Pacer::new(timing));
        self.link_up(node);
        self.tick(node)
    }

    pub fn wipe(&mut self, node: usize) -> Outcome {
        self.checker.note_wipe(node, std::mem::take(&mut self.nodes[node].disk));
        self.restart(node)
    }

    /// Ticks and delivers among `nodes` until all is still, holding back what is not `allowed`.
    /// Every disk works but the `stuck` one.
    pub fn exchange_now(
        &mut self,
        nodes: &[usize],
        stuck: Option<usize>,
        allowed: impl Fn(&Packet) -> bool,
    ) -> Outcome {
        let passes = |p: &Packet| nodes.contains(&p.from) && nodes.contains(&p.to) && allowed(p);
        let writers = || nodes.iter().copied().filter(|&node| Some(node) != stuck);
        loop {
            nodes.iter().try_for_each(|&node| self.tick(node))?;
            writers().try_for_each(|node| self.sync(node))?;
            match self.in_flight.iter().position(passes) {
                Some(next) => {
                    let packet = self.in_flight.remove(next);
                    self.deliver(packet)?;
                }
                None if writers().any(|node| self.nodes[node].writing.is_some()) => {}
                None => return Ok(()),
            }
        }
    }

    /// The same for long enough to give up on the other nodes, which is a tenth of a lease.
    pub fn exchange(
        &mut self,
        nodes: &[usize],
        stuck: Option<usize>,
        allowed: impl Fn(&Packet) -> bool,
    ) -> Outcome {
        for _ in 0..4 {
            self.exchange_now(nodes, stuck, &allowed)?;
            self.now = self.now + LEASE / 40;
        }
        Ok(())
    }

    fn link_up(&mut self, node: usize) {
        let beside = [(node + 1) % 6, (node + 5) % 6].into_iter();
        let peers = beside.filter(|&other| other < self.nodes.len()).map(|other| Peer(other as u8));
        let peers = peers.collect();
        self.nodes[node].lease.set_peers(peers);
    }

    fn call(&mut self, from: usize, call: impl FnOnce(&mut Lease, Time)) -> Outcome {
        let Participant { lease, writing, pacer, me, clock, .. } = &mut self.nodes[from];
        let now = clock.read(self.now);
        call(lease, now);
        loop {
            lease.advance(now);
            let mut eventful = false;
            while let Some(event) = lease.next_event() {
                if let LeaseEvent::HandedOver(will) = event {
                    self.notices.push(first_choice(will));
                }
                pacer.observe(now, event, lease);
                eventful = true;
            }
            if pacer.take_turn(now, lease) {
                lease.claim(now, 1, false);
            } else if !eventful {
                break;
            }
        }
        let state = lease.state();
        *writing = writing.or((!state.is_saved()).then(|| (state.revision(), state.value())));
        let sends = lease.take_sends().into_iter();
        self.in_flight.extend(sends.map(|(to, message)| Packet { from, to: to.0.into(), message }));
        let leads = lease.leadership(now).map(|it| (*me, it.term, clock.when(it.until)));
        self.checker.observe(self.now, from, leads)
    }
}

fn first_choice(will: Will) -> Notice {
    will.handover.map_or(Notice::Release(will.release), Notice::Handover)
}
