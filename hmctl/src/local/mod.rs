//! Nodes that run as processes of this machine.

mod launch;
pub mod process;
pub mod state;
pub mod stored;

pub use launch::{LOG_FILE, Launch, Launcher, check_ports};
pub use process::{Process, Signal};
