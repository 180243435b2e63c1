//! Opening a port, and keeping the node's own open wherever the topology puts it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use futures_util::future::select_all;
use hm_client::pool::next_connection;
use hm_proto::topology::Address;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tracing::{info, warn};

use crate::error::Error;
use crate::view::View;

/// One interface or all of them, and a port.
type Place = (Option<IpAddr>, u16);

/// There is always one, and while the node's address is being changed there are two.
pub(crate) struct Listeners {
    open: Vec<(Place, tokio::net::TcpListener)>,
    /// The operator has said where, so the topology does not.
    is_fixed: bool,
}

impl Listeners {
    pub fn open(fixed: Option<SocketAddr>, view: &View) -> Result<Self, Error> {
        let mut listeners = Self { open: Vec::new(), is_fixed: fixed.is_some() };
        let mut places = fixed.map_or_else(|| places(view), |it| vec![(Some(it.ip()), it.port())]);
        places.reverse();
        let failures = places.into_iter().filter_map(|place| listeners.add(place).err());
        match failures.reduce(|first, _| first) {
            Some(error) if listeners.open.is_empty() => return Err(error),
            Some(error) => warn!("{error}"),
            None => {}
        }
        Ok(listeners)
    }

    pub fn first(&self) -> io::Result<SocketAddr> {
        self.open[0].1.local_addr()
    }

    pub(super) fn follow(&mut self, view: &View) {
        let places = if self.is_fixed { Vec::new() } else { places(view) };
        for &place in &places {
            if self.open.iter().all(|(open, _)| *open != place) {
                match self.add(place) {
                    Ok(()) => info!("listening on port {} too", place.1),
                    Err(error) => warn!("{error}"),
                }
            }
        }
        if self.open.iter().any(|(open, _)| places.contains(open)) {
            self.open.retain(|(open, _)| places.contains(open));
        }
    }

    pub(super) async fn next(&self) -> TcpStream {
        select_all(self.open.iter().map(|(_, it)| Box::pin(next_connection(it)))).await.0
    }

    fn add(&mut self, place @ (ip, port): Place) -> Result<(), Error> {
        let listener = match ip {
            Some(ip) => bind((ip, port).into()),
            None => bind((Ipv6Addr::UNSPECIFIED, port).into()),
        };
        self.open.push((place, tokio::net::TcpListener::from_std(listener?)?));
        Ok(())
    }
}

/// The file's comes last. The node gives up a stored address that the file has given to another.
fn places(view: &View) -> Vec<Place> {
    let mut addresses = view.addresses(view.me());
    let filed = view.filed.find(view.me()).filter(|_| !view.has_stale_file());
    if let Some(own) = filed.map(|row| row.address()) {
        addresses.retain(|it| *it == own || view.filed.rows().all(|row| row.address() != *it));
    }
    if addresses.is_empty() {
        addresses.extend(view.find(view.me()).map(|row| row.address()));
    }
    // A DNS name may resolve to a loopback or NAT address on its own machine, so it is not bound.
    let place = |it: &Address| {
        (it.ip().or(it.is_loopback().then_some(Ipv4Addr::LOCALHOST.into())), it.port)
    };
    let mut places: Vec<Place> = addresses.iter().map(place).collect();
    places.dedup();
    places
}

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listen = |address: SocketAddr| -> std::io::Result<TcpListener> {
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
    // `[::]` means every interface, also on a machine with no IPv6.
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    listen(address)
        .or_else(|error| ipv4.map_or(Err(error), listen))
        .map_err(|cause| Error::Listen { address, cause })
}
