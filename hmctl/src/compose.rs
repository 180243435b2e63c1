//! Nodes that run as containers, in a folder made by `hmctl deploy compose`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hm_client::files::KEY_FILE;
use hm_proto::topology::NodeEntry;

use crate::cluster::Cluster;
use crate::failure::refuse;
use crate::folder::{Folder, PUBLIC, write_file};
use crate::local::Signal;

pub const FILE: &str = "compose.yaml";
/// The key of what the services share. It tells our file from any other of the same name.
pub const MARK: &str = "x-hmnode";
/// The folder of the containers' copy of the key.
pub const SECRETS: &str = "secrets";
/// What `deploy/image.sh` builds.
pub const IMAGE: &str = concat!("hmnode:", env!("CARGO_PKG_VERSION"));
/// Asking Docker is slow, so a wait asks only this often whether a node has exited.
const CHECK_PAUSE: Duration = Duration::from_secs(2);

pub struct Compose {
    folder: Folder,
    checked: Instant,
}

pub struct Container {
    id: String,
    state: String,
    service: String,
}

impl Container {
    /// Whether it has a process, be that frozen, or is about to have one again.
    pub fn is_live(&self) -> bool {
        matches!(self.state.as_str(), "running" | "paused" | "restarting")
    }
}

/// A node's service is named by the host of its address.
fn service(node: &NodeEntry) -> &str {
    &node.address.host
}

impl Compose {
    pub fn of(folder: &Folder) -> Option<Self> {
        let text = fs::read_to_string(folder.0.join(FILE)).ok()?;
        let is_ours = text.lines().any(|line| line.starts_with(MARK));
        is_ours.then(|| Self { folder: folder.clone(), checked: Instant::now() })
    }

    pub fn containers(&self) -> Result<Vec<Container>> {
        let listed = self.compose(&["ps", "--all", "--format={{.ID}} {{.State}} {{.Service}}"])?;
        let container = |line: &str| {
            let mut words = line.split_whitespace().map(str::to_owned);
            Some(Container { id: words.next()?, state: words.next()?, service: words.next()? })
        };
        Ok(listed.lines().filter_map(container).collect())
    }

    /// The nodes that have no process.
    pub fn absent(&self, cluster: &Cluster) -> Result<Vec<usize>> {
        let (containers, nodes) = (self.containers()?, &cluster.topology.nodes);
        let is_live =
            |node| containers.iter().any(|it| it.service == service(node) && it.is_live());
        Ok((0..nodes.len()).filter(|&index| !is_live(&nodes[index])).collect())
    }

    /// Signals a node, and returns when Docker was asked to. `None` if it is not running.
    pub fn signal(&self, node: &NodeEntry, signal: Signal) -> Result<Option<Instant>> {
        let is_it = |found: &Container| found.service == service(node) && found.is_live();
        let Some(Container { id, state, .. }) = self.containers()?.into_iter().find(is_it) else {
            return Ok(None);
        };
        let sent = Instant::now();
        // Docker does not restart a container that it was told to kill or to stop.
        match (signal, state.as_str()) {
            (Signal::Stop, "paused") => {}
            (Signal::Stop, _) => _ = self.docker(&["pause", &id])?,
            (Signal::Kill | Signal::Power, "running" | "paused") => {
                _ = self.docker(&["kill", &id])?
            }
            (Signal::Kill | Signal::Power | Signal::Term, _) => _ = self.docker(&["stop", &id])?,
        }
        Ok(Some(sent))
    }

    /// Makes, starts or thaws the nodes' containers, and leaves those that run as they are.
    pub fn start(&self, cluster: &Cluster, indices: &[usize]) -> Result<()> {
        let services = indices.iter().map(|&index| service(&cluster.topology.nodes[index]));
        let services: Vec<&str> = services.collect();
        self.prepare(cluster)?;
        self.thaw(|service| services.contains(&service))?;
        self.compose(&[&["up", "--detach", "--no-recreate"], &services[..]].concat()).map(drop)
    }

    /// Brings every container into line with the files.
    pub fn up(&self, cluster: &Cluster) -> Result<()> {
        self.prepare(cluster)?;
        self.thaw(|_| true)?;
        self.compose(&["up", "--detach"]).map(drop)
    }

    /// Removes the containers and the network. The volumes stay.
    pub fn down(&self) -> Result<()> {
        self.compose(&["down", "--remove-orphans"]).map(drop)
    }

    /// Removes the containers of services that are no node's. Their volumes stay.
    pub fn remove_strays(&self, cluster: &Cluster) -> Result<()> {
        let label = "--filter=label=com.docker.compose.project=".to_owned() + &self.project()?;
        let format = r#"--format={{.ID}} {{.Label "com.docker.compose.service"}}"#;
        let listed = self.docker(&["ps", "--all", &label, format])?;
        let services = self.compose(&["config", "--services"])?;
        let is_kept = |name: &str| {
            services.lines().chain(cluster.topology.nodes.iter().map(service)).any(|it| it == name)
        };
        let strays = listed.lines().filter_map(|it| it.split_once(' ').filter(|it| !is_kept(it.1)));
        let strays: Vec<&str> = strays.map(|(id, _)| id).collect();
        if !strays.is_empty() {
            self.docker(&[&["rm", "--force"], &strays[..]].concat())?;
        }
        Ok(())
    }

