//! An address on a device, and the form that a floating one is given there.
//!
//! A floating address always has a prefix of the full length and brings no route, whatever prefix
//! `--vip` gave. With its subnet's prefix it could become the subnet's primary address, whose removal
//! takes the machine's own along. It could also become the source of the machine's connections, or
//! make the subnet's route expire with it.

use std::net::IpAddr;
use std::time::Duration;

use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage, AddressScope, CacheInfo,
};

/// The metric that marks a floating address, even after the process that added it has died. It is
/// also that of a floating address's route, and so high that any other route to the subnet wins.
pub const METRIC: u32 = 2_000_007_400;

#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The index of its device.
    pub device: u32,
    pub ip: IpAddr,
    /// With `prefix`, the subnet that it reaches. On a point-to-point link it is the peer's address.
    pub subnet: IpAddr,
    pub prefix: u8,
    /// Whether it may be the source of packets to anywhere.
    pub is_global: bool,
    /// Whether some hmnode added it, and nobody has made it the machine's own since.
    pub is_floating: bool,
}

impl Address {
    /// `None` if it is not an IP address.
    pub fn read(message: &AddressMessage) -> Option<Self> {
        let mut local = None;
        let mut subnet = None;
        let mut metric = None;
        for attribute in &message.attributes {
            match *attribute {
                AddressAttribute::Local(ip) => local = Some(ip),
                AddressAttribute::Address(ip) => subnet = Some(ip),
                AddressAttribute::RoutePriority(value) => metric = Some(value),
                _ => {}
            }
        }
        let header = &message.header;
        let ip = local.or(subnet)?;
        // The kernel may keep the metric of an IPv6 address that someone else replaces, but it
        // takes their lifetimes. One that is still not preferred has not been made the machine's own.
        let has_our_lifetimes = match ip {
            IpAddr::V4(_) => !header.flags.contains(AddressHeaderFlags::Permanent),
            IpAddr::V6(_) => header.flags.contains(AddressHeaderFlags::Deprecated),
        };
        Some(Self {
            device: header.index,
            ip,
            subnet: subnet.unwrap_or(ip),
            prefix: header.prefix_len,
            is_global: header.scope == AddressScope::Universe,
            is_floating: metric == Some(METRIC) && has_our_lifetimes,
        })
    }
}

/// What adds or renews a floating address.
pub fn with_lifetime(ip: IpAddr, device: u32, lifetime: Duration) -> AddressMessage {
    let mut lifetimes = CacheInfo::default();
    lifetimes.ifa_valid = lifetime.as_secs() as u32;
    let mut flags = AddressFlags::Noprefixroute;
    if ip.is_ipv4() {
        lifetimes.ifa_preferred = lifetimes.ifa_valid;
    } else {
        // It is to answer at once. And one that is not preferred is not chosen as the source of
        // the machine's own connections.
        flags |= AddressFlags::Nodad;
        lifetimes.ifa_preferred = 0;
    }
    let mut message = named(ip, device);
    message.attributes.extend([
        AddressAttribute::CacheInfo(lifetimes),
        AddressAttribute::Flags(flags),
        AddressAttribute::RoutePriority(METRIC),
    ]);
    message
}

/// What deletes a floating address. It does not match the same address with a shorter prefix.
pub fn named(ip: IpAddr, device: u32) -> AddressMessage {
    let (family, prefix) = match ip {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    let mut message = AddressMessage::default();
    message.header.family = family;
    message.header.prefix_len = prefix;
    message.header.index = device;
    message.attributes = vec![AddressAttribute::Address(ip), AddressAttribute::Local(ip)];
    message
}
