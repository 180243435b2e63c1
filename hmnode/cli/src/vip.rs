//! The value of `--vip`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Linux's limit on the name of a device.
const MAX_DEVICE_BYTES: usize = 15;

/// A floating address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vip {
    net: IpNet,
    /// `None` leaves it to the machine's subnets.
    pub device: Option<String>,
}

impl Vip {
    pub fn ip(&self) -> IpAddr {
        self.net.addr()
    }

    pub fn prefix(&self) -> u8 {
        self.net.prefix_len()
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
        let (ip, has_ends) = (net.addr(), net.addr().is_ipv4() && net.prefix_len() < 31);
        let is_an_end = has_ends && [net.network(), net.broadcast()].contains(&ip);
        if ip.is_unspecified() || ip.is_multicast() || ip.is_loopback() || is_an_end {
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
        Ok(Self { net, device: device.map(str::to_owned) })
    }
}

impl fmt::Display for Vip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.net.fmt(f)?;
        self.device.iter().try_for_each(|device| write!(f, "@{device}"))
    }
}
