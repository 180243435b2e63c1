//! Running `docker` for a folder, and reading what it says.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::folder::Folder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerState {
    Running,
    Paused,
    /// Its program has exited, and Docker is about to start it again.
    Restarting,
    /// It has not been started, or has stopped.
    Stopped,
}

pub struct Container {
    pub id: String,
    pub state: ContainerState,
    pub service: String,
}

impl Container {
    pub fn is_live(&self) -> bool {
        self.state != ContainerState::Stopped
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let id = words.next()?.to_owned();
        let state = match words.next()? {
            "running" => ContainerState::Running,
            "paused" => ContainerState::Paused,
            "restarting" => ContainerState::Restarting,
            _ => ContainerState::Stopped,
        };
        Some(Self { id, state, service: words.next()?.to_owned() })
    }
}

#[derive(Clone)]
pub struct Docker {
    pub folder: Folder,
}

impl Docker {
    /// All of the project's, even those whose service has been taken out of the file.
    pub fn containers(&self) -> Result<Vec<Container>> {
        let listed = self.compose(&["ps", "--all", "--format={{.ID}} {{.State}} {{.Service}}"])?;
        Ok(listed.lines().filter_map(Container::parse).collect())
    }

    /// Those that the folder's files define.
    pub fn services(&self) -> Result<Vec<String>> {
        Ok(self.compose(&["config", "--services"])?.lines().map(str::to_owned).collect())
    }

    /// Runs a command such as `["rm", "--force"]` on the containers, if there are any.
    pub fn run_on<'a>(
        &self,
        words: &[&str],
        containers: impl IntoIterator<Item = &'a Container>,
    ) -> Result<String> {
        let ids: Vec<&str> = containers.into_iter().map(|it| it.id.as_str()).collect();
        if ids.is_empty() {
            return Ok(String::new());
        }
        self.run(&[words, &ids].concat())
    }

    pub fn compose(&self, words: &[&str]) -> Result<String> {
        self.run(&[&["compose"], words].concat()).map_err(|error| {
            match self.run(&["compose", "version"]) {
                Ok(_) => error,
                Err(_) => error.context("this folder needs Docker with Compose 2.21 or later"),
            }
        })
    }

    /// It runs in the folder, so that Compose also reads the user's `compose.override.yaml`.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        let mut docker = Command::new("docker");
        docker.args(words).current_dir(self.folder.path()).stdin(Stdio::null());
        // If `hmctl` is killed, Docker goes on making containers. The next command must wait for that.
        if let Some(lock) = self.folder.lock() {
            docker.stdin(lock.share()?);
        }
        // If the user has set these for another project, they would aim `down` at that one.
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
