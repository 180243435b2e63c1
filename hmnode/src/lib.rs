//! One node of a cluster that keeps exactly one leader, with no outside store.
//!
//! This is the library behind the `hmnode` daemon. Embed a [`Node`] to lead from inside your own
//! program; its neighbours may be daemons or other programs, and `hmctl` sees no difference.
//!
//! ```no_run
//! # async fn work(_term: u64) {}
//! # async fn example() -> Result<(), hmnode::Error> {
//! let node = hmnode::Node::start(hmnode::Config::new("topology.toml", "n07", "state"))?;
//! while let Some(mut office) = node.office().await {
//!     let term = office.term();
//!     tokio::select! {
//!         biased;
//!         end = office.ended() => println!("office is ending: {end:?}"),
//!         () = work(term) => {}
//!     }
//!     // `office` is dropped here, which lets a successor start.
//! }
//! # Ok(()) }
//! ```
//!
//! No watchdog stands over an embedded node: if the program is paused, its work goes on when it
//! wakes, until it next looks at its [`Office`]. Send [`Office::term`] with every write, and have
//! the store refuse a lower term than it has seen.

mod clock;
// These three are shared with `hmctl`, and may change in any release.
#[doc(hidden)]
pub mod daemon;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod net;

mod engine;
mod error;
mod key;
mod node;
mod office;
mod state_file;

pub use error::Error;
pub use hm_proto::control::Status;
#[doc(hidden)]
pub use key::Key;
pub use node::{Config, Node};
pub use office::{End, Office};
#[doc(hidden)]
pub use state_file::{STATE_FILE, stored_term};
