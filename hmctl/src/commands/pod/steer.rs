//! `hmctl pod steer`: pointing the leader's Service at this pod whenever its node leads.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anstream::println;
use anyhow::Result;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::api::Object;
use crate::commands::deploy::HTTP_PORT;
use crate::view::warn;

/// Between two tries at following the node.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The leader looks at its Service this often, in case something else has changed it.
const RECHECK: Duration = Duration::from_secs(10);
/// Kubernetes gives each pod of a StatefulSet this label.
const POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";

/// Runs until SIGTERM.
pub async fn run(service: &str, pod: String) -> Result<()> {
    let service = Object::new("services", service)?;
    let mut terminate = signal(SignalKind::terminate())?;
    std::thread::spawn(move || keep_following(&service, &pod));
    terminate.recv().await;
    Ok(())
}

/// A failure is logged once, however often it repeats.
fn keep_following(service: &Object, pod: &str) {
    let mut last_failure = None;
    loop {
        let failure = follow_node(service, pod).err().map(|error| format!("{error:#}"));
        if let Some(text) = &failure
            && failure != last_failure
        {
            warn(text);
        }
        last_failure = failure;
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Follows the events of this pod's node, until the node stops.
fn follow_node(service: &Object, pod: &str) -> Result<()> {
    let node: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let ask = |path: &str| node.get(format!("http://127.0.0.1:{HTTP_PORT}/{path}")).call();
    // If the node is not running, its own container's log says why.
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
        let found = service.get()?;
        if found["spec"]["selector"][POD_LABEL] != pod {
            if ask("leader").is_err() {
                continue;
            }
            // The node still led after the Service was read. The patch names the version that was
            // read, so it fails if a later leader has changed the Service since.
            service.patch(&json!({
                "metadata": { "resourceVersion": found["metadata"]["resourceVersion"] },
                "spec": { "selector": { POD_LABEL: pod } },
            }))?;
            println!("The Service reaches {pod}, which leads with term {}", event["term"]);
        }
        checked = Some((event["term"].clone(), Instant::now()));
    }
    Ok(())
}
