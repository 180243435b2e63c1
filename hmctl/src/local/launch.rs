//! Starting node processes, and undoing that if it goes wrong.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use hm_client::files::PARSED_VARIABLE;
use hm_proto::topology::Topology;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::process::{Life, Process};
use crate::cluster::Cluster;
use crate::duties::Duties;
use crate::failure::{Usage, refuse};
use crate::folder::{Folder, PRIVATE, write_file};
use crate::places::{Place, Places};

pub const LOG_FILE: &str = "log";
/// These are about one process, so one set in the caller's shell must not reach every node.
const PER_NODE_VARIABLES: [&str; 5] =
    ["HM_KEY_FILE", "HM_LISTEN", "HM_HTTP", "HM_RESTAMP", "NOTIFY_SOCKET"];

/// How a local cluster's nodes are run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub http_base_port: Option<u16>,
    /// Further arguments for every `hmnode`.
    pub arguments: Vec<String>,
    /// Where `up` was run, since a job's paths may be relative.
    pub directory: Option<PathBuf>,
}

impl Launch {
    pub fn load(folder: &Folder) -> Result<Self> {
        let text = fs::read(folder.launch()).map_err(|_| not_local(folder))?;
        Ok(serde_json::from_slice(&text).map_err(|_| damaged(folder))?)
    }

    /// What `up` was asked for, and what the last `up` was given in place of what it was not.
    pub fn over(self, folder: &Folder, duties: Duties) -> Result<Self> {
        if !folder.launch().exists() {
            return Ok(self);
        }
        let last = Self::load(folder)?;
        let http_base_port = self.http_base_port.or(last.http_base_port);
        let earlier = Duties::from_arguments(&last.arguments).ok_or_else(|| damaged(folder))?;
        let directory = last.directory.filter(|_| duties.job.is_empty()).or(self.directory);
        Ok(Self { http_base_port, arguments: duties.over(earlier).arguments(), directory })
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        write_file(&folder.launch(), &serde_json::to_string_pretty(self)?, PRIVATE)
    }

    pub fn duties(&self) -> Duties {
        Duties::from_arguments(&self.arguments).unwrap_or_default()
    }

    /// `hmnode` with the node's files. The caller adds its own flags, and then [`Launch::arguments`].
    pub(super) fn command(&self, program: &Path, folder: &Folder, name: &str) -> Result<Command> {
        let own = absolute(folder.node(name))?;
        let log = fs::create_dir_all(&own)
            .and_then(|()| File::options().append(true).create(true).open(own.join(LOG_FILE)))
            .with_context(|| format!("cannot write in {}", own.display()))?;
        let mut command = Command::new(program);
        command.arg("--topology").arg(absolute(folder.topology())?).arg(format!("--node={name}"));
        command.arg("--state-dir").arg(&own);
        command.arg("--log-file").arg(own.join(LOG_FILE));
        command.current_dir(self.directory.as_deref().filter(|it| it.is_dir()).unwrap_or(&own));
        for variable in PER_NODE_VARIABLES {
            command.env_remove(variable);
        }
        // In a process group of its own it outlives this command and its terminal.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
        Ok(command)
    }

    fn http(&self, place: &Place) -> Option<SocketAddr> {
        self.http_base_port.map(|base| (Ipv4Addr::LOCALHOST, base + place.offset as u16).into())
    }
}

fn damaged(folder: &Folder) -> Usage {
    let path = folder.launch();
    Usage(format!("{} is damaged; run `hmctl down`, then `hmctl up --forget`", path.display()))
}

fn not_local(folder: &Folder) -> Usage {
    Usage(format!(
        "no node of {} was started here; manage the nodes on their own hosts or, if they are local, begin with `hmctl up`",
        folder.0.display()
    ))
}

/// Refuses to start nodes that could not listen.
pub fn check_ports(
    topology: &Topology,
    launch: &Launch,
    places: &Places,
    indices: &[usize],
) -> Result<()> {
    places.check_http(topology, launch.http_base_port)?;
    for &index in indices {
        let (name, address) = (&topology.nodes[index].name, &topology.nodes[index].address);
        let loopback = address.is_loopback().then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
        let own = address.ip().or(loopback).map(|ip| SocketAddr::new(ip, address.port));
        match own.map(|own| TcpListener::bind(own).map_err(|error| (error.kind(), error))) {
            Some(Ok(_)) => {}
            None | Some(Err((ErrorKind::AddrNotAvailable, _))) => refuse!(
                "{name} is at {address}, which is not this machine; run hmnode there (see `hmctl deploy`)"
            ),
            Some(Err((_, error))) => bail!(
                "{name} cannot have port {}: {error}; stop the program that has it, or move the cluster \
                 with --base-port (or its address in topology.toml)",
                address.port
            ),
        }
        if let Some((http, Err(error))) =
            launch.http(places.get(name)).map(|http| (http, TcpListener::bind(http)))
        {
            bail!(
                "{name} cannot have HTTP port {}: {error}; choose another --http-base-port",
                http.port()
            );
        }
    }
    Ok(())
}

