//! Which of a node's links work, in both directions.

use crate::mesh::{Link, LinkSet};
use crate::timing::Timing;
use crate::types::{BootId, Time};

#[derive(Clone, Copy, Debug)]
struct Connection {
    boot: BootId,
    heard: Time,
    /// When the neighbour is next owed a frame.
    beat_at: Time,
    hearing: bool,
    /// What the neighbour last said of its own hearing.
    heard_back: bool,
}

/// A live neighbour already holds this link, under another boot ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a second copy of it is running")]
pub struct SecondCopy;

pub(super) struct Links {
    timing: Timing,
    connections: [Option<Connection>; 3],
}

impl Links {
    pub(super) fn new(timing: Timing) -> Self {
        Self { timing, connections: [None; 3] }
    }

    /// A newer connection replaces an older one, unless that is another life that still speaks.
    pub(super) fn admits(&self, now: Time, link: Link, boot: BootId) -> Result<(), SecondCopy> {
        match self.connections[link.index()] {
            Some(old) if old.boot != boot && now < old.heard + self.timing.silence => {
                Err(SecondCopy)
            }
            _ => Ok(()),
        }
    }

    /// The handshake has just shown that both directions work.
    pub(super) fn connect(&mut self, now: Time, link: Link, boot: BootId) {
        self.connections[link.index()] =
            Some(Connection { boot, heard: now, beat_at: now, hearing: true, heard_back: true });
    }

    pub(super) fn disconnect(&mut self, link: Link) {
        self.connections[link.index()] = None;
    }

    pub(super) fn is_connected(&self, link: Link) -> bool {
        self.connections[link.index()].is_some()
    }

    pub(super) fn up(&self) -> LinkSet {
        self.select(|connection| connection.hearing && connection.heard_back)
    }

    pub(super) fn received(&mut self, now: Time, link: Link, hears_you: bool) {
        if let Some(connection) = &mut self.connections[link.index()] {
            if !connection.hearing {
                connection.beat_at = now;
            }
            (connection.heard, connection.hearing, connection.heard_back) = (now, true, hears_you);
        }
    }

    /// Notes a frame going out, and returns its `hears_you`; `None` if there is no connection.
    pub(super) fn sending(&mut self, now: Time, link: Link) -> Option<bool> {
        let connection = self.connections[link.index()].as_mut()?;
        connection.beat_at = now + self.timing.beat;
        Some(connection.hearing)
    }

    /// Marks silent links as down, and returns those that have been silent too long to keep.
    pub(super) fn expire(&mut self, now: Time) -> LinkSet {
        for connection in self.connections.iter_mut().flatten() {
            if connection.hearing && now >= connection.heard + self.timing.silence {
                (connection.hearing, connection.beat_at) = (false, now);
            }
        }
        self.select(|connection| now >= connection.heard + self.timing.hangup)
    }

    pub(super) fn owed_a_beat(&self, now: Time) -> LinkSet {
        self.select(|connection| now >= connection.beat_at)
    }

    pub(super) fn deadline(&self) -> Time {
        let due = |connection: &Connection| {
            let limit = if connection.hearing { self.timing.silence } else { self.timing.hangup };
            connection.beat_at.min(connection.heard + limit)
        };
        self.connections.iter().flatten().map(due).fold(Time::NEVER, Time::min)
    }

    fn select(&self, test: impl Fn(&Connection) -> bool) -> LinkSet {
        let passes = |link: &Link| self.connections[link.index()].as_ref().is_some_and(&test);
        Link::ALL.into_iter().filter(passes).collect()
    }
}
