//! One direction of a simulated TCP connection.

use std::collections::VecDeque;
use std::time::Duration;

use crate::message::Frame;
use crate::types::Time;

/// What reaches one node over one link. Like TCP it keeps order and loses nothing: a blocked wire
/// holds its packets until it is opened or the connection is replaced.
#[derive(Default)]
pub(super) struct Wire {
    /// The node at the other end, if the position is not vacant.
    pub sender: Option<usize>,
    /// Whether the receiving end still has the connection.
    pub open: bool,
    pub blocked: bool,
    /// On top of the world's own hop time.
    pub delay: Duration,
    /// When a fault on this wire last began or ended.
    pub disturbed: Option<Time>,
    /// Frames, or `None` for the sender's close, each with its arrival time.
    packets: VecDeque<(Time, Option<Frame>)>,
}

impl Wire {
    /// Queues a packet, and returns when it arrives.
    pub(super) fn push(&mut self, earliest: Time, packet: Option<Frame>) -> Time {
        let arrives =
            (earliest + self.delay).max(self.packets.back().map_or(earliest, |last| last.0));
        self.packets.push_back((arrives, packet));
        arrives
    }

    pub(super) fn pop(&mut self, now: Time) -> Option<Option<Frame>> {
        let due = !self.blocked && self.packets.front()?.0 <= now;
        due.then(|| self.packets.pop_front()).flatten().map(|(_, packet)| packet)
    }

    /// Opens a new connection, or closes this one. Either way, what was in flight is gone.
    pub(super) fn reset(&mut self, open: bool) {
        self.open = open;
        self.packets.clear();
    }
}
