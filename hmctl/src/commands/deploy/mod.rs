//! `hmctl deploy`.

pub mod compose;
mod kubernetes;
pub mod output;
mod plan;
mod quote;
mod systemd;

use std::path::Path;

use anyhow::Result;
use hm_proto::topology::{Address, NodeEntry};

use crate::compose::IMAGE;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::view::warn;

/// The port of a node that has a container to itself, and of its HTTP.
pub const NODE_PORT: u16 = 7400;
pub const HTTP_PORT: u16 = 8400;
/// What a node may need, beyond its job's grace time, to step down and exit.
const EXIT_SECONDS: u64 = 10;

#[derive(Debug, clap::Subcommand)]
pub enum Target {
    /// Write compose.yaml: a container for each node, on this machine
    Compose(compose::Args),
    /// Write a systemd unit for each host
    Systemd(systemd::Args),
    /// Write Kubernetes manifests: a StatefulSet, its Secret, and a Service for the leader
    Kubernetes(kubernetes::Args),
}

pub fn run(folder: &Folder, target: &Target) -> Result<()> {
    match target {
        Target::Compose(args) => compose::run(folder, args),
        Target::Systemd(args) => systemd::run(folder, args),
        Target::Kubernetes(args) => kubernetes::run(folder, args),
    }
}

/// How long a node is given between SIGTERM and SIGKILL.
fn stop_seconds(duties: &Duties) -> u64 {
    let flags = &duties.flags;
    // An acquire or follow hook may be running, and the release hook follows.
    (flags.stop_grace() + flags.hook_timeout() * 2 * flags.has_hooks().into()).as_secs_f64().ceil()
        as u64
        + EXIT_SECONDS
}

fn parse_image(text: &str) -> Result<String, &'static str> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c));
    is_valid.then(|| text.to_owned()).ok_or("write an image's name, such as my-job:1.2")
}

/// Gives a node that is added under Compose its service's address. `hmctl` reaches it at the old one.
pub fn make_service(node: &mut NodeEntry) {
    let service = Address { host: node.name.clone(), port: NODE_PORT };
    node.control_address = Some(std::mem::replace(&mut node.address, service));
}

/// Call it before `old` is replaced. A change of a running cluster must not drop its job by the way.
fn check_dropped(old: &Path, duties: &Duties, image: Option<&str>, is_change: bool) -> Result<()> {
    let text = std::fs::read_to_string(old).unwrap_or_default();
    let had_duties =
        ["\"--\"", "\"--check=", "\"--on-", "\"--vip="].iter().any(|it| text.contains(it));
    let had_image =
        text.lines().any(|it| it.trim().starts_with("image: ") && !it.contains("\"hmnode:"));
    let lost =
        match (had_duties && duties.arguments().is_empty(), had_image && image == Some(IMAGE)) {
            (true, _) => "a job, a check, a hook or an address",
            (false, true) => "an --image",
            (false, false) => return Ok(()),
        };
    if is_change {
        refuse!("the nodes have {lost}; give that again, or drop it first, without --same-cluster");
    }
    warn(format!("the nodes had {lost}, and now have none; give it again to keep it"));
    Ok(())
}

/// A container's key is readable by every user in it.
fn refuse_user(duties: &Duties) -> Result<()> {
    if duties.flags.user.is_some() {
        refuse!("a container runs as one unprivileged user, 65532; drop --user");
    }
    Ok(())
}

fn warn_if_bare(image: &str, duties: &Duties) {
    if image == IMAGE && duties.runs_commands() {
        warn(format!(
            "{IMAGE} holds only hmnode and hmctl, and no shell; give an --image that also holds \
             what the job, the hooks and the check run"
        ));
    }
}
