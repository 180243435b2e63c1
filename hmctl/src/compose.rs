//! Nodes that run as containers, in a folder made by `hmctl deploy compose`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hm_client::files::KEY_FILE;
use hm_proto::topology::NodeEntry;
use serde::Deserialize;

use crate::cluster::Cluster;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::{Folder, PUBLIC, write_file};
use crate::local::{Signal, has_pending_release};
use crate::wait::Wait;

pub const FILE: &str = "compose.yaml";
/// The key of what the services share. It tells our file from any other of the same name.
pub const MARK: &str = "x-hmnode";
/// The folder of the containers' copy of the key.
pub const SECRETS: &str = "secrets";
/// What `deploy/image.sh` builds.
pub const IMAGE: &str = concat!("hmnode:", env!("CARGO_PKG_VERSION"));
/// Where that image keeps a node's state.
const STATE_DIR: &str = "/var/lib/hmnode";
/// A container's state is copied here for a moment, to be looked at.
const STATE_COPY: &str = "state.copy";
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

    fn unreleased(&self) -> String {
        format!("a release has not succeeded on {}, so what it started may still run", self.service)
    }
}

/// What a container was made with, which the folder's files may no longer say.
#[derive(Deserialize)]
struct Setup {
    #[serde(rename = "Cmd")]
    arguments: Option<Vec<String>>,
    #[serde(rename = "Env")]
    environment: Option<Vec<String>>,
}

impl Setup {
    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().flatten().find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }

    fn duties(&self) -> Duties {
        Duties::from_arguments(self.arguments.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    /// Only a hook can start something that outlives the container.
    fn has_release_hook(&self) -> bool {
        let is_given = self.arguments.iter().flatten().any(|it| it.starts_with("--on-release"));
        is_given || self.variable("HM_ON_RELEASE").is_some()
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

    /// Stops every container, and does each release that is then still pending.
    pub async fn stop_and_release(&self) -> Result<()> {
        let containers = self.containers()?;
        let mut releasing = Vec::new();
        for (container, setup) in containers.iter().zip(self.setups(&containers)?) {
            if setup.has_release_hook() {
                releasing.push((container, setup));
            }
        }
        if releasing.is_empty() {
            return Ok(());
        }
        let services = self.compose(&["config", "--services"])?;
        let is_listed = |container: &Container| services.lines().any(|it| it == container.service);
        let mut outcomes = Vec::new();
        for (container, setup) in releasing.iter().filter(|(it, _)| !is_listed(it)) {
            outcomes.push(self.await_release(container, setup).await);
        }
        self.docker_on("stop", containers.iter().filter(|it| it.is_live()))?;
        for (container, setup) in releasing.iter().filter(|(it, _)| is_listed(it)) {
            outcomes.push(self.clean_up(container, setup));
        }
        outcomes.into_iter().collect()
    }

    /// Removes the containers of services that are no node's, once they have no release pending.
    /// Their volumes stay.
    pub async fn remove_strays(&self, cluster: &Cluster) -> Result<()> {
        let services = self.compose(&["config", "--services"])?;
        let is_kept = |name: &str| {
            services.lines().chain(cluster.topology.nodes.iter().map(service)).any(|it| it == name)
        };
        let mut strays = self.containers()?;
        strays.retain(|container| !is_kept(&container.service));
        for (container, setup) in strays.iter().zip(self.setups(&strays)?) {
            if setup.has_release_hook() {
                self.await_release(container, &setup).await?;
            }
        }
        self.docker_on("rm --force", &strays)
    }

    /// Runs `hmnode --clean-up` in the place of a container that has stopped, if it needs that.
    fn clean_up(&self, container: &Container, setup: &Setup) -> Result<()> {
        if !self.has_pending_release(container, setup)? {
            return Ok(());
        }
        let mut words = vec!["run", "--rm", "--no-deps", "--interactive=false", "--no-TTY"];
        words.extend([container.service.as_str(), "--clean-up"]);
        words.extend(setup.arguments.iter().flatten().map(String::as_str));
        self.compose(&words).map(drop).with_context(|| container.unreleased())
    }

    /// A removed node has no service that could be run. But it does its release whenever it starts,
    /// and stays until that has succeeded.
    async fn await_release(&self, container: &Container, setup: &Setup) -> Result<()> {
        if !self.has_pending_release(container, setup)? {
            return Ok(());
        }
        self.thaw(|service| service == container.service)?;
        self.docker(&["start", &container.id]).with_context(|| container.unreleased())?;
        let mut wait = Wait::at_most(setup.duties().flags.hook_timeout() + CHECK_PAUSE);
        while self.has_pending_release(container, setup)? {
            if wait.pause().await.is_err() {
                bail!("{}; see `docker logs {}`", container.unreleased(), container.id);
            }
        }
        Ok(())
    }

    /// Docker can copy out of a container that has stopped, and out of an image with no shell.
    fn has_pending_release(&self, container: &Container, setup: &Setup) -> Result<bool> {
        let copy = std::path::absolute(self.folder.0.join(STATE_COPY))?;
        _ = fs::remove_dir_all(&copy);
        let state_dir =
            format!("{}:{}/.", container.id, setup.variable("HM_STATE_DIR").unwrap_or(STATE_DIR));
        self.docker(&["cp", &state_dir, &copy.to_string_lossy()])?;
        let is_pending = has_pending_release(&copy);
        fs::remove_dir_all(&copy)?;
        Ok(is_pending)
    }

    /// How each of the containers runs its program, in their order.
    fn setups(&self, containers: &[Container]) -> Result<Vec<Setup>> {
        if containers.is_empty() {
            return Ok(Vec::new());
        }
        let mut words = vec!["inspect", "--format={{json .Config}}"];
        words.extend(containers.iter().map(|container| container.id.as_str()));
        self.docker(&words)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// Runs `docker` with the words of `action` on the containers, if there are any.
    fn docker_on<'a>(
        &self,
        action: &str,
        containers: impl IntoIterator<Item = &'a Container>,
    ) -> Result<()> {
        let ids: Vec<&str> = containers.into_iter().map(|it| it.id.as_str()).collect();
        if !ids.is_empty() {
            self.docker(&action.split(' ').chain(ids).collect::<Vec<_>>())?;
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
        let paused = containers.iter().filter(|it| it.state == "paused" && wanted(&it.service));
        self.docker_on("unpause", paused)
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
        // If `hmctl` is killed, Docker goes on making containers. The next command must wait for that.
        if let Some(lock) = self.folder.lock() {
            docker.stdin(lock.share()?);
        }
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
