//! One node's whole state machine: links, elections and the lease, with no I/O.

mod conduct;
mod links;
mod lookout;
mod notice;
mod standing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use links::SecondCopy;
pub use notice::{Cause, Ending, Notice, Withdrawal};
pub use standing::{Bar, Preempt};

use crate::election::{Elector, Plan, Record};
use crate::lease::{KEEPS_PLACE, Lease, Office, Store, Stored};
use crate::mesh::{Link, LinkSet, Mesh, Position};
use crate::message::{Frame, Invalid, Message};
use crate::timing::Timing;
use crate::types::{BootId, MAX_COUNTER, Rank, Term, Time};
use links::Links;
use lookout::Lookout;
use standing::Standing;

/// With a lease so long that this misses a renewal, the rest of that lease is time enough.
const MAX_LISTEN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Config {
    pub mesh: Arc<Mesh>,
    pub plan: Plan,
    pub timing: Timing,
    pub rank: Rank,
    pub preempt: Preempt,
    pub hold_down: Duration,
    /// False if the node must wait for [`Input::Health`] before it is eligible.
    pub healthy: bool,
}

/// What happens to a node, apart from time passing and its links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// The last [`Effect::Write`] has been synced, or has failed.
    Written {
        succeeded: bool,
    },
    Drain(bool),
    Health(bool),
    /// The node has work to do whenever it leads: a job, or a program's own.
    HasWork,
    /// An operator vouches for the node: its back-off ends, and its short spells are forgotten.
    Forgive,
    /// Hand over office if it is held, because the process is about to exit.
    Stop,
    /// The same for a few seconds only, while a whole cluster is being stopped.
    StandAside,
    /// The work of this term has stopped, so office may be released. If the node was not leaving,
    /// the work has failed, and the node backs off.
    Vacated(Term),
    /// The work of this term has stopped because the lease was about to run out.
    Yielded(Term),
}

/// What the driver must do, in order. Nothing here waits for the disk: a grant that needs a write
/// is not produced until [`Input::Written`] has come back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Send(Link, Frame),
    /// Replace the stored state and sync it. Only one write is asked for at a time.
    Write(Stored),
    /// Close the link's connection. The node has already written it off.
    Hangup(Link),
    Notice(Notice),
}

/// The paper's three states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Normal,
    /// Taking part in an election, or waiting for its nominee.
    Candidate,
    Leader,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Candidate => "candidate",
            Self::Leader => "leader",
        }
    }
}

/// A driver calls [`connect`](Node::connect), [`disconnect`](Node::disconnect),
/// [`receive`](Node::receive) or [`handle`](Node::handle) as things happen, and
/// [`tick`](Node::tick) at the [`deadline`](Node::deadline). After each call it carries out every
/// [`effect`](Node::effect). `now` never goes back.
pub struct Node {
    config: Config,
    boot: BootId,
    links: Links,
    /// The links that were up when the node last acted on them.
    up: LinkSet,
    elector: Elector,
    lease: Lease,
    lookout: Lookout,
    standing: Standing,
    /// The leader last given in a [`Notice::Leader`].
    reported_leader: Option<(Position, Term)>,
    /// Since when this node has been a nominee with no leaving leader to wait for.
    nominated_at: Time,
    /// The earliest that it may challenge a leader again.
    next_challenge: Time,
    has_work: bool,
    /// Once the node is stopping: when it may exit, unless the leader is stopping its work.
    exit_at: Option<Time>,
    effects: VecDeque<Effect>,
}

