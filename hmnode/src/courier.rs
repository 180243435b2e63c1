//! Sending a will. The engine does so in an orderly handover, and a watchdog after a crash.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures_util::future::join_all;
use hm_client::{NetError, look_up, within};
use hm_proto::topology::Address;
use hm_proto::wire::codec;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

/// A will has up to [`MAX_ADDRESSES`] a letter, so it fits one page, whose write SIGKILL does not cut short.
const PAGE_BYTES: usize = 4096;
pub(crate) const MAX_ADDRESSES: usize = 5;

/// A sealed notice, and the addresses that it is for.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub sealed: Vec<u8>,
    pub to: Vec<String>,
}

/// A will that is ready to be sent by a process with no key and no topology.
#[derive(Serialize, Deserialize)]
pub(crate) struct SealedWill {
    /// For the first of its addresses that answers. They are all the successor's.
    pub handover: Letter,
    /// For every one of its addresses.
    pub release: Letter,
    /// How long each has to get a connection.
    pub limit: Duration,
}

impl SealedWill {
    /// Says whether the handover may have left.
    pub async fn send(self) -> bool {
        let Self { handover, release, limit } = self;
        // Once the handover may have left, a release would free the promises that it leads on.
        if let Ok(stream) = within(limit, connect(&handover.to)).await {
            write(stream, &handover.sealed).await;
            return true;
        }
        let sends = release.to.chunks(1).map(async |peer| {
            if let Ok(stream) = within(limit, connect(peer)).await {
                write(stream, &release.sealed).await;
            }
        });
        join_all(sends).await;
        false
    }
}

/// Where a daemon keeps its will for its watchdog: a file in memory, which outlasts the daemon.
pub(crate) struct WillFile(pub File);

impl WillFile {
    /// It fails only if the earlier will may still be there.
    pub fn replace(&self, will: Option<&SealedWill>) -> io::Result<()> {
        match will.map(|will| self.0.write_all_at(&codec::encode(will), 0)) {
            Some(Ok(())) => Ok(()),
            None | Some(Err(_)) => self.0.set_len(0),
        }
    }

    pub fn read(&self) -> Option<SealedWill> {
        let mut page = [0; PAGE_BYTES];
        let length = self.0.read_at(&mut page, 0).ok()?;
        codec::decode_prefix(&page[..length]).ok().map(|(will, _)| will)
    }
}

async fn connect(addresses: &[String]) -> Result<TcpStream, NetError> {
    let mut found = Vec::new();
    for address in addresses.iter().filter_map(|text| text.parse::<Address>().ok()) {
        found.extend(look_up(&address).await?);
    }
    Ok(TcpStream::connect(&found[..]).await?)
}

/// The kernel goes on sending after the socket is closed, and after this process has exited.
async fn write(mut stream: TcpStream, sealed: &[u8]) {
    _ = tokio::io::AsyncWriteExt::write_all(&mut stream, sealed).await;
}
