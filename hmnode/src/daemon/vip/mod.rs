//! Floating addresses. The daemon checks and watches their devices, and the watchdog holds them.

mod announce;
mod device;
mod holder;

pub use device::Devices;
pub use holder::Holder;

use std::io;

use futures_util::TryStreamExt;
use hm_cli::vip::Vip;
use rtnetlink::Handle;
use rtnetlink::packet_route::link::LinkMessage;

/// The device of an address that [`Devices::find`] has given one.
async fn link_of(netlink: &Handle, vip: &Vip) -> io::Result<LinkMessage> {
    let mut found =
        netlink.link().get().match_name(vip.device.clone().unwrap_or_default()).execute();
    found.try_next().await.map_err(system_error)?.ok_or(rustix::io::Errno::NODEV.into())
}

fn system_error(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}
