//! Where a floating address belongs, among the addresses that the machine has now.

use std::cmp::Reverse;
use std::io;

use hm_cli::vip::Vip;

use super::address::Address;
use super::link::Link;
use super::netlink::Netlink;

pub struct Place<'a> {
    pub vip: &'a Vip,
    /// Those of every device.
    pub addresses: &'a [Address],
}

impl Place<'_> {
    /// The device that `--vip` names, or else the one that is on the subnet now. So an address
    /// follows the machine's own to a new name, or onto a bridge.
    pub async fn link(&self, netlink: &Netlink) -> io::Result<Link> {
        let name = self.vip.device.as_deref().unwrap_or_default();
        // Of two devices on one subnet, the address stays on the one that has it.
        let has_it = |device| self.floating().any(|copy| copy.device == device);
        let nearest = self.covering().min_by_key(|own| Reverse((own.prefix, has_it(own.device))));
        match nearest.filter(|_| !self.vip.is_pinned) {
            Some(own) => netlink.link_at(own.device).await,
            None => netlink.link_named(name).await,
        }
    }

    /// The machine's own addresses whose subnets have the floating one in them.
    pub fn covering(&self) -> impl Iterator<Item = &Address> {
        self.own().filter(|own| self.vip.is_in(own.subnet, own.prefix))
    }

    /// The copies of the address that hmnode has added, on any device.
    pub fn floating(&self) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(|it| it.is_floating && it.ip == self.vip.ip())
    }

    /// Whether someone else has given the machine this very address, by hand or by DHCP.
    pub fn is_machines_own(&self) -> bool {
        self.own().any(|own| own.ip == self.vip.ip())
    }

    /// Whether the address has come to be listed before all the device's own, because they were
    /// deleted and added again. An IPv4 route that names no source uses the first address.
    pub fn is_ahead_on(&self, device: u32) -> bool {
        let is_source = |it: &&Address| it.device == device && it.ip.is_ipv4() && it.is_global;
        let sources = || self.addresses.iter().filter(is_source);
        let floating = sources().position(|it| it.is_floating && it.ip == self.vip.ip());
        let first_own = sources().position(|it| !it.is_floating);
        floating.zip(first_own).is_some_and(|(floating, first_own)| floating < first_own)
    }

    fn own(&self) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(|it| !it.is_floating)
    }
}
