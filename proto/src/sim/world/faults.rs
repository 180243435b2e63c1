//! What can be done to a simulated cluster.

use std::time::Duration;

use super::{Disk, Event, World};
use crate::lease::Stored;
use crate::mesh::Link;
use crate::node::{Input, Node};
use crate::sim::clock::Clock;
use crate::sim::wire::Wire;
use crate::types::{BootId, Time};

impl World {
    /// Starts the node's process, or thaws it if it is frozen.
    pub fn start(&mut self, index: usize) {
        if self.is_running(index) {
            return;
        }
        let machine = &mut self.machines[index];
        let thawing = std::mem::take(&mut machine.frozen);
        if !thawing {
            let config = self.setup.settings.config(self.plan.clone(), self.setup.ranks[index]);
            let (now, boot) = (machine.clock.read(self.now), BootId(self.random.number()));
            machine.node = Some(Node::new(now, config, boot, machine.stored));
        }
        machine.timer = Time::default();
        self.disturb(index, if thawing { "is thawed" } else { "starts" });
        let links =
            Link::ALL.into_iter().flat_map(|link| [Event::Arrival(link), Event::Dial(link)]);
        for event in links.chain([Event::Synced, Event::JobStopped, Event::Timer]) {
            // A thawed process meets what has piled up in no particular order.
            let pause = self.random.span(self.setup.hop);
            self.schedule(self.now + pause, index, event);
        }
        if !thawing {
            let has_job = self.setup.has_job;
            self.call(index, |node, now| has_job.then(|| node.handle(now, Input::HasWork)));
        }
    }

    pub fn start_all(&mut self) {
        (0..self.count()).for_each(|index| self.start(index));
    }

    pub fn freeze(&mut self, index: usize) {
        if self.is_running(index) {
            self.machines[index].frozen = true;
            self.disturb(index, "is frozen");
        }
    }

    /// Kills the process. Its neighbours see its connections close.
    pub fn kill(&mut self, index: usize) {
        self.disturb(index, "is killed");
        self.exit(index);
    }

    /// Stops the whole machine. Its neighbours are told nothing.
    pub fn cut_power(&mut self, index: usize) {
        self.disturb(index, "loses power");
        self.machines[index].wires.iter_mut().for_each(|wire| wire.reset(false));
        self.exit(index);
    }

    /// Kills the process and empties its disk.
    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        self.disturb(index, "is wiped");
        self.machines[index].stored = Stored::default();
        self.judge.note_wipe(self.now);
    }

    pub(super) fn exit(&mut self, index: usize) {
        Link::ALL.into_iter().for_each(|link| self.close(index, link));
        let machine = &mut self.machines[index];
        if let Some((_, stored)) = machine.writing.take().filter(|_| self.random.chance(50)) {
            machine.stored = stored;
        }
        (machine.node, machine.vacating, machine.frozen) = (None, None, false);
        machine.disturbed = Some(self.now);
        self.judge.observe(self.now, index, None).expect("leaving office breaks no promise");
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

    /// Makes the job fail, if this node is running it.
    pub fn fail_job(&mut self, index: usize) {
        if let Some(spell) = self.leader().filter(|spell| spell.node == index) {
            self.input(index, Input::Vacated(spell.term));
        }
    }

    /// Holds back, or lets through, all that reaches `index` over `link`.
    pub fn block_into(&mut self, index: usize, link: Link, blocked: bool) {
        if self
            .wire(index, link)
            .is_some_and(|w| std::mem::replace(&mut w.blocked, blocked) != blocked)
        {
            self.disturb_wire(index, link, if blocked { "is blocked" } else { "is open" });
            self.schedule(self.now, index, Event::Arrival(link));
        }
    }

    pub fn block_out_of(&mut self, index: usize, link: Link, blocked: bool) {
        if let Some(peer) = self.neighbour(index, link) {
            self.block_into(peer, link, blocked);
        }
    }

    /// Cuts a link in both directions, or mends it.
    pub fn cut(&mut self, index: usize, link: Link, cut: bool) {
        self.block_into(index, link, cut);
        self.block_out_of(index, link, cut);
    }

    /// Cuts, or mends, every link between the nodes for which `side` holds and the rest.
    pub fn partition(&mut self, side: impl Fn(usize) -> bool, cut: bool) {
        for (index, link) in self.links() {
            if self.neighbour(index, link).is_some_and(|peer| side(peer) != side(index)) {
                self.cut(index, link, cut);
            }
        }
    }

    /// Closes a connection at both ends, as a firewall may. It is dialled again.
    pub fn reset(&mut self, index: usize, link: Link) {
        let Some(peer) = self.neighbour(index, link) else { return };
        self.disturb_wire(index, link, "is reset");
        self.transmit(index, link, None);
        self.transmit(peer, link, None);
    }

    /// Delays all that reaches `index` over `link` from now on.
    pub fn delay_into(&mut self, index: usize, link: Link, delay: Duration) {
        if self.wire(index, link).is_some_and(|w| std::mem::replace(&mut w.delay, delay) != delay) {
            self.disturb_wire(index, link, &format!("is delayed by {delay:?}"));
        }
    }

    /// Tells a node, as if from a neighbour, that a new round has nominated it.
    #[cfg(test)]
    pub(in crate::sim) fn forge_announcement(&mut self, index: usize) {
        use crate::election::{Ballot, ElectionMessage};
        use crate::message::{Frame, Message};

        let ballot = Ballot { best: Some(self.setup.ranks[index]), voters: self.count() as u32 };
        let message = Message::Election(ElectionMessage::Announce { ballot, step: 0 });
        let frame = Frame { round: crate::types::Round(1000), hears_you: true, message };
        self.call(index, |node, now| node.receive(now, node.links_up().iter().next()?, frame).ok());
    }

    /// Every link once, by its black end.
    pub fn links(&self) -> Vec<(usize, Link)> {
        let blacks = (0..self.count()).filter(|&index| self.setup.ranks[index].position.is_black());
        let all = blacks.flat_map(|index| Link::ALL.map(|link| (index, link)));
        all.filter(|&(index, link)| self.neighbour(index, link).is_some()).collect()
    }

    fn wire(&mut self, index: usize, link: Link) -> Option<&mut Wire> {
        Some(&mut self.machines[index].wires[link.index()]).filter(|wire| wire.sender.is_some())
    }

    fn disturb(&mut self, index: usize, what: &str) {
        self.machines[index].disturbed = Some(self.now);
        self.log(index, format_args!("** {what}"));
    }

    fn disturb_wire(&mut self, index: usize, link: Link, what: &str) {
        self.machines[index].wires[link.index()].disturbed = Some(self.now);
        self.log(index, format_args!("** incoming link {link:?} {what}"));
    }
}
