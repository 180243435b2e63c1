//! Opening a port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use hm_proto::topology::Address;
use socket2::{Domain, Socket, Type};

use crate::error::Error;

/// A DNS name may resolve to a loopback or NAT address on its own machine, so it is not bound.
pub(crate) fn listen_for(address: &Address) -> Result<TcpListener, Error> {
    match address.ip() {
        Some(ip) => bind((ip, address.port).into()),
        None if address.is_loopback() => bind((Ipv4Addr::LOCALHOST, address.port).into()),
        None => bind((Ipv6Addr::UNSPECIFIED, address.port).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, address.port).into())),
    }
}

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // `[::]` takes IPv4 too, whatever `net.ipv6.bindv6only` says.
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(128)?;
        Ok(socket.into())
    };
    listen().map_err(|cause| Error::Listen { address, cause })
}
