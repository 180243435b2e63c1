//! What matters about a device to an address that floats on it.

use rtnetlink::packet_route::link::{
    InfoPortData, InfoVrf, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};

pub type Mac = [u8; 6];

#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// `None` unless the device is like Ethernet.
    pub mac: Option<Mac>,
    /// The routing table of the VRF that it is in.
    pub table: Option<u32>,
    has_master: bool,
    flags: LinkFlags,
}

impl Link {
    pub fn read(message: &LinkMessage) -> Self {
        let mut link = Self {
            index: message.header.index,
            name: String::new(),
            mac: None,
            table: None,
            has_master: false,
            flags: message.header.flags,
        };
        for attribute in &message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name.clone(),
                LinkAttribute::Address(bytes) => link.mac = Mac::try_from(&bytes[..]).ok(),
                LinkAttribute::Controller(_) => link.has_master = true,
                LinkAttribute::LinkInfo(details) => link.table = details.iter().find_map(vrf_table),
                _ => {}
            }
        }
        link
    }

    /// Why an address on it would be of no use now.
    pub fn problem(&self) -> Option<String> {
        let why = if !self.flags.contains(LinkFlags::Up) {
            "is switched off"
        } else if !self.flags.contains(LinkFlags::LowerUp) {
            "has no carrier"
        } else if self.has_master && self.table.is_none() {
            "is a port of a bridge or bond; give --vip that device"
        } else {
            return None;
        };
        Some(format!("{} {why}", self.name))
    }

    pub fn is_loopback(&self) -> bool {
        self.flags.contains(LinkFlags::Loopback)
    }

    /// Whether its neighbours remember where an address is, but cannot be told as on Ethernet.
    pub fn cannot_announce(&self) -> bool {
        self.mac.is_none() && !self.flags.contains(LinkFlags::Noarp)
    }
}

fn vrf_table(detail: &LinkInfo) -> Option<u32> {
    let LinkInfo::PortData(InfoPortData::VrfPort(settings)) = detail else { return None };
    settings.iter().find_map(|setting| match setting {
        InfoVrf::TableId(table) => Some(*table),
        _ => None,
    })
}
