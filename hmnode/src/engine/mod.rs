//! The loop that drives the state machine. It never waits for a disk, a name, a log or a client.

mod disk;
mod executor;
mod journal;
mod meter;
mod status;

use std::fs::{File, TryLockError};
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::join_all;
use hm_client::control::LinkProblem;
use hm_client::{Connection, NetError};
use hm_proto::config::MemberId;
use hm_proto::node::{Effect, StateMachine};
use hm_proto::policy::{Event, Order};
use hm_proto::wire::codec;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub(crate) use executor::Executor;
pub(crate) use meter::{Measurement, Meter};

use crate::clock::{self, Alarm};
use crate::directory::Directory;
use crate::handle::{Command, Handle};
use crate::state_file::StateFile;
use disk::Disk;
use journal::Journal;
use status::Facts;

struct Wire {
    peer: MemberId,
    connection: Box<Connection>,
    _guard: watch::Sender<()>,
}

pub(crate) struct Engine {
    node: StateMachine,
    handle: Handle,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Its reader never waits, so it does not fill.
    knocks: mpsc::UnboundedSender<MemberId>,
    alarm: Alarm,
    disk: Disk,
    executor: Executor,
    wires: Vec<Wire>,
    facts: Facts,
    meter: Meter,
}

impl Engine {
    pub fn new(
        node: StateMachine,
        state_file: StateFile,
        directory: Arc<Directory>,
        knocks: mpsc::UnboundedSender<MemberId>,
        executor: Executor,
        meter: Meter,
        prepare_thread: impl FnOnce() + Send + 'static,
    ) -> io::Result<(Self, Handle)> {
        let (handle, commands) = Handle::new();
        let engine = Self {
            node,
            handle: handle.clone(),
            commands,
            knocks,
            alarm: Alarm::new()?,
            disk: Disk::start(state_file, handle.clone(), prepare_thread)?,
            executor,
            wires: Vec::new(),
            facts: Facts::new(directory, clock::now()),
            meter,
        };
        Ok((engine, handle))
    }

    /// Runs until the node has been told to stop, and may. `tasks` are the listener and the diallers.
    /// It starts no election while `gate` is locked.
    pub async fn run(mut self, mut tasks: JoinSet<()>, mut gate: Option<File>) {
        // A panic drops this too, so a program never waits on an engine that has gone.
        let closing = self.handle.leadership.close_on_drop();
        poll_fn(|cx| {
            gate.take_if(|gate| !matches!(gate.try_lock_shared(), Err(TryLockError::WouldBlock)));
            if gate.is_some() {
                self.node.hold_back(clock::now());
            }
            self.poll(cx)
        })
        .await;
        drop(closing);
        self.executor.finish().await;
        tasks.shutdown().await;
        let timing = self.node.options().timing;
        let closing = self.wires.into_iter().map(|wire| wire.connection.close());
        let last = (!self.node.is_saved()).then(|| self.node.disk_state());
        _ = tokio::join!(
            timeout(timing.renew, join_all(closing)),
            timeout(timing.lease, self.disk.finish(last))
        );
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        self.node.woken(clock::now(), self.alarm.set_for);
        loop {
            while let Poll::Ready(Some(command)) = self.commands.poll_recv(cx) {
                self.obey(command);
                self.carry_out_effects();
            }
            (0..self.wires.len()).rev().for_each(|wire| self.read(cx, wire));
            self.carry_out_effects();
            while self.flush(cx).is_err() {
                self.carry_out_effects();
            }
            if self.node.may_exit(clock::now()) {
                return Poll::Ready(());
            }
            std::task::ready!(self.alarm.poll_until(cx, self.node.deadline()));
            self.node.tick(clock::now());
            self.carry_out_effects();
        }
    }

    fn obey(&mut self, command: Command) {
        let now = clock::now();
        match command {
            Command::Order(order) => self.node.obey(now, order),
            Command::Health(health) => {
                self.facts.health_error = health.err();
                self.node.obey(now, Order::Health(self.facts.health_error.is_none()));
            }
            Command::Job(job) => {
                self.facts.job = Some(job);
                self.handle.note_change();
            }
            Command::Written(written) => {
                (self.meter.record)(Measurement::Write(written.as_ref().ok().copied()));
                self.facts.disk_error = written.err().map(|error| error.to_string());
                self.node.written(now, self.facts.disk_error.is_none());
            }
            Command::Status(reply) => _ = reply.send(self.facts.status(&self.node, now)),
            Command::Admits(peer, origin, reply) => {
                _ = reply.send(self.node.admits(now, peer, origin))
            }
            Command::Knocked(peer, reply) => _ = reply.send(self.node.knocked(now, peer)),
            Command::KnockAnswered(member, answer) => self.node.knock_answered(now, member, answer),
            Command::Connected { peer, origin, connection, guard } => {
                if self.node.admits(now, peer, origin).is_ok() {
                    // The old connection's last effects must not reach the new one.
                    self.wires.retain(|wire| wire.peer != peer.member);
                    self.node.disconnect(now, peer.member);
                    self.carry_out_effects();
                    if self.node.connect(clock::now(), peer, origin).is_ok() {
                        self.wires.push(Wire { peer: peer.member, connection, _guard: guard });
                        self.facts.problems.remove(&peer.member);
                    }
                }
            }
            Command::Notice(notice) => _ = self.node.receive_notice(now, notice),
            Command::Found(successor, found) => self.executor.note_found(successor, &found),
            Command::Problem(peer, error) => {
                if error.is_refusal() || !self.node.peers().is_up(peer) {
                    self.journal().failed_dial(peer, &error);
                    self.facts.problems.insert(peer, LinkProblem::from(&error));
                }
            }
        }
    }

