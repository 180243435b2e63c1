//! `hmctl pod`: what the pods of `hmctl deploy kubernetes` run beside their nodes.

mod api;

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anstream::println;
use anyhow::{Context, Result, bail};
use hm_client::control::Request;
use hm_proto::topology::{Roster, Topology};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::deploy::HTTP_PORT;
use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::folder::Folder;
use crate::view::warn;
use api::Object;

/// How long a pod that is scaled away waits to be removed.
pub const LEAVE_LIMIT: Duration = Duration::from_secs(60);
/// The leader looks at its Service this often, in case something else has changed it.
const RECHECK: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Kubernetes gives each pod of a StatefulSet this label.
const POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Point a Service at this pod whenever its node leads
    Steer {
        service: String,
        #[arg(long, env = "POD_NAME")]
        pod: String,
    },
    /// If a ConfigMap's topology lacks this pod, see that change through
    Leave {
        config_map: String,
        #[arg(long, env = "HM_NODE_AT")]
        host: String,
    },
}

pub async fn run(folder: &Folder, command: Command) -> Result<()> {
    match command {
        Command::Leave { config_map, host } => leave(folder, &config_map, &host).await,
        Command::Steer { service, pod } => {
            let (service, mut stop) =
                (Object::new("services", &service)?, signal(SignalKind::terminate())?);
            std::thread::spawn(move || {
                let mut last = String::new();
                loop {
                    let why =
                        steer(&service, &pod).err().map(|it| format!("{it:#}")).unwrap_or_default();
                    if std::mem::replace(&mut last, why) != last && !last.is_empty() {
                        warn(&last);
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
            });
            stop.recv().await;
            Ok(())
        }
    }
}

/// Follows the node until that goes.
fn steer(service: &Object, pod: &str) -> Result<()> {
    let node: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let ask = |path: &str| node.get(format!("http://127.0.0.1:{HTTP_PORT}/{path}")).call();
    // The node's own container says why it is not there.
    let Ok(events) = ask("events") else { return Ok(()) };
    let mut checked: Option<(Value, Instant)> = None;
    for line in BufReader::new(events.into_body().into_reader()).lines().map_while(Result::ok) {
        let event: Value =
            serde_json::from_str(line.trim_start_matches("data:")).unwrap_or_default();
        let is_checked = checked
            .as_ref()
            .is_some_and(|(term, at)| *term == event["term"] && at.elapsed() < RECHECK);
        if event["state"] != "leader" || is_checked {
            continue;
        }
        // The patch fails if the Service has changed since it was read, which was while this node led.
        let found = service.get()?;
        if found["spec"]["selector"][POD_LABEL] != pod {
            if ask("leader").is_err() {
                continue;
            }
            let metadata = json!({ "resourceVersion": found["metadata"]["resourceVersion"] });
            service.patch(
                &json!({ "metadata": metadata, "spec": { "selector": { POD_LABEL: pod } } }),
            )?;
            println!("The Service reaches {pod}, which leads with term {}", event["term"]);
        }
        checked = Some((event["term"].clone(), Instant::now()));
    }
    Ok(())
}

/// Kubernetes ends every surplus pod at once, and they may be most of the members. A pod that is
/// ending no longer has its files renewed, so this asks the API.
async fn leave(folder: &Folder, config_map: &str, host: &str) -> Result<()> {
    let found = Object::new("configmaps", config_map)?.get()?;
    let text =
        found["data"]["topology.toml"].as_str().context("the ConfigMap has no topology.toml")?;
    let (wanted, cluster) = (text.parse::<Topology>()?, Cluster::open(folder)?);
    let own = cluster.topology.nodes.iter().find(|node| node.address.host == host);
    let Some(own) = own.filter(|own| wanted.nodes.iter().all(|node| node.name != own.name)) else {
        return Ok(());
    };
    let mut own = own.clone();
    own.address.host = "127.0.0.1".into();
    let (roster, give_up) = (Roster::new(&wanted), Instant::now() + LEAVE_LIMIT);
    while let Ok(mut client) = cluster.connect(&own).await {
        let status = client.ask(Request::Status, ANSWER_LIMIT).await?;
        let is_foreign = wanted.settings.cluster_id != cluster.topology.settings.cluster_id;
        if status.configuration.version >= wanted.settings.version || is_foreign {
            break;
        } else if Instant::now() > give_up {
            bail!("{} is still a member; see `hmctl status` in another pod", own.name);
        }
        _ = client.propose(&roster, true, ANSWER_LIMIT * 5).await;
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Ok(())
}
