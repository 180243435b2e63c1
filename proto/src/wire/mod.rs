//! What nodes send each other, and its encoding. `proto/tests/golden.rs` pins the bytes.

pub mod codec;
mod frame;
mod hello;
mod lease;

pub use frame::{Frame, Mark, Message};
pub use hello::{BadHello, Body, Hello, Intent, WIRE_VERSION};
pub use lease::{
    Claim, Claimant, Learners, LeaseMessage, MAX_LEARNERS, Purpose, Refusal, Release, Tally, WaveId,
};
