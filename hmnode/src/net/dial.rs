//! The black end of a link, which dials for as long as the node runs.

use std::sync::Arc;
use std::time::Duration;

use hm_proto::config::MemberId;
use hm_proto::topology::Address;
use hm_proto::wire::Hello;

use super::peer::{Dropped, Host};
use hm_client::{Connection, NetError, look_up, within};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// However long the lease, a neighbour that returns is found this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn keep_dialling(host: Arc<Host>, peer: MemberId, address: Address) {
    // A restarted neighbour is linked again well within the lease that it waits anyway.
    let usual_pause = (host.lease / 4).min(LONGEST_PAUSE);
    let mut pause = FIRST_PAUSE;
    loop {
        pause = match dial(&host, peer, &address).await {
            Ok(dropped) => {
                _ = dropped.await;
                FIRST_PAUSE
            }
            Err(error) => {
                // A disagreement does not mend itself, and each try costs a handshake.
                let longest = if error.is_refusal() { LONGEST_PAUSE } else { usual_pause };
                host.report(peer, error);
                (pause * 2).min(longest)
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn dial(host: &Arc<Host>, peer: MemberId, address: &Address) -> Result<Dropped, NetError> {
    // The lookup is not timed, because it cannot be stopped: giving up would only pile up threads.
    let found = look_up(address).await?;
    let mut connection = Connection::dial(&found, &host.key, host.handshake_limit()).await?;
    within(host.handshake_limit(), async {
        connection.send_bytes(&host.hello.encode()).await?;
        let theirs = Hello::decode(&connection.receive_bytes().await?)?;
        host.link_up(peer, theirs, connection).await
    })
    .await
}
