//! The topology file: a cluster's settings and nodes.

mod address;
mod generate;
mod model;
mod parse;
mod size;
#[cfg(test)]
mod tests;
mod text;

pub use address::{Address, parse_hosts};
pub use generate::{IdOrder, numbered_nodes};
pub use model::{MAX_FILE_BYTES, NodeEntry, Settings, Topology, UnknownNode, default_lease};
pub use parse::{check_lease, parse_duration};
pub use text::{FileError, without_bom};
