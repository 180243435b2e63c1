//! Progress and calm, which hold only for the part of a cluster that faults have left alone.

use std::time::Duration;

use super::{Disk, World};
use crate::mesh::{Edge, Position};
use crate::node::{Bar, Ending, Notice};
use crate::sim::Violation;
use crate::types::Time;

/// A node that was wiped or cut off counts again one lease after its return. Then comes the lease
/// that it failed to renew, and before it the time to find a half-open connection and dial again.
const RECOVERY_LEASES: u32 = 4;

impl World {
    /// The node that should lead if nothing more goes wrong: the highest in the connected majority
    /// that is eligible, or will be once it has backed off.
    pub fn rightful_leader(&self) -> Option<usize> {
        let group = self.majority(Duration::ZERO, None)?;
        let willing = |&index: &usize| {
            let passing = |bar: Bar| match bar {
                Bar::DiskFailed | Bar::DiskSlow => self.machines[index].disk == Disk::Sound,
                _ => bar == Bar::BackingOff,
            };
            self.node(index).is_some_and(|node| node.bar().is_none_or(passing))
        };
        group.into_iter().filter(willing).max_by_key(|&index| self.setup.ranks[index])
    }

    /// Whether there is a connected majority with a node that is eligible now.
    pub fn could_elect(&self) -> bool {
        let group = self.majority(Duration::ZERO, None).unwrap_or_default();
        group.into_iter().any(|index| self.node(index).is_some_and(|node| node.bar().is_none()))
    }

    /// The leader, if every node of the connected majority knows it and its term.
    pub fn agreed_leader(&self) -> Option<usize> {
        let spell = self.leader()?;
        let expected = Some((self.setup.ranks[spell.node].position, spell.term));
        let agrees = |&index: &usize| {
            let now = self.machines[index].clock.read(self.now);
            self.node(index).is_some_and(|node| node.leader(now) == expected)
        };
        let group = self.majority(Duration::ZERO, None)?;
        (group.contains(&spell.node) && group.iter().all(agrees)).then_some(spell.node)
    }

    pub(super) fn check_notice(&mut self, index: usize, notice: Notice) {
        let recovery = self.setup.settings.lease * RECOVERY_LEASES;
        match notice {
            Notice::Link { up: true, .. } | Notice::Eligibility(_) | Notice::Leaving(_, None) => {
                self.last_upheaval = self.now;
            }
            Notice::LeftOffice(_, Ending::Lapsed)
                if self.majority(recovery, None).is_some_and(|group| group.contains(&index)) =>
            {
                self.violate(Violation::Unseated(index));
            }
            // An election cannot see a node that returned, or became eligible, after it had passed.
            Notice::TookOffice(_) if self.now >= self.last_upheaval + recovery => {
                let previous = self.spells().last().map(|spell| spell.node);
                let group =
                    self.majority(recovery, previous).filter(|group| group.contains(&index));
                let outranks = |&other: &usize| {
                    self.setup.ranks[other] > self.setup.ranks[index]
                        && self.node(other).is_some_and(|node| node.bar().is_none())
                };
                if let Some(higher) = group.into_iter().flatten().find(outranks) {
                    self.violate(Violation::PassedOver { taker: index, higher });
                }
            }
            _ => {}
        }
    }

    /// The connected majority of machines and wires that have been free of faults for `span`.
    fn majority(&self, span: Duration, without: Option<usize>) -> Option<Vec<usize>> {
        let left_alone = |disturbed: Option<Time>| disturbed.is_none_or(|at| at + span <= self.now);
        let index = |position: Position| {
            let found = self.setup.ranks.binary_search_by_key(&position, |rank| rank.position);
            found.expect("the mesh and the ranks list the same positions")
        };
        let alive = |position: Position| {
            let (index, machine) = (index(position), &self.machines[index(position)]);
            let sound = machine.disk == Disk::Sound || span.is_zero();
            self.is_running(index)
                && sound
                && left_alone(machine.disturbed)
                && Some(index) != without
        };
        let usable = |edge: Edge| {
            [edge.black, edge.white()].into_iter().all(|end| {
                let wire = &self.machines[index(end)].wires[edge.link.index()];
                !wire.blocked && wire.delay.is_zero() && left_alone(wire.disturbed)
            })
        };
        let mesh = &self.setup.settings.mesh;
        let largest = mesh.groups(alive, usable).into_iter().next()?;
        (largest.len() >= mesh.quorum()).then(|| largest.into_iter().map(index).collect())
    }
}
