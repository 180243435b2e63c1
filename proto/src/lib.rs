//! Leader election on a honeycomb mesh, with no I/O, no clock and no unseeded randomness.
//!
//! An [`election`] names a nominee, and a [`lease`] from a majority puts it in office. [`node`]
//! joins the two in the state machine that both the daemon and the simulator ([`sim`]) drive.

pub mod codec;
pub mod control;
pub mod election;
pub mod hello;
pub mod lease;
pub mod mesh;
pub mod message;
pub mod node;
pub mod random;
mod rules;
pub mod sim;
pub mod timing;
pub mod topology;
pub mod types;
