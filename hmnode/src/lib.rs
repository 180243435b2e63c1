//! One node of a cluster that keeps exactly one leader, with no outside store.

pub mod clock;
pub mod daemon;
mod engine;
mod error;
pub mod files;
mod key;
pub mod net;
mod node;
mod office;
mod state_file;

pub use error::Error;
pub use hm_proto::control::Status;
pub use key::Key;
pub use node::{Config, Node};
pub use office::{End, Office};
pub use state_file::{STATE_FILE, stored_term};
