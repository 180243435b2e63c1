//! What nodes send each other, and its encoding. `proto/tests/golden.rs` pins the bytes.

pub mod codec;
mod frame;
mod hello;
mod lease;

pub use frame::{Frame, Message};
pub use hello::{BadHello, Body, Hello, WIRE_VERSION};
pub use lease::{Claim, Claimant, LeaseMessage, Purpose, Refusal, Release, Tally, WaveId};
