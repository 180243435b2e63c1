//! The value of `--vip`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Linux's limit on the name of a device.
const MAX_DEVICE_BYTES: usize = 15;

/// A floating address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vip {
    net: IpNet,
    /// The one that was named. Otherwise the daemon fills in the one that is on the subnet at its start.
    pub device: Option<String>,
    /// Whether the device was named. If not, the address goes wherever the machine has its subnet.
    pub is_pinned: bool,
    /// Whether the machine was on the subnet when the daemon started. Routes to it are then the
    /// machine's own affair, even while its address is being changed.
    pub had_subnet: bool,
}

impl Vip {
    pub fn ip(&self) -> IpAddr {
        self.net.addr()
    }

    /// The network and its prefix, unless that leaves room for this address only.
    pub fn subnet(&self) -> Option<(IpAddr, u8)> {
        let prefix = self.net.prefix_len();
        (prefix < self.net.max_prefix_len()).then(|| (self.net.network(), prefix))
    }

    /// Whether it is the network's or the broadcast address of that subnet.
    pub fn is_an_end_of(&self, subnet: IpAddr, prefix: u8) -> bool {
        IpNet::new(subnet, prefix).is_ok_and(|subnet| is_an_end(self.ip(), subnet))
    }

    pub fn is_in(&self, subnet: IpAddr, prefix: u8) -> bool {
        IpNet::new(subnet, prefix).is_ok_and(|subnet| subnet.contains(&self.ip()))
    }
}

impl FromStr for Vip {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (net, device) =
            text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1.trim())));
        let net: IpNet = net.trim().parse().map_err(
            |_| "write an address and its prefix, such as 192.0.2.10/24 or 2001:db8::10/64@eth0",
        )?;
        let ip = net.addr();
        let is_special = ip.is_unspecified() || ip.is_multicast() || ip.is_loopback();
        if is_special || ip == Ipv4Addr::BROADCAST || is_an_end(ip, net) {
            return Err(
                "no host can have that address on a network; give a spare one of the subnet",
            );
        }
        if net.prefix_len() == 0 {
            return Err("a prefix of 0 would take every route; give the subnet's, such as /24");
        }
        if device.is_some_and(|name| name.is_empty() || name.len() > MAX_DEVICE_BYTES) {
            return Err("after the @ goes the name of a device, as `ip link` shows it");
        }
        Ok(Self {
            net,
            device: device.map(str::to_owned),
            is_pinned: device.is_some(),
            had_subnet: false,
        })
    }
}

/// IPv6 subnets, and IPv4 ones of one or two addresses, have no such ends.
fn is_an_end(ip: IpAddr, subnet: IpNet) -> bool {
    ip.is_ipv4() && subnet.prefix_len() < 31 && [subnet.network(), subnet.broadcast()].contains(&ip)
}

impl fmt::Display for Vip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.net.fmt(f)?;
        self.device.iter().try_for_each(|device| write!(f, "@{device}"))
    }
}
