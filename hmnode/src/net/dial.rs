//! The dialling end of a link, which dials whenever that is down.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hm_client::{Connection, NetError, look_up, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::Origin;
use hm_proto::wire::{Greeting, Intent};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::peer::Host;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// However long the lease, a neighbour that returns is found this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Keeps a task for each peer that this node dials. A new topology begins them afresh, with no pause to sit out.
pub(crate) async fn keep_links(host: Arc<Host>) {
    let mut views = host.engine.view.subscribe();
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<(MemberId, u64), AbortHandle> = BTreeMap::new();
    loop {
        let mut before = std::mem::take(&mut running);
        let view = views.borrow_and_update().clone();
        for peer in view.configuration.fixed_peers(view.me()).iter().filter(|peer| peer.dials) {
            let key = (peer.member, view.configuration.edition.digest);
            let dial = || tasks.spawn(keep_dialling(host.clone(), peer.member));
            running.insert(key, before.remove(&key).unwrap_or_else(dial));
        }
        before.values().for_each(AbortHandle::abort);
        while tasks.try_join_next().is_some() {}
        drop(view);
        _ = views.changed().await;
    }
}

async fn keep_dialling(host: Arc<Host>, peer: MemberId) {
    let found = Vec::new();
    let hurry_until = Instant::now();
    let mut dialler = Dialler { host: &host, peer, found, failures: 0, hurry_until };
    let mut up = host.engine.peers_up();
    let mut pause = FIRST_PAUSE;
    let mut dropped = None;
    loop {
        let greeted = tokio::select! {
            biased;
            // The old connection has come back to life.
            _ = up.wait_for(|up| up.contains(&peer)) => None,
            greeted = dialler.greet() => Some(greeted),
        };
        let linked = async {
            let Some((theirs, connection)) = greeted.transpose()? else { return Ok(()) };
            let linking = host.link_up(theirs.life, Origin::Fixed, connection);
            let dropped = dropped.insert(within(host.handshake_limit(), linking).await?);
            tokio::select! {
                _ = dropped.changed() => {}
                _ = up.wait_for(|up| up.contains(&peer)) => {}
            }
            Ok::<(), NetError>(())
        };
        match linked.await {
            Ok(()) => {
                _ = up.wait_for(|up| !up.contains(&peer)).await;
                let timing = host.timing();
                pause = FIRST_PAUSE;
                if *host.engine.hurries.borrow() {
                    // After this long, any lease that depended on the link is over.
                    dialler.hurry_until = Instant::now() + timing.lease - timing.silence;
                    // A neighbour that is exiting closes its port a moment after its links.
                    sleep(FIRST_PAUSE.min(timing.redial)).await;
                } else if let Some(dropped) = &mut dropped {
                    // Handshakes would keep an overloaded machine so.
                    tokio::select! {
                        _ = dropped.changed() => {}
                        _ = up.wait_for(|up| up.contains(&peer)) => continue,
                    }
                    sleep(FIRST_PAUSE.min(timing.redial)).await;
                }
            }
            Err(error) => {
                let longest = match error.is_refusal() {
                    // A disagreement does not mend itself, and each try costs a handshake.
                    true => LONGEST_PAUSE,
                    false if dialler.hurries() => host.timing().redial,
                    // A restarted neighbour is linked again well within the lease that it waits anyway.
                    false => (host.timing().lease / 4).min(LONGEST_PAUSE),
                };
                host.report(peer, error);
                dialler.failures += 1;
                pause = (pause * 2).min(longest);
                sleep(pause).await;
            }
        }
    }
}

struct Dialler<'a> {
    host: &'a Host,
    peer: MemberId,
    /// Where the peer's name last led.
    found: Vec<SocketAddr>,
    /// If the peer may have several addresses, each failure moves on to the next.
    failures: usize,
    hurry_until: Instant,
}

impl Dialler<'_> {
    fn hurries(&self) -> bool {
        Instant::now() < self.hurry_until
    }

    /// TCP waits a second before it repeats a lost SYN, and a fifth of one for any other packet. So
    /// fresh attempts run beside the older ones, and the first to end decides.
    async fn greet(&mut self) -> Result<(Greeting, Connection), NetError> {
        let timing = self.host.timing();
        // The outage that took the link may have taken the name server too.
        if !self.hurries() || self.found.is_empty() {
            let addresses = self.host.engine.view().addresses(self.peer);
            let address = addresses.iter().cycle().nth(self.failures % addresses.len().max(1));
            // The lookup is not timed, because it cannot be stopped: that would only pile up threads.
            self.found = look_up(address.ok_or(NetError::Closed)?).await?;
        }
        let connected = AtomicBool::new(false);
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts
                .push(self.host.greet(self.peer, &self.found, Intent::Stay, || {
                    connected.store(true, Relaxed)
                }));
            let pause = async {
                sleep(if self.hurries() { timing.redial } else { timing.lease / 4 }).await;
                // A frozen peer's kernel takes every connection, and its queue is short.
                if connected.swap(false, Relaxed) {
                    sleep(if self.hurries() {
                        timing.courtesy
                    } else {
                        self.host.handshake_limit()
                    })
                    .await;
                }
            };
            tokio::select! {
                Some(greeted) = attempts.next() => return greeted,
                () = pause => {}
            }
        }
    }
}
