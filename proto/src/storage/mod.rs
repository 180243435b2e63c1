//! Knowing which changes have reached the disk.

mod durable;
mod writer;

pub use durable::{Durable, Revision};
pub use writer::{DiskFault, Writer};
