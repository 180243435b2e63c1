//! A live stream of what each node says, for `watch` and the dashboard.

use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use hm_client::control::{Request, WATCH_PULSE};
use hm_client::{Client, NetError};
use hm_proto::topology::NodeEntry;

use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::survey::Reply;

const REDIAL_PAUSE: Duration = Duration::from_millis(250);

/// Each node's place in the topology with its newest status: at once, on each change, and about
/// once a second. A node that does not answer is dialled again and again.
pub fn follow(cluster: &Cluster) -> impl Stream<Item = (usize, Reply)> {
    let of_node = |(index, node)| {
        let states = stream::unfold((None, false), move |(mut client, failed)| async move {
            if failed {
                tokio::time::sleep(REDIAL_PAUSE).await;
            }
            let answer = next(cluster, node, &mut client).await;
            let reply = cluster.reply(node, answer, client.as_ref());
            let failed = reply.status.is_err();
            Some(((index, reply), (client.filter(|_| !failed), failed)))
        });
        states.boxed_local()
    };
    stream::select_all(cluster.topology.nodes.iter().enumerate().map(of_node))
}

async fn next(
    cluster: &Cluster,
    node: &NodeEntry,
    kept: &mut Option<Client>,
) -> Result<hm_client::control::Status, NetError> {
    match kept {
        Some(client) => client.answer(WATCH_PULSE + ANSWER_LIMIT).await,
        None => kept.insert(cluster.connect(node).await?).ask(Request::Watch, ANSWER_LIMIT).await,
    }
}
