//! Floating addresses. The daemon checks and watches their devices, and the watchdog holds them.
//!
//! Nothing of the machine's own is ever removed, displaced or shadowed. `address.rs` says how a
//! floating address is kept apart from the machine's, and `place.rs` where it goes.

mod address;
mod announce;
mod device;
mod holder;
mod link;
mod netlink;
mod place;

pub use device::Devices;
pub use holder::Holder;
