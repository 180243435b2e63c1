//! The loop that drives the state machine. It never waits for a disk, a name, a log or a client.

mod disk;
mod handle;
mod journal;
mod metrics;
mod names;
mod report;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::join_all;
use hm_proto::codec;
use hm_proto::control::{JobStatus, LinkProblem};
use hm_proto::lease::Stored;
use hm_proto::mesh::Link;
use hm_proto::node::{self, Effect, Input, Node, Notice};
use hm_proto::types::{BootId, Term, Time};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub(crate) use handle::{Command, Handle};
pub(crate) use names::Names;

use crate::clock::{self, Alarm};
use crate::net::{Connection, NetError};
use crate::office::Chair;
use crate::state_file::StateFile;
use disk::Disk;
use metrics::Metrics;

struct Wire {
    connection: Box<Connection>,
    _guard: oneshot::Sender<()>,
}

pub(crate) struct Engine {
    node: Node,
    names: Names,
    handle: Handle,
    commands: mpsc::UnboundedReceiver<Command>,
    alarm: Alarm,
    disk: Disk,
    wires: [Option<Wire>; 3],
    started: Time,
    /// For the metrics: the last term seen in office, and when this node's own office was to end.
    last_term: Option<Term>,
    office_ends: Option<Time>,
    /// What the node cannot know, kept for its status.
    problems: [Option<LinkProblem>; 3],
    disk_error: Option<String>,
    health_error: Option<String>,
    job: Option<JobStatus>,
}

impl Engine {
    pub fn new(
        config: node::Config,
        boot: BootId,
        stored: Stored,
        state_file: StateFile,
        names: Names,
    ) -> io::Result<(Self, Handle)> {
        let (sender, commands) = mpsc::unbounded_channel();
        let handle = Handle {
            commands: sender,
            changes: watch::Sender::new(()),
            chair: Chair::default(),
            metrics: Arc::new(Metrics::new(config.plan.algorithm())),
        };
        let started = clock::now();
        let engine = Self {
            node: Node::new(started, config, boot, stored),
            names,
            handle: handle.clone(),
            commands,
            alarm: Alarm::new()?,
            disk: Disk::start(state_file, handle.clone())?,
            wires: [None, None, None],
            started,
            last_term: None,
            office_ends: None,
            problems: [None, None, None],
            disk_error: None,
            health_error: None,
            job: None,
        };
        Ok((engine, handle))
    }

    /// Runs until told to stop, and office is given up. `tasks` are the listener and the diallers.
    pub async fn run(mut self, mut tasks: JoinSet<()>) {
        // A panic drops this too, so a program never waits on an engine that has gone.
        let closing = self.handle.chair.close_on_drop();
        poll_fn(|cx| self.poll(cx)).await;
        drop(closing);
        tasks.shutdown().await;
        let (timing, store) = (self.node.config().timing, self.node.store());
        let closing = self.wires.into_iter().flatten().map(|wire| wire.connection.close());
        let last = (!store.is_saved()).then(|| *store.wanted());
        _ = tokio::join!(
            timeout(timing.renew, join_all(closing)),
            timeout(timing.lease, self.disk.finish(last))
        );
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        loop {
            while let Poll::Ready(Some(command)) = self.commands.poll_recv(cx) {
                self.obey(command);
                self.carry_out_effects();
            }
            Link::ALL.into_iter().for_each(|link| self.read(cx, link));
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
            Command::Input(input) => self.node.handle(now, input),
            Command::Health(health) => {
                self.health_error = health.err();
                self.node.handle(now, Input::Health(self.health_error.is_none()));
            }
            Command::Job(job) => {
                self.job = Some(job);
                self.handle.changes.send_replace(());
            }
            Command::Written(written) => {
                match &written {
                    Ok(took) => self.handle.metrics.disk_time.observe(took.as_secs_f64()),
                    Err(_) => self.handle.metrics.disk_failures.inc(),
                }
                self.disk_error = written.err().map(|error| error.to_string());
                self.node.handle(now, Input::Written { succeeded: self.disk_error.is_none() });
            }
            Command::Status(reply) => _ = reply.send(self.status(now)),
            Command::Admits(link, boot, reply) => _ = reply.send(self.node.admits(now, link, boot)),
            Command::Connected { link, boot, connection, guard } => {
                if self.node.connect(now, link, boot).is_ok() {
                    self.wires[link.index()] = Some(Wire { connection, _guard: guard });
                    self.problems[link.index()] = None;
                }
            }
            Command::Problem(link, error) => self.note_problem(link, &error),
        }
    }

    fn read(&mut self, cx: &mut Context, link: Link) {
        while let Some(wire) = &mut self.wires[link.index()]
            && let Poll::Ready(bytes) = wire.connection.poll_receive(cx)
        {
            let handled = bytes.and_then(|bytes| Ok(codec::decode(&bytes)?)).and_then(|frame| {
                let received = self.node.receive(clock::now(), link, frame);
                received.map_err(|invalid| NetError::Refused(invalid.to_string()))
            });
            if let Err(error) = handled {
                self.lose(link, &error);
            }
        }
    }

    /// All that one turn has queued for a link leaves in one write. `Err` if a link was lost.
    fn flush(&mut self, cx: &mut Context) -> Result<(), ()> {
        for link in Link::ALL {
            if let Some(wire) = &mut self.wires[link.index()]
                && let Poll::Ready(Err(error)) = wire.connection.poll_flush(cx)
            {
                self.lose(link, &error);
                return Err(());
            }
        }
        Ok(())
    }

    fn lose(&mut self, link: Link, error: &NetError) {
        self.wires[link.index()] = None;
        let problem = LinkProblem { text: error.to_string(), refused: error.is_refusal() };
        self.problems[link.index()] = Some(problem);
        self.node.disconnect(clock::now(), link);
    }

    /// The chair is updated here and frames leave only at the next flush. So this process knows
    /// that office is over before any other can.
    fn carry_out_effects(&mut self) {
        loop {
            while let Some(effect) = self.node.effect() {
                self.carry_out(effect);
            }
            let now = clock::now();
            let office = self.node.office(now);
            self.measure_margin(now, office.map(|office| office.until));
            let Some(term) = self.handle.chair.publish(office) else { return };
            self.node.handle(now, Input::Vacated(term));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(link, frame) => {
                self.handle.metrics.count(link, &frame.message);
                if let Some(wire) = &mut self.wires[link.index()]
                    && let Err(error) = wire.connection.queue(&codec::encode(&frame))
                {
                    self.lose(link, &error);
                }
            }
            Effect::Write(stored) => self.disk.write(stored),
            Effect::Hangup(link) => self.lose(link, &NetError::Timeout),
            Effect::Notice(notice) => {
                self.log(notice);
                self.measure(notice);
                if let Notice::Link { .. }
                | Notice::Leader(_)
                | Notice::Eligibility(_)
                | Notice::Leaving(..) = notice
                {
                    self.handle.changes.send_replace(());
                }
            }
        }
    }
}
