//! What peers send each other once they have said hello.

use serde::{Deserialize, Serialize};

use super::lease::LeaseMessage;
use crate::election::ElectionMessage;
use crate::types::Round;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The sender's current round. An election message belongs to it.
    pub round: Round,
    /// Whether the sender has heard the receiver lately. A link is up only while both have.
    pub hears_you: bool,
    pub message: Message,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Carries nothing but the frame's own fields.
    Beat,
    Election(ElectionMessage),
    Lease(LeaseMessage),
}
