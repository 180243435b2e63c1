//! The honeycomb, and a node's connections in it: to its neighbours, and over bridges.

mod bridge_search;
mod bridges;
mod grid;
mod peers;
mod position;
mod rings;
pub mod route;
#[cfg(test)]
mod tests;
mod unbridged;

pub use bridges::{Bridges, Origin, Step};
pub use grid::{MAX_NODES, MAX_SIZE, Mesh, slots};
pub use peers::{Denial, FixedPeer, Peers, Route, fixed_peers};
pub use position::{BadPosition, Edge, Link, LinkSet, Position};
pub use rings::{RingPlace, Rings};
pub use unbridged::UnbridgedRenewals;
