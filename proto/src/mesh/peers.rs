//! A node's table of peers: who each is, and which of their connections work in both directions.

use super::position::{Link, LinkSet};
use crate::config::{MemberId, Peer, PeerSet};
use crate::timing::Timing;
use crate::types::{BootId, Time};

#[derive(Clone, Copy, Debug)]
struct Connection {
    boot: BootId,
    heard: Time,
    /// When the peer is next owed a frame.
    beat_at: Time,
    hearing: bool,
    /// What the peer last said of its own hearing.
    heard_back: bool,
}

struct Entry {
    member: MemberId,
    link: Link,
    connection: Option<Connection>,
}

/// Another life of this member is connected, and still speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a second copy of it is running")]
pub struct SecondCopy;

pub struct Peers {
    timing: Timing,
    entries: Vec<Entry>,
}

impl Peers {
    pub fn new(neighbours: impl Iterator<Item = (Link, MemberId)>, timing: Timing) -> Self {
        let entries = neighbours.map(|(link, member)| Entry { member, link, connection: None });
        Self { timing, entries: entries.collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.entries.len() as u8).map(Peer)
    }

    pub fn find(&self, member: MemberId) -> Option<Peer> {
        self.all().find(|&peer| self.member(peer) == member)
    }

    pub fn member(&self, peer: Peer) -> MemberId {
        self.entry(peer).member
    }

    /// The link of the mesh that leads to the peer. Elections travel by these.
    pub fn link(&self, peer: Peer) -> Link {
        self.entry(peer).link
    }

    pub(crate) fn across(&self, link: Link) -> Option<Peer> {
        self.all().find(|&peer| self.link(peer) == link)
    }

    /// The peers that this node hears, and that hear it.
    pub fn up(&self) -> PeerSet {
        self.select(|connection| connection.hearing && connection.heard_back)
    }

    pub(crate) fn links_up(&self) -> LinkSet {
        self.up().iter().map(|peer| self.link(peer)).collect()
    }

    /// A newer connection replaces an older one, unless that is another life that still speaks.
    pub fn admits(&self, now: Time, member: MemberId, boot: BootId) -> Result<(), SecondCopy> {
        match self.find(member).and_then(|peer| self.entry(peer).connection) {
            Some(old) if old.boot != boot && now < old.heard + self.timing.silence => {
                Err(SecondCopy)
            }
            _ => Ok(()),
        }
    }

    /// The handshake has just shown that both directions work.
    pub(crate) fn connect(&mut self, now: Time, peer: Peer, boot: BootId) {
        *self.connection(peer) =
            Some(Connection { boot, heard: now, beat_at: now, hearing: true, heard_back: true });
    }

    pub(crate) fn disconnect(&mut self, peer: Peer) {
        *self.connection(peer) = None;
    }

    pub(crate) fn connected(&self, member: MemberId) -> Option<Peer> {
        self.find(member).filter(|&peer| self.entry(peer).connection.is_some())
    }

    pub(crate) fn received(&mut self, now: Time, peer: Peer, hears_you: bool) {
        if let Some(connection) = self.connection(peer) {
            if !connection.hearing {
                connection.beat_at = now;
            }
            (connection.heard, connection.hearing, connection.heard_back) = (now, true, hears_you);
        }
    }

    /// Notes a frame going out, and returns its `hears_you`; `None` if there is no connection.
    pub(crate) fn sending(&mut self, now: Time, peer: Peer) -> Option<bool> {
        let next_beat = now + self.timing.beat;
        let connection = self.connection(peer).as_mut()?;
        connection.beat_at = next_beat;
        Some(connection.hearing)
    }

    /// Marks silent peers as down, and returns those that have been silent too long to keep.
    pub(crate) fn expire(&mut self, now: Time) -> PeerSet {
        for connection in self.entries.iter_mut().filter_map(|entry| entry.connection.as_mut()) {
            if connection.hearing && now >= connection.heard + self.timing.silence {
                (connection.hearing, connection.beat_at) = (false, now);
            }
        }
        self.select(|connection| now >= connection.heard + self.timing.hangup)
    }

    pub(crate) fn owed_a_beat(&self, now: Time) -> PeerSet {
        self.select(|connection| now >= connection.beat_at)
    }

    pub(crate) fn deadline(&self) -> Time {
        let due = |connection: &Connection| {
            let limit = if connection.hearing { self.timing.silence } else { self.timing.hangup };
            connection.beat_at.min(connection.heard + limit)
        };
        let connections = self.entries.iter().filter_map(|entry| entry.connection.as_ref());
        connections.map(due).fold(Time::NEVER, Time::min)
    }

    fn entry(&self, peer: Peer) -> &Entry {
        &self.entries[usize::from(peer.0)]
    }

    fn connection(&mut self, peer: Peer) -> &mut Option<Connection> {
        &mut self.entries[usize::from(peer.0)].connection
    }

    fn select(&self, test: impl Fn(&Connection) -> bool) -> PeerSet {
        self.all().filter(|&peer| self.entry(peer).connection.as_ref().is_some_and(&test)).collect()
    }
}
