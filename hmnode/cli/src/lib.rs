//! What the `hmnode` and `hmctl` programs share, and a program that embeds a node does not need.

pub mod flags;
pub mod http;
pub mod inherited;
mod manual;
pub mod tree;

pub use manual::Manual;