impl Node {
    pub fn new(now: Time, config: Config, boot: BootId, stored: Stored) -> Self {
        let Config { ref mesh, ref plan, timing, rank, .. } = config;
        let round_time = timing.lease * plan.leases_per_round(mesh);
        let mut node = Self {
            links: Links::new(timing),
            up: LinkSet::default(),
            elector: Elector::new(mesh.clone(), plan.clone(), rank),
            lease: Lease::new(now, mesh.clone(), timing, rank, boot, stored),
            lookout: Lookout::new(now, timing, round_time, boot),
            standing: Standing::new(now, &config, stored.short_spells),
            reported_leader: None,
            nominated_at: now,
            next_challenge: now,
            has_work: false,
            exit_at: None,
            effects: VecDeque::new(),
            config,
            boot,
        };
        node.settle(now);
        node
    }

    /// Whether [`Node::connect`] would accept this life of the neighbour.
    pub fn admits(&self, now: Time, link: Link, boot: BootId) -> Result<(), SecondCopy> {
        self.links.admits(now, link, boot)
    }

    /// An authenticated connection to the neighbour, which replaces any older one.
    pub fn connect(&mut self, now: Time, link: Link, boot: BootId) -> Result<(), SecondCopy> {
        assert!(self.config.mesh.links(self.config.rank.position).contains(link), "no such link");
        self.admits(now, link, boot)?;
        if self.links.is_connected(link) {
            // What was sent on the old connection may be lost.
            self.disconnect(now, link);
        }
        self.links.connect(now, link, boot);
        self.settle(now);
        Ok(())
    }

    pub fn disconnect(&mut self, now: Time, link: Link) {
        self.links.disconnect(link);
        self.settle(now);
    }

    /// A frame from a link. One from a link that is not connected is ignored.
    pub fn receive(&mut self, now: Time, link: Link, frame: Frame) -> Result<(), Invalid> {
        Invalid::unless(frame.round.0 <= MAX_COUNTER, "a round that is out of range")?;
        match &frame.message {
            Message::Beat => {}
            Message::Election(message) => self.elector.validate(message)?,
            Message::Lease(message) => self.lease.validate(message)?,
        }
        if !self.links.is_connected(link) {
            return Ok(());
        }
        self.links.received(now, link, frame.hears_you);
        if frame.round > self.elector.round() {
            self.elector.adopt(frame.round);
            self.lookout.heard_of_round(now);
        }
        self.act_on_links(now);
        match frame.message {
            Message::Beat => {}
            Message::Lease(message) => self.lease.receive(now, link, message),
            Message::Election(_) if frame.round < self.elector.round() => {
                self.send(now, link, Message::Beat);
            }
            Message::Election(message) => self.take_part(now, link, message),
        }
        self.settle(now);
        Ok(())
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        match input {
            Input::Written { succeeded } => self.lease.store.finish_write(now, succeeded),
            Input::Drain(drained) => _ = self.lease.store.edit(|stored| stored.drained = drained),
            Input::Health(healthy) => self.standing.healthy = healthy,
            Input::HasWork => {
                self.has_work = true;
                if self.config.preempt == Preempt::Auto {
                    self.lease.keep_place();
                }
            }
            Input::Forgive => {
                self.standing.stop_standing_aside();
                self.forgive();
            }
            // A node that is stopped in order is in no crash loop, so its next start is a clean one.
            Input::Stop => {
                self.standing.stopping = true;
                self.exit_at.get_or_insert(now + self.time_to_listen());
                self.forgive();
            }
            Input::StandAside => self.standing.stand_aside(now),
            Input::Vacated(term) => self.vacate(now, term, Ending::Failed),
            Input::Yielded(term) => self.vacate(now, term, Ending::Lapsed),
        }
        self.settle(now);
    }

    /// Silence is judged only here. A driver that was held up should first deliver what has
    /// arrived, so that its own delay is not taken for a neighbour's.
    pub fn tick(&mut self, now: Time) {
        for link in self.links.expire(now).iter() {
            self.links.disconnect(link);
            self.effects.push_back(Effect::Hangup(link));
        }
        self.lookout.expire(now);
        self.exit_at = self.exit_at.map(|at| if now >= at { Time::default() } else { at });
        self.settle(now);
        self.act_on_timers(now);
        self.settle(now);
    }

