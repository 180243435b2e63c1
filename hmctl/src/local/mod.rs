//! Nodes that run as processes of this machine.

mod launch;
mod process;
pub mod state;

pub use launch::{Launch, Launcher, check_ports};
pub use process::{Life, Process, Signal};
