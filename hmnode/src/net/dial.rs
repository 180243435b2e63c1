//! The dialling end of a link, which dials whenever that is down.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hm_client::{Connection, NetError, look_up, within};
use hm_proto::config::MemberId;
use hm_proto::mesh::Origin;
use hm_proto::wire::{Hello, Intent};
use tokio::time::{Instant, sleep};

use super::peer::Host;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// However long the lease, a neighbour that returns is found this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn keep_dialling(host: Arc<Host>, peer: MemberId) {
    let mut dialler = Dialler { host: &host, peer, found: Vec::new(), hurry_until: Instant::now() };
    let (mut up, timing) = (host.engine.peers_up(), host.timing);
    // A restarted neighbour is linked again well within the lease that it waits anyway.
    let (usual_pause, mut pause) = ((timing.lease / 4).min(LONGEST_PAUSE), FIRST_PAUSE);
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
            let linking = host.link_up(host.identify(peer, &theirs)?, Origin::Fixed, connection);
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
                    false if dialler.hurries() => timing.redial,
                    false => usual_pause,
                };
                host.report(peer, error);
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
    hurry_until: Instant,
}

impl Dialler<'_> {
    fn hurries(&self) -> bool {
        Instant::now() < self.hurry_until
    }

    /// TCP waits a second before it repeats a lost SYN, and a fifth of one for any other packet. So
    /// fresh attempts run beside the older ones, and the first to end decides.
    async fn greet(&mut self) -> Result<(Hello, Connection), NetError> {
        let Host { timing, directory, .. } = self.host;
        // The outage that took the link may have taken the name server too.
        if !self.hurries() {
            // The lookup is not timed, because it cannot be stopped: that would only pile up threads.
            self.found = look_up(&directory.address(self.peer)).await?;
        }
        let (connected, mut attempts) = (AtomicBool::new(false), FuturesUnordered::new());
        loop {
            attempts.push(
                self.host.greet(&self.found, Intent::Stay, || connected.store(true, Relaxed)),
            );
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
