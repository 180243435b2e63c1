//! The deterministic simulator. It drives the same state machine as the daemon, and one seed
//! replays a run exactly.

pub mod campaign;
mod clock;
pub mod fuzz;
mod judge;
pub mod papers;
mod rig;
#[cfg(test)]
mod scripts;
pub mod search;
pub mod single;
mod wire;
mod world;

pub use judge::{Spell, Violation};
pub use world::{Disk, Setup, World};
