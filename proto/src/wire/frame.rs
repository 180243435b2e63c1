//! What peers send each other once they have said hello.

use serde::{Deserialize, Serialize};

use super::lease::LeaseMessage;
use super::succession::Handover;
use crate::config::Stamp;
use crate::election::{ElectionMessage, Occasion};
use crate::types::{Round, Term};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The sender's current round. An election message belongs to it.
    pub round: Round,
    /// Whether the sender has heard the receiver lately. A link is up only while both have.
    pub hears_you: bool,
    /// The newest renewal that has lately reached the sender without crossing a bridge.
    pub anchor: Option<Mark>,
    /// The sender's configuration. A wave or an election means nothing under another edition.
    pub stamp: Stamp,
    pub message: Message,
}

/// Names one renewal. Later ones are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub term: Term,
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Carries nothing but the frame's own fields.
    Beat,
    Election(ElectionMessage),
    Lease(LeaseMessage),
    /// A claim or tally that only asks whether a real one could win.
    Poll(LeaseMessage),
    /// Over a bridge: hold this round in your piece of the mesh too.
    Summon(Occasion),
    /// The packed topologies that the frame's stamp names.
    Configuration(Vec<u8>),
    /// From one driver to another. The protocol does not read it.
    Gossip(Vec<u8>),
    /// On its way through the mesh, to a successor that the leader could not dial.
    Handover(Handover),
    /// A claim or tally that tries whether a message with this much padding gets through.
    Probe(LeaseMessage, Vec<u8>),
    /// The connections of the leader that sent this renewal have closed, with no handover.
    LeaderExited(Mark),
}