    pub fn deadline(&self) -> Time {
        let parts = [self.links.deadline(), self.lease.deadline(), self.standing.deadline()];
        let own = self.lookout.leader_expiry().min(self.timers_deadline());
        let exit = self.exit_at.filter(|&at| at != Time::default());
        parts.into_iter().chain(exit).fold(own, Time::min)
    }

    /// Whether the node has been told to stop, and is needed no longer.
    ///
    /// A whole cluster may be stopping. If its followers left at once, the leader's lease would
    /// end before its work had had its time to stop. So they stay while it says that it is leaving.
    pub fn may_exit(&self, now: Time) -> bool {
        self.exit_at.is_some_and(|at| match (self.leader(now), self.lookout.leader) {
            (None, _) => true,
            (Some(_), Some(heard)) if self.office(now).is_none() => now >= at && !heard.leaving,
            (Some(_), _) => false,
        })
    }

    /// How long a stopping follower listens for the news that its leader is stopping too.
    fn time_to_listen(&self) -> Duration {
        let leader_has_work = self.lookout.leader.is_some_and(|l| l.rank.id == KEEPS_PLACE);
        let listens = self.has_work || leader_has_work;
        if listens { self.config.timing.quiet.min(MAX_LISTEN) } else { Duration::ZERO }
    }

    pub fn effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The spell that this node is in at `now`. Ask with a fresh time, every time.
    pub fn office(&self, now: Time) -> Option<Office> {
        self.lease.office(now)
    }

    pub fn state(&self, now: Time) -> State {
        if self.office(now).is_some() {
            State::Leader
        } else if self.lookout.attempts > 0 || self.lease.candidacy().is_some() {
            State::Candidate
        } else {
            State::Normal
        }
    }

    /// The leader and its term: this node if it holds office, or else another whose renewal it
    /// has heard within the last lease.
    pub fn leader(&self, now: Time) -> Option<(Position, Term)> {
        let me = self.config.rank.position;
        let heard = self.lookout.leader.filter(|_| now < self.lookout.leader_expiry());
        let other = heard.map(|leader| (leader.rank.position, leader.term));
        self.office(now).map(|office| (me, office.term)).or(other.filter(|other| other.0 != me))
    }

    pub fn bar(&self) -> Option<Bar> {
        self.standing.bar
    }

    pub fn backing_off_until(&self) -> Option<Time> {
        self.standing.backing_off_until
    }

    pub fn links_up(&self) -> LinkSet {
        self.up
    }

    pub fn store(&self) -> &Store {
        &self.lease.store
    }

    /// This node's share of the last election that had an outcome.
    pub fn last_election(&self) -> Option<&Record> {
        self.elector.record()
    }

    pub fn boot(&self) -> BootId {
        self.boot
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Follows up whatever has changed until nothing more does, then writes and beats.
    fn settle(&mut self, now: Time) {
        self.act_on_links(now);
        loop {
            self.lease.advance(now);
            if let Some(stored) = self.lease.store.next_write(now) {
                self.effects.push_back(Effect::Write(stored));
            }
            let eventful = self.act_on_lease(now);
            if !(self.act_on_standing(now) | eventful) {
                break;
            }
        }
        for link in self.links.owed_a_beat(now).iter() {
            self.send(now, link, Message::Beat);
        }
        let leader = self.leader(now);
        if std::mem::replace(&mut self.reported_leader, leader) != leader {
            self.notice(Notice::Leader(leader));
        }
    }

    fn send(&mut self, now: Time, link: Link, message: Message) {
        if let Some(hears_you) = self.links.sending(now, link) {
            let frame = Frame { round: self.elector.round(), hears_you, message };
            self.effects.push_back(Effect::Send(link, frame));
        }
    }

    fn notice(&mut self, notice: Notice) {
        self.effects.push_back(Effect::Notice(notice));
    }
}
