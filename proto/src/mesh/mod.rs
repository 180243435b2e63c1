//! The honeycomb, and a node's connections in it: to its neighbours, and over bridges.

mod anchor;
mod bridges;
mod grid;
mod peers;
mod position;
mod rings;
pub mod route;
mod scout;
#[cfg(test)]
mod tests;

pub use anchor::Anchor;
pub use bridges::{Bridges, Origin, Step};
pub use grid::{MAX_NODES, MAX_SIZE, Mesh, slots};
pub use peers::{Denial, FixedPeer, Peers, Route, fixed_peers};
pub use position::{BadPosition, Edge, Link, LinkSet, Position};
pub use rings::{Rings, Seat};
