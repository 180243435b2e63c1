//! The deterministic simulator. It drives the same state machine as the daemon, and one seed
//! replays a run exactly.

pub mod campaign;
mod clock;
mod judge;
pub mod rig;
#[cfg(test)]
mod scripts;
mod wire;
mod world;

pub use judge::{Spell, Violation};
pub use world::{Disk, Setup, World};
