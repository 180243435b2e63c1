//! What nodes send each other, and its encoding. `proto/tests/golden.rs` pins the bytes.

mod claimant;
pub mod codec;
mod dialect;
mod duties;
mod frame;
mod hello;
mod learners;
mod lease;
mod notice;
mod sections;
mod succession;

pub use crate::types::Mark;
pub use claimant::{Claimant, Release};
pub use dialect::Dialect;
pub use duties::{Duties, LastLeader, Unfenced};
pub use frame::{Frame, Message};
pub use hello::{BadHello, Body, Greeting, Hello, Intent};
pub use learners::Learners;
pub use lease::{Claim, LeaseMessage, Purpose, Refusal, Tally, WaveId};
pub use succession::{Answers, Handover, Notice, Offer, PreparedHandover, Succession};
