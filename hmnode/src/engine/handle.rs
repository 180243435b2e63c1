//! How other tasks and threads reach the engine.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hm_proto::control::{JobStatus, Status};
use hm_proto::mesh::Link;
use hm_proto::node::{Input, SecondCopy};
use hm_proto::types::BootId;
use tokio::sync::{mpsc, oneshot, watch};

use super::Metrics;
use crate::net::{Connection, NetError};
use crate::office::Chair;

pub(crate) enum Command {
    Input(Input),
    Health(Result<(), String>),
    Job(JobStatus),
    Written(io::Result<Duration>),
    Status(oneshot::Sender<Status>),
    Admits(Link, BootId, oneshot::Sender<Result<(), SecondCopy>>),
    /// `guard` is dropped with the connection.
    Connected {
        link: Link,
        boot: BootId,
        connection: Box<Connection>,
        guard: oneshot::Sender<()>,
    },
    Problem(Link, NetError),
}

#[derive(Clone)]
pub(crate) struct Handle {
    /// Its senders bound it: connections are limited, and each waits for one answer at a time.
    pub(super) commands: mpsc::UnboundedSender<Command>,
    /// Touched when the leader, a link, eligibility or the job changes.
    pub(super) changes: watch::Sender<()>,
    pub chair: Chair,
    pub metrics: Arc<Metrics>,
}

impl Handle {
    /// Does nothing once the engine has ended.
    pub fn send(&self, command: Command) {
        _ = self.commands.send(command);
    }

    pub async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.ok()
    }

    pub async fn status(&self) -> Option<Status> {
        self.ask(Command::Status).await
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Resolves once the port is closed and the state folder is free.
    pub async fn stopped(&self) {
        self.commands.closed().await;
    }
}
