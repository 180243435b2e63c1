//! Finding the device of each floating address, and noticing when it goes down.

use std::future::pending;
use std::io;
use std::net::IpAddr;

use futures_util::stream::{LocalBoxStream, StreamExt, TryStreamExt};
use hm_cli::vip::Vip;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags};
use rtnetlink::{MulticastGroup, new_multicast_connection};
use rustix::thread::CapabilitySet;

use super::{link_of, system_error};
use crate::daemon::user::has_capabilities;
use crate::error::Error;
use crate::handle::{Command, Handle};

pub struct Devices {
    /// Each with its device.
    pub vips: Vec<Vip>,
    netlink: rtnetlink::Handle,
    changes: LocalBoxStream<'static, ()>,
}

impl Devices {
    /// Refuses an address that this machine could not hold, or could not do without.
    pub async fn find(vips: &[Vip]) -> Result<Self, Error> {
        if !has_capabilities(CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW) {
            return Err(Error::Unfit(
                "--vip needs CAP_NET_ADMIN and CAP_NET_RAW; grant them, or run hmnode as root"
                    .into(),
            ));
        }
        let (connection, netlink, changes) = new_multicast_connection(&[MulticastGroup::Link])?;
        tokio::spawn(connection);
        let present = netlink.address().get().execute().try_collect::<Vec<AddressMessage>>().await;
        let present = present.map_err(system_error)?;
        let mut devices =
            Self { vips: Vec::new(), netlink, changes: changes.map(drop).boxed_local() };
        for vip in vips {
            let placed = devices.place(vip, &present).await;
            devices.vips.push(placed.map_err(|why| Error::Unfit(format!("--vip {vip}: {why}")))?);
        }
        Ok(devices)
    }

    /// Why one of the devices is of no use now, if one is.
    pub async fn problem(&self) -> Option<String> {
        for vip in &self.vips {
            let device = vip.device.as_deref().unwrap_or_default();
            match link_of(&self.netlink, vip).await.map(|link| link.header.flags) {
                Ok(flags) if flags.contains(LinkFlags::Up | LinkFlags::LowerUp) => {}
                Ok(flags) if flags.contains(LinkFlags::Up) => {
                    return Some(format!("{device} has no carrier"));
                }
                Ok(_) => return Some(format!("{device} is switched off")),
                Err(error) => return Some(format!("{device}: {error}")),
            }
        }
        None
    }

    pub async fn watch(mut self, engine: &Handle) {
        while self.changes.next().await.is_some() {
            engine.send(Command::Device(self.problem().await));
        }
        pending().await
    }

    async fn place(&self, vip: &Vip, present: &[AddressMessage]) -> Result<Vip, String> {
        let is_fixed =
            |it: &AddressMessage| it.header.flags.contains(AddressHeaderFlags::Permanent);
        if present.iter().any(|it| is_fixed(it) && ip_of(it) == Some(vip.ip())) {
            return Err(
                "this machine has that address for good; choose a spare one, or take it out \
                        of the machine's own settings"
                    .into(),
            );
        }
        let mut vip = vip.clone();
        if vip.device.is_none() {
            let is_near = |it: &&AddressMessage| {
                ip_of(it).is_some_and(|ip| vip.is_in(ip, it.header.prefix_len))
            };
            let nearest = present.iter().filter(is_near).max_by_key(|it| it.header.prefix_len);
            let index =
                nearest.ok_or("no device is on its subnet; name one, as in …@eth0")?.header.index;
            vip.device = self.name_of(index).await.map_err(|error| error.to_string())?;
        }
        let found = link_of(&self.netlink, &vip).await;
        found.map(|_| vip).map_err(|error| format!("{error}; name a device that `ip link` shows"))
    }

    async fn name_of(&self, index: u32) -> io::Result<Option<String>> {
        let link = self.netlink.link().get().match_index(index).execute().try_next().await;
        let attributes = link.map_err(system_error)?.into_iter().flat_map(|link| link.attributes);
        Ok(attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) => Some(name),
            _ => None,
        }))
    }
}

fn ip_of(address: &AddressMessage) -> Option<IpAddr> {
    address.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(ip) => Some(*ip),
        _ => None,
    })
}