    /// Removes no wire but this one.
    fn read(&mut self, cx: &mut Context, wire: usize) {
        let peer = self.wires[wire].peer;
        while let Poll::Ready(bytes) = self.wires[wire].connection.poll_receive(cx) {
            let handled = bytes.and_then(|bytes| Ok(codec::decode(&bytes)?)).and_then(|frame| {
                let received = self.node.receive(clock::now(), peer, frame);
                received.map_err(|invalid| NetError::Refused(invalid.to_string()))
            });
            if let Err(error) = handled {
                return self.lose(peer, &error);
            }
        }
    }

    /// All that one turn has queued for a peer leaves in one write. `Err` if a peer was lost.
    fn flush(&mut self, cx: &mut Context) -> Result<(), ()> {
        let failure = self.wires.iter_mut().find_map(|wire| match wire.connection.poll_flush(cx) {
            Poll::Ready(Err(error)) => Some((wire.peer, error)),
            _ => None,
        });
        let Some((peer, error)) = failure else { return Ok(()) };
        self.lose(peer, &error);
        Err(())
    }

    fn lose(&mut self, peer: MemberId, error: &NetError) {
        self.wires.retain(|wire| wire.peer != peer);
        if self.node.peers().is_fixed(peer) {
            self.facts.problems.insert(peer, error.into());
        }
        self.node.disconnect(clock::now(), peer);
    }

    /// Leadership is published and the will is kept here, and frames leave only at the next flush.
    /// So this process and its watchdog know that a term has ended before any other can.
    fn carry_out_effects(&mut self) {
        loop {
            while let Some(effect) = self.node.effect() {
                self.carry_out(effect);
            }
            self.executor.keep(&self.node, &self.handle);
            let now = clock::now();
            let leadership = self.node.leadership(now);
            self.meter.lease(now, leadership.map(|leadership| leadership.until));
            let Some(term) = self.handle.leadership.publish(leadership) else { return };
            self.node.obey(now, Order::WorkStopped(term));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(peer, frame) => {
                (self.meter.record)(Measurement::Sent(&frame.message));
                if let Some(wire) = self.wires.iter_mut().find(|wire| wire.peer == peer)
                    && let Err(error) = wire.connection.queue(&codec::encode(&frame))
                {
                    self.lose(peer, &error);
                }
            }
            Effect::Knock(member) => _ = self.knocks.send(member),
            Effect::Execute(will) => self.executor.execute(will, &self.node, &self.handle),
            Effect::Write(stored) => self.disk.write(stored),
            Effect::Hangup(peer) => self.lose(peer, &NetError::Timeout),
            Effect::Report(Event::TooFew) => self.facts.awaited = self.journal().too_few(),
            Effect::Report(event) => {
                if let Event::Leader(Some(_)) = event {
                    self.facts.awaited.clear();
                }
                self.journal().event(event);
                if let Event::Link { peer, up } | Event::Bridge { peer, up } = event {
                    self.handle.hurries.send_replace(self.node.hurries(clock::now()));
                    self.handle.note_peer(peer, up);
                }
                if let Event::Leader(_) | Event::Successor(_) = event {
                    let (now, me) = (clock::now(), self.node.me().member);
                    let leads = self.node.leadership(now).is_some();
                    let in_line = leads || self.node.successor(now) == Some(me);
                    self.handle
                        .in_line
                        .send_if_modified(|it| std::mem::replace(it, in_line) != in_line);
                }
                self.meter.event(&self.node, event);
                if let Event::Link { .. }
                | Event::Bridge { .. }
                | Event::Remembers
                | Event::Leader(_)
                | Event::Successor(_)
                | Event::Eligibility(_)
                | Event::Leaving(..) = event
                {
                    self.handle.note_change();
                }
            }
        }
    }

    fn journal(&self) -> Journal<'_> {
        Journal { node: &self.node, facts: &self.facts }
    }
}
