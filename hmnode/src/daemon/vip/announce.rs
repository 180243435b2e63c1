//! Telling a subnet that an address is here now: by gratuitous ARP (RFC 5227), or by an unsolicited
//! neighbour advertisement (RFC 4861, 7.2.6).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};

use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

use super::link::{Link, Mac};

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// The flags of an advertisement.
const ROUTER: u8 = 0x80;
const OVERRIDE: u8 = 0x20;

#[derive(Default)]
pub struct Announcer {
    /// Closing one takes the kernel tens of milliseconds, so it is kept.
    packets: std::sync::OnceLock<io::Result<Socket>>,
}

impl Announcer {
    /// On a device that is not like Ethernet it does nothing.
    pub fn announce(&self, ip: IpAddr, link: &Link) -> io::Result<()> {
        match (ip, link.mac) {
            (_, None) => Ok(()),
            (IpAddr::V4(ip), Some(mac)) => self.send_arp(ip, mac, link.index),
            (IpAddr::V6(ip), Some(mac)) => advertise(ip, mac, link.index),
        }
    }

    fn send_arp(&self, ip: Ipv4Addr, mac: Mac, device: u32) -> io::Result<()> {
        let open = || Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None);
        let socket = self.packets.get_or_init(open).as_ref().map_err(io::Error::kind)?;
        // Ethernet, IPv4, the lengths of their addresses, and a request.
        let header = [0, 1, 8, 0, 6, 4, 0, 1];
        let packet = [&header[..], &mac, &ip.octets(), &Mac::default(), &ip.octets()].concat();
        socket.send_to(&packet, &broadcast(device)).map(drop)
    }
}

fn broadcast(device: u32) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is a socket address of this platform, and the length is its own.
    #[allow(unsafe_code)]
    unsafe {
        let to: &mut libc::sockaddr_ll = storage.view_as();
        to.sll_family = libc::AF_PACKET as u16;
        to.sll_protocol = (libc::ETH_P_ARP as u16).to_be();
        to.sll_ifindex = device as i32;
        to.sll_halen = 6;
        to.sll_addr = [0xff; 8];
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t)
    }
}

fn advertise(ip: Ipv6Addr, mac: Mac, device: u32) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6))?;
    socket.set_multicast_hops_v6(255)?;
    socket.bind(&SocketAddrV6::new(ip, 0, 0, device).into())?;
    // A host that hears this without the router flag stops using the address as its gateway.
    let forwards =
        std::fs::read("/proc/sys/net/ipv6/conf/all/forwarding").is_ok_and(|it| it == b"1\n");
    let flags = if forwards { OVERRIDE | ROUTER } else { OVERRIDE };
    // The type, the code, a checksum for the kernel to fill in, and the flags.
    let header = [136, 0, 0, 0, flags, 0, 0, 0];
    // The option is the target's link-layer address.
    let packet = [&header[..], &ip.octets(), &[2, 1], &mac].concat();
    socket.send_to(&packet, &SocketAddrV6::new(ALL_NODES, 0, 0, device).into()).map(drop)
}
