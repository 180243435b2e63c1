//! Nodes that run as processes of this machine.

mod clean_up;
mod launch;
pub mod process;
pub mod state;
pub mod stored;

pub use clean_up::{clean_up, has_pending_release, refuse_if_release_pending};
pub use launch::{LOG_FILE, Launch, Launcher, check_ports};
pub use process::{Process, Signal};
