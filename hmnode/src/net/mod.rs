//! Connections: to neighbours, and from `hmctl`. All are authenticated and encrypted.

pub(crate) mod accept;
mod client;
mod control;
pub(crate) mod dial;
mod lookup;
pub(crate) mod peer;
pub(crate) mod pool;
mod secure;

pub use client::Client;
pub use lookup::look_up;
pub use secure::{Connection, NetError};
