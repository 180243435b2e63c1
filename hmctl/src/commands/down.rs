//! `hmctl down`.

use std::time::{Duration, Instant};

use anstream::println;
use anyhow::{Result, bail};
use hm_client::control::Request;
use hm_client::state::DEBT_FILE;

use crate::cluster::{ANSWER_LIMIT, Clients, Cluster};
use crate::compose::Compose;
use crate::folder::Folder;
use crate::local::{LOG_FILE, Launch, Process, Signal};
use crate::view::{plural, warn};

/// A node that is not handing over exits at once. One that takes this long is killed.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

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
    // Otherwise those that are left would keep the machine busy with bridges round those that have gone.
    processes.iter().try_for_each(|process| process.signal(Signal::Stop))?;
    for signal in [Signal::Term, Signal::Kill] {
        processes.iter().try_for_each(|process| process.signal(signal))?;
        let (deadline, mut left) = (Instant::now() + EXIT_LIMIT, 0);
        for process in &processes {
            left += usize::from(!process.obeys(signal, deadline).await);
        }
        if left == 0 {
            println!("Stopped {}", plural(processes.len(), "node"));
            let folders = std::fs::read_dir(folder.nodes()).into_iter().flatten().flatten();
            for own in folders.map(|it| it.path()).filter(|own| own.join(DEBT_FILE).exists()) {
                warn(format!(
                    "a release has not succeeded, so what its node started may run on; see {}",
                    own.join(LOG_FILE).display()
                ));
            }
            return Ok(());
        }
        warn(format!("{} outlasted {signal:?}", plural(left, "node")));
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
    compose.down()?;
    println!("Stopped {}", plural(live, "node"));
    Ok(())
}

/// Keeps every node from leading, the leader last, and waits for its job to stop. So the job gets
/// its grace time while a majority still renews the lease, and no successor starts it again.
pub async fn retire(cluster: &Cluster) -> Result<()> {
    let mut clients = Clients::default();
    let leader = cluster.survey(&mut clients).await.leader;
    let others = clients.0.iter_mut().enumerate().filter(|(index, _)| Some(*index) != leader);
    let asks = others
        .filter_map(|(_, client)| Some(client.as_mut()?.ask(Request::StandAside, ANSWER_LIMIT)));
    futures_util::future::join_all(asks).await;
    // Standing aside wears off, so it is asked for again and again.
    while cluster.survey_with(Request::StandAside, &mut clients).await.leader.is_some() {
        tokio::time::sleep(cluster.lease().min(ANSWER_LIMIT) / 10).await;
    }
    Ok(())
}
