//! Looking up a host's name.

use std::net::{SocketAddr, ToSocketAddrs};

use hm_proto::topology::Address;
use tokio::sync::oneshot;

use crate::connection::NetError;

/// The system's resolver blocks, so it gets a thread. Tokio's own lookup panics if it cannot have
/// one, which a job brings about by using up the limit on processes.
pub async fn look_up(address: &Address) -> Result<Vec<SocketAddr>, NetError> {
    if let Some(ip) = address.ip() {
        return Ok(vec![(ip, address.port).into()]);
    }
    let failure = |cause: std::io::Error| {
        let cause = cause.to_string().replace("failed to lookup address information: ", "");
        NetError::Lookup { host: address.host.clone(), cause }
    };
    let name = (address.host.clone(), address.port);
    let (reply, answer) = oneshot::channel();
    let resolve = move || reply.send(name.to_socket_addrs());
    std::thread::Builder::new().name("lookup".into()).spawn(resolve).map_err(failure)?;
    Ok(answer.await.expect("the thread always answers").map_err(failure)?.collect())
}