/// Kills what it has started when it is dropped, unless [`Launcher::keep`] was called.
pub struct Launcher<'a> {
    cluster: &'a Cluster,
    launch: &'a Launch,
    places: &'a Places,
    program: PathBuf,
    /// The topology, packed, in memory.
    parsed: File,
    /// Its lock, which holds elections back until [`Launcher::open_gate`].
    gate: Option<File>,
    children: Vec<(usize, Child)>,
    /// Nodes that already had a process. It may have been on its way out.
    found: Vec<(usize, Process)>,
}

impl<'a> Launcher<'a> {
    pub fn new(cluster: &'a Cluster, launch: &'a Launch, places: &'a Places) -> Result<Self> {
        let program = find_hmnode()?;
        if let Some(gone) = launch.directory.as_ref().filter(|directory| !directory.is_dir()) {
            refuse!(
                "the job was run in {}, which has gone; give `hmctl up` the job again",
                gone.display()
            );
        }
        let mut parsed = File::from(memfd_create("topology", MemfdFlags::CLOEXEC)?);
        parsed.write_all(cluster.filed.bytes())?;
        // The nodes share `parsed`, so a lock on that would outlive this program.
        let gate = File::open(format!("/proc/self/fd/{}", parsed.as_raw_fd()))?;
        gate.lock()?;
        Ok(Self {
            cluster,
            launch,
            places,
            program,
            parsed,
            gate: Some(gate),
            children: Vec::new(),
            found: Vec::new(),
        })
    }

    /// Those of the nodes that have no process. [`Launcher::check`] starts any other whose process
    /// goes.
    pub fn absent(&mut self, indices: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let Cluster { folder, topology, .. } = self.cluster;
        let is_absent = |&index: &usize| {
            let process = Process::find(&folder.node(&topology.nodes[index].name));
            self.found.extend(process.map(|process| (index, process)));
            process.is_none()
        };
        indices.into_iter().filter(is_absent).collect()
    }

    /// Thaws the frozen ones among those that had a process, and returns them.
    pub fn thaw(&self) -> Result<Vec<usize>> {
        let frozen = self.found.iter().filter(|(_, process)| process.life() == Life::Frozen);
        frozen.map(|&(index, process)| Ok(process.thaw().map(|()| index)?)).collect()
    }

    pub fn start(&mut self, index: usize, restamp: bool) -> Result<()> {
        let (folder, name) = (&self.cluster.folder, &self.cluster.topology.nodes[index].name);
        let mut command = self.launch.command(&self.program, folder, name)?;
        command.args(restamp.then_some("--restamp"));
        command.args(self.launch.http(self.places.get(name)).map(|http| format!("--http={http}")));
        command.args(&self.launch.arguments);
        command.env(PARSED_VARIABLE, env!("CARGO_PKG_VERSION")).stdin(self.parsed.try_clone()?);
        let child = Process::spawn(command, &folder.node(name))
            .with_context(|| format!("cannot run {} for {name}", self.program.display()))?;
        self.children.push((index, child));
        Ok(())
    }

    /// Lets the nodes that have been started elect.
    pub fn open_gate(&mut self) {
        self.gate = None;
    }

    /// Fails, in the node's own words, if one that was started here has exited. One that has been removed may.
    pub fn check(&mut self) -> Result<()> {
        let Cluster { topology, filed, .. } = self.cluster;
        let stays = |index: usize| filed.find(topology.nodes[index].member()).is_some();
        let gone = self.found.extract_if(.., |(_, process)| process.life() == Life::Gone);
        for (index, _) in gone.filter(|&(index, _)| stays(index)).collect::<Vec<_>>() {
            self.start(index, false)?;
        }
        for (index, child) in &mut self.children {
            let Some(status) = child.try_wait()?.filter(|it| stays(*index) || !it.success()) else {
                continue;
            };
            let name = &self.cluster.topology.nodes[*index].name;
            let log = self.cluster.folder.node(name).join(LOG_FILE);
            let said = last_error(&log).unwrap_or(format!("{status}; see {}", log.display()));
            let text = format!("{name} did not start: {said}");
            return Err(if status.code() == Some(2) { Usage(text).into() } else { anyhow!(text) });
        }
        Ok(())
    }

    pub fn keep(mut self) {
        self.children.clear();
    }
}

impl Drop for Launcher<'_> {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|(_, child)| _ = child.kill());
        self.children.iter_mut().for_each(|(_, child)| _ = child.wait());
    }
}

pub(super) fn last_error(log: &Path) -> Option<String> {
    let log = fs::read(log).ok()?;
    let log = String::from_utf8_lossy(&log);
    log.lines().rev().take(10).find_map(|line| line.strip_prefix("error: ")).map(str::to_owned)
}

pub(super) fn find_hmnode() -> Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name("hmnode");
    match which::which(&beside).or_else(|_| which::which("hmnode")) {
        Ok(found) => Ok(absolute(found)?),
        Err(_) => refuse!(
            "hmnode is neither at {} nor on the PATH; install it beside hmctl",
            beside.display()
        ),
    }
}
