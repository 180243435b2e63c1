//! The lease alone, on a few nodes, with every delivery, write and tick chosen by the caller.
//!
//! The network here is worse than TCP: it may hold any message for any time, in any order.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::judge::{Judge, Spell, Violation};
use crate::lease::{Lease, LeaseMessage, Stored};
use crate::mesh::{Link, LinkSet, Mesh, Position};
use crate::timing::Timing;
use crate::types::{BootId, Rank, Time};

pub const LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub message: LeaseMessage,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub lease: Lease,
    pub writing: Option<Stored>,
    position: Position,
    clock: Clock,
    stored: Stored,
    boots: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rig {
    mesh: Arc<Mesh>,
    pub now: Time,
    pub members: Vec<Member>,
    pub in_flight: Vec<Packet>,
    judge: Judge,
}

impl Rig {
    /// A path of up to five nodes round the hexagon, or the whole of it, with one drift each.
    pub fn new(drifts: &[i32]) -> Self {
        let positions: Vec<Position> =
            Mesh::whole(1).rings().members(1).take(drifts.len()).collect();
        let mesh = Arc::new(Mesh::new(1, positions.iter().copied()));
        let member = |(position, &drift): (Position, &i32)| Member {
            lease: boot(&mesh, Time::default(), position, 0, Stored::default()),
            writing: None,
            position,
            clock: Clock::new(Time::default(), drift),
            stored: Stored::default(),
            boots: 0,
        };
        let members = positions.into_iter().zip(drifts).map(member).collect();
        Self {
            mesh,
            now: Time::default(),
            members,
            in_flight: Vec::new(),
            judge: Judge::new(LEASE),
        }
    }

    #[cfg(test)]
    pub fn leader(&self) -> Option<Spell> {
        self.judge.spells.last().copied().filter(|spell| self.now < spell.until)
    }

    /// Whether the node has something to do by its own clock.
    pub fn is_due(&self, node: usize) -> bool {
        self.members[node].lease.deadline() <= self.members[node].clock.read(self.now)
    }

    pub fn spells(&self) -> &[Spell] {
        &self.judge.spells
    }

    /// Lets the node do what is due. Until this is called it is as good as frozen.
    pub fn tick(&mut self, node: usize) -> Result<(), Violation> {
        self.call(node, |_, _| ())
    }

    pub fn nominate(&mut self, node: usize) -> Result<(), Violation> {
        self.call(node, |lease, _| lease.nominate(false))
    }

    pub fn release(&mut self, node: usize) -> Result<(), Violation> {
        self.call(node, Lease::release)
    }

    pub fn deliver(&mut self, Packet { from, to, message }: Packet) -> Result<(), Violation> {
        let link = self.link(to, from);
        self.call(to, |lease, now| lease.receive(now, link, message))
    }

    /// Takes down every link of `node` but the one to `neighbour`.
    pub fn keep_only_link(&mut self, node: usize, neighbour: usize) {
        let link = self.link(node, neighbour);
        self.members[node].lease.set_links(LinkSet::default().with(link));
    }

    fn link(&self, node: usize, neighbour: usize) -> Link {
        self.members[node]
            .position
            .link_to(self.members[neighbour].position)
            .expect("they are neighbours")
    }

    /// Completes the node's write, if one is under way.
    pub fn sync(&mut self, node: usize) -> Result<(), Violation> {
        let Some(stored) = self.members[node].writing.take() else { return Ok(()) };
        self.members[node].stored = stored;
        self.call(node, |lease, now| lease.store.finish_write(now, true))
    }

    /// Crashes the node, losing the write under way, and starts it again.
    pub fn restart(&mut self, node: usize) -> Result<(), Violation> {
        let member = &mut self.members[node];
        (member.boots, member.writing) = (member.boots + 1, None);
        let now = member.clock.read(self.now);
        member.lease = boot(&self.mesh, now, member.position, member.boots, member.stored);
        self.tick(node)
    }

    pub fn wipe(&mut self, node: usize) -> Result<(), Violation> {
        self.members[node].stored = Stored::default();
        self.judge.note_wipe(self.now);
        self.restart(node)
    }

    fn call(&mut self, from: usize, call: impl FnOnce(&mut Lease, Time)) -> Result<(), Violation> {
        let Member { lease, writing, clock, position, .. } = &mut self.members[from];
        let (now, position) = (clock.read(self.now), *position);
        call(lease, now);
        lease.advance(now);
        lease.outbox.events.clear();
        *writing = lease.store.next_write(now).or(*writing);
        let office = lease.office(now).map(|office| (office.term, clock.when(office.until)));
        for (link, message) in std::mem::take(&mut lease.outbox.sends) {
            self.in_flight.push(Packet { from, to: self.across(position, link), message });
        }
        self.judge.observe(self.now, from, office)
    }

    fn across(&self, position: Position, link: Link) -> usize {
        let there = self.members.iter().position(|member| member.position == position.across(link));
        there.expect("the lease sends on links that are up")
    }
}

fn boot(mesh: &Arc<Mesh>, now: Time, position: Position, boots: u64, stored: Stored) -> Lease {
    let (timing, rank) = (Timing::new(LEASE), Rank { id: 1, position });
    let mut lease = Lease::new(now, mesh.clone(), timing, rank, BootId(boots), stored);
    lease.set_links(mesh.links(position));
    lease
}
