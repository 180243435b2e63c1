//! `hmctl down`. It succeeds only if nothing that the nodes started is left.

use std::time::Duration;

use anstream::println;
use anyhow::{Result, anyhow, bail};
use hm_client::control::Request;
use hm_proto::timing::MAX_SPAN;

use crate::cluster::{ANSWER_LIMIT, Clients, Cluster};
use crate::compose::Compose;
use crate::folder::Folder;
use crate::local::{Launch, Process, Signal, clean_up};
use crate::view::{plural, warn};
use crate::wait::Wait;

/// A killed process that takes longer than this to go is stuck in the kernel.
const KILL_LIMIT: Duration = Duration::from_secs(10);

pub async fn run(folder: &Folder) -> Result<()> {
    if let Some(compose) = Compose::of(folder) {
        return containers(folder, &compose).await;
    }
    let processes = Process::all(folder);
    // With a broken topology the processes must still be stopped, if less gently.
    match Cluster::open(folder) {
        Ok(cluster) if !processes.is_empty() => retire(&cluster.follow().await).await?,
        Ok(cluster) if cluster.topology.nodes.iter().any(|node| !node.address.is_loopback()) => {
            Launch::load(folder)?;
        }
        // A mistyped folder must not pass for a stopped cluster.
        Err(missing) if processes.is_empty() && !folder.topology().exists() => return Err(missing),
        _ => {}
    }
    let stop_limit = Launch::load(folder).unwrap_or_default().duties().stop_limit();
    stop(&processes, stop_limit).await?;
    println!("Stopped {}", plural(processes.len(), "node"));
    clean_up(folder, &folder.node_folders()).await.map_err(with_remedy)
}

/// Stops the processes in order, and kills those that take longer than `stop_limit`.
pub async fn stop(processes: &[Process], stop_limit: Duration) -> Result<()> {
    // Otherwise the last nodes to stop would keep the machine busy with bridges round the first.
    processes.iter().try_for_each(|process| process.signal(Signal::Stop))?;
    let mut left = processes.to_vec();
    for (signal, limit) in [(Signal::Term, stop_limit), (Signal::Kill, KILL_LIMIT)] {
        left.iter().try_for_each(|process| process.signal(signal))?;
        let have_gone = || {
            left.retain(|process| !process.is_gone());
            left.is_empty()
        };
        if Wait::at_most(limit).until(have_gone).await.is_ok() {
            return Ok(());
        }
        warn(format!("{} outlasted {signal:?}", plural(left.len(), "node")));
    }
    bail!("some nodes cannot be killed; see `hmctl status` for their pids")
}

async fn containers(folder: &Folder, compose: &Compose) -> Result<()> {
    let live = compose.containers()?.iter().filter(|container| container.is_live()).count();
    // A frozen node can neither stand aside nor stop in order.
    compose.thaw(|_| true)?;
    if let Ok(cluster) = Cluster::open(folder) {
        retire(&cluster.follow().await).await?;
    }
    let released = compose.stop_and_release().await;
    println!("Stopped {}", plural(live, "node"));
    released.map_err(with_remedy)?;
    compose.down()
}

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}. Mend the cause, and run `hmctl down` again")
}

/// Keeps every node from leading, the leader last, and waits for its job to stop. So the job gets
/// its grace time while a majority still renews the lease, and no successor starts it again.
async fn retire(cluster: &Cluster) -> Result<()> {
    let mut clients = Clients::default();
    let leader = cluster.survey(&mut clients).await.leader;
    let others = clients.0.iter_mut().enumerate().filter(|(index, _)| Some(*index) != leader);
    let asks = others
        .filter_map(|(_, client)| Some(client.as_mut()?.ask(Request::StandAside, ANSWER_LIMIT)));
    futures_util::future::join_all(asks).await;
    // The leader enforces its own stop grace and hook timeout, so this limit is only a backstop.
    let mut wait = Wait::at_most(MAX_SPAN);
    // Standing aside wears off, so it is asked for again and again.
    while cluster.survey_with(Request::StandAside, &mut clients).await.leader.is_some() {
        if wait.pause().await.is_err() {
            break;
        }
    }
    Ok(())
}