    /// Whether any node has ever been started.
    pub fn has_volumes(&self) -> Result<bool> {
        let label = "--filter=label=com.docker.compose.project=".to_owned() + &self.project()?;
        Ok(!self.docker(&["volume", "ls", "--quiet", &label])?.is_empty())
    }

    fn project(&self) -> Result<String> {
        let config: serde_json::Value =
            serde_json::from_str(&self.compose(&["config", "--format=json"])?)?;
        Ok(config["name"].as_str().context("Compose names no project")?.to_owned())
    }

    /// The nodes that have a container, running or not.
    pub fn made(&self, cluster: &Cluster) -> Result<Vec<usize>> {
        let (containers, nodes) = (self.containers()?, &cluster.topology.nodes);
        let is_made = |node| containers.iter().any(|it| it.service == service(node));
        Ok((0..nodes.len()).filter(|&index| is_made(&nodes[index])).collect())
    }

    pub fn thaw(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let containers = self.containers()?;
        let paused = containers.iter().filter(|c| c.state == "paused" && wanted(&c.service));
        let words: Vec<&str> = ["unpause"].into_iter().chain(paused.map(|c| &*c.id)).collect();
        if words.len() > 1 {
            self.docker(&words)?;
        }
        Ok(())
    }

    /// Fails, in the node's own words, if one of these has exited.
    pub fn check(&mut self, cluster: &Cluster, indices: &[usize]) -> Result<()> {
        if self.checked.elapsed() < CHECK_PAUSE {
            return Ok(());
        }
        let containers = self.containers()?;
        for node in indices.iter().map(|&index| &cluster.topology.nodes[index]) {
            if containers.iter().any(|c| c.service == service(node) && c.state != "running") {
                let log = self.compose(&["logs", "--no-log-prefix", "--tail=10", service(node)])?;
                let said = log.lines().rev().find_map(|line| line.strip_prefix("error: "));
                let said = said.unwrap_or("see `docker compose logs` in the cluster's folder");
                bail!("{} did not start: {said}; `hmctl down` stops Docker retrying", node.name);
            }
        }
        self.checked = Instant::now();
        Ok(())
    }

    fn prepare(&self, cluster: &Cluster) -> Result<()> {
        let lacks_image = || self.docker(&["images", "--quiet", IMAGE]).map(|id| id.is_empty());
        if self.compose(&["config", "--images"])?.lines().any(|i| i == IMAGE) && lacks_image()? {
            refuse!(
                "Docker has no image {IMAGE}; build it with deploy/image.sh in hmnode's source, or \
                 name another with `hmctl deploy compose --image`"
            );
        }
        share_files(cluster)
    }

    fn compose(&self, words: &[&str]) -> Result<String> {
        self.docker(&[&["compose"], words].concat()).map_err(|error| {
            match self.docker(&["compose", "version"]) {
                Ok(_) => error,
                Err(_) => error.context("this folder needs Docker with Compose 2.21 or later"),
            }
        })
    }

    /// Runs in the folder, so that Compose also reads the user's `compose.override.yaml`.
    fn docker(&self, words: &[&str]) -> Result<String> {
        let mut docker = Command::new("docker");
        docker.args(words).current_dir(&self.folder.0).stdin(Stdio::null());
        // Set for another project, these would aim `down` at that one.
        docker.env_remove("COMPOSE_FILE").env_remove("COMPOSE_PROJECT_NAME");
        let output = docker.output().context("cannot run docker; put it on the PATH")?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            // Compose prints a line for each step before the one that failed.
            let said = said.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            bail!("`docker {}` failed: {said}", words[..words.len().min(2)].join(" "));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Lets the containers' user read the topology and the key.
///
/// A mounted file keeps its owner and mode. So the containers get a copy of the key that anyone
/// could read, from a folder that only its owner can enter.
pub fn share_files(cluster: &Cluster) -> Result<()> {
    let (secrets, topology) = (cluster.folder.0.join(SECRETS), cluster.folder.topology());
    write_file(&secrets.join(".gitignore"), "*\n", PUBLIC)?;
    let set_mode = |path: &std::path::Path, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode))
            .with_context(|| format!("cannot change the mode of {}", path.display()))
    };
    set_mode(&secrets, 0o700)?;
    let (copy, key) = (secrets.join(KEY_FILE), cluster.keys.to_text());
    if fs::read_to_string(&copy).ok().as_ref() != Some(&key) {
        // In place, because the containers have mounted this very file.
        fs::write(&copy, &key).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    for path in [copy, topology] {
        let mode = fs::metadata(&path)?.permissions().mode();
        if mode & 0o044 != 0o044 {
            set_mode(&path, mode | 0o044)?;
        }
    }
    Ok(())
}
