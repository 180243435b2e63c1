//! The daemon's driver of the duty machine ([`hm_proto::duty`]).
//!
//! It decides nothing. It tells the machine what the engine, the watchdog, the disk, the sessions
//! and the wall clock have to say, and carries out the machine's actions.

mod definition;
mod driver;
mod log;
mod sessions;
mod setup;
mod variables;
mod watchdog_slot;

pub use driver::DutyDriver;
pub use sessions::Sessions;
pub use setup::{Setup, find_programs};
