//! Starting a node, and the handle to it.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hm_client::Key;
use hm_client::control::Status;
use hm_client::files::{KEY_FILE, read_topology};
use hm_client::state::Stamp;
use hm_proto::config::Algorithm;
use hm_proto::mesh::fixed_peers;
use hm_proto::node::StateMachine;
use hm_proto::policy::Order;
use hm_proto::timing::Timing;
use hm_proto::topology::Topology;
use hm_proto::types::BootId;
use hm_proto::wire::{Body, Hello, Intent};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::clock;
use crate::courier::WillFile;
use crate::directory::Directory;
use crate::engine::{Engine, Executor, Meter};
use crate::error::Error;
use crate::handle::{Command, Handle};
use crate::net::listen::{bind, listen_for};
use crate::net::peer::Host;
use crate::net::{accept, bridge, dial};
use crate::office::Office;
use crate::state_file::StateFile;

/// A status must fit one message.
const MAX_REASON_CHARS: usize = 500;

/// Where a node finds its files, and how it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub topology: PathBuf,
    /// The node's name or position in the topology.
    pub node: String,
    /// A folder of this node's own, made if need be.
    pub state_dir: PathBuf,
    /// By default, `cluster.key` beside the topology.
    pub key_file: Option<PathBuf>,
    /// By default the node's own address, or every interface if that is a DNS name.
    pub listen: Option<SocketAddr>,
    /// Take over state that was written before the cluster's positions changed.
    pub restamp: bool,
    /// False keeps the node from leading until [`Node::set_healthy`] says otherwise.
    pub healthy: bool,
}

impl Config {
    pub fn new(
        topology: impl Into<PathBuf>,
        node: impl Into<String>,
        state_dir: impl Into<PathBuf>,
    ) -> Self {
        let (topology, node, state_dir) = (topology.into(), node.into(), state_dir.into());
        Self {
            topology,
            node,
            state_dir,
            key_file: None,
            listen: None,
            restamp: false,
            healthy: true,
        }
    }
}

/// What the daemon adds to a node.
pub(crate) struct Extras {
    /// From `hmctl`: the topology, and a file that is locked while other nodes are being started.
    pub parsed: Option<(Topology, File)>,
    pub meter: Meter,
    pub will_file: Option<WillFile>,
    /// Each of the node's threads calls it first, with the lease.
    pub prepare_thread: fn(Duration),
}

/// A running node. It has a thread of its own, so nothing that the program does holds it up.
///
/// Dropping it begins the same orderly stop as [`Node::stop`], without waiting.
pub struct Node {
    pub(crate) engine: Handle,
    pub(crate) algorithm: Algorithm,
    name: String,
    pub(crate) timing: Timing,
}

impl Node {
    /// Reads the files, locks the state folder, opens the port and joins the mesh.
    pub fn start(config: Config) -> Result<Self, Error> {
        Self::start_with(
            config,
            Extras {
                parsed: None,
                meter: Meter::new(|_| ()),
                will_file: None,
                prepare_thread: |_| (),
            },
        )
    }

    pub(crate) fn start_with(config: Config, extras: Extras) -> Result<Self, Error> {
        let (topology, gate) = match extras.parsed {
            Some((topology, gate)) => (topology, Some(gate)),
            None => (read_topology(&config.topology)?, None),
        };
        let me = &topology.nodes[topology.find(&config.node)?];
        let key = Key::read(&config.key_file.unwrap_or(config.topology.with_file_name(KEY_FILE)))?;
        let parameters = topology.settings.parameters();
        let stamp = Stamp {
            cluster_id: parameters.cluster_id.clone(),
            positions: parameters.positions,
            node: me.position,
            name: crc32fast::hash(me.name.as_bytes()),
        };
        let (state_file, stored) = StateFile::open(&config.state_dir, stamp, config.restamp)?;
        let listener = config.listen.map_or_else(|| listen_for(&me.address), bind)?;

        let boot = BootId(getrandom::u64().map_err(io::Error::other)?);
        let mut options = topology.settings.node_options()(me.rank());
        options.policy.healthy = config.healthy;
        let (timing, algorithm) = (options.timing, topology.settings.algorithm);
        let runtime = Background::new()?;
        let entered = runtime.get().enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (directory, (knocks, wanted)) =
            (Arc::new(Directory::new(&topology)), mpsc::unbounded_channel());
        let node = StateMachine::new(clock::now(), options, boot, stored);
        let executor = Executor::new(key.clone(), directory.clone(), extras.will_file);
        let prepare_thread = move || (extras.prepare_thread)(timing.lease);
        let (engine, handle) = Engine::new(
            node,
            state_file,
            directory.clone(),
            knocks,
            executor,
            extras.meter,
            prepare_thread,
        )?;
        tracing::info!(address = %listener.local_addr()?, term = stored.hard.term.0, "{} starts", me.name);

        let host = Arc::new(Host {
            key,
            hello: Hello {
                name: me.name.clone(),
                body: Body { parameters, node: Some((me.member(), boot)), intent: Intent::Stay },
            },
            timing,
            directory,
            fixed: fixed_peers(&topology.settings.mesh, me.position),
            engine: handle.clone(),
        });
        let mut tasks = tokio::task::JoinSet::new();
        for peer in host.fixed.iter().filter(|peer| peer.dials) {
            tasks.spawn(dial::keep_dialling(host.clone(), peer.member));
        }
        tasks.spawn(bridge::keep_knocking(host.clone(), wanted));
        tasks.spawn(accept::serve(listener, host));
        drop(entered);
        let drive = move || {
            prepare_thread();
            runtime.get().block_on(engine.run(tasks, gate));
        };
        std::thread::Builder::new().name("engine".into()).spawn(drive)?;
        Ok(Self { engine: handle, algorithm, name: me.name.clone(), timing })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until this node leads. Each term is given out once. `None` after a stop.
    ///
    /// From the first call on, the node counts as having work: with `preempt = "auto"` it keeps
    /// its place as leader when a higher ID returns.
    pub async fn office(&self) -> Option<Office> {
        Office::next(&self.engine, self.timing.kill_margin).await
    }

    /// What `hmctl status` sees of this node. `None` after a stop.
    pub async fn status(&self) -> Option<Status> {
        self.engine.status().await
    }

    /// While unhealthy the node does not lead, and hands over if it does. `Err` gives the
    /// reason that `hmctl status` shows, up to 500 characters of it.
    pub fn set_healthy(&self, health: Result<(), String>) {
        let shown =
            |reason: String| format!("{reason:.MAX_REASON_CHARS$}").replace(char::is_control, " ");
        self.engine.send(Command::Health(health.map_err(shown)));
    }

    /// The same as `hmctl drain` and `undrain`. It is stored, and survives restarts.
    pub fn set_drained(&self, drained: bool) {
        self.engine.send(Command::Order(Order::Drain(drained)));
    }

    /// Hands over if it leads, and leaves the mesh. It waits for the [`Office`] to be dropped.
    pub async fn stop(&self) {
        self.engine.send(Command::Order(Order::Stop));
        self.engine.stopped().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.engine.send(Command::Order(Order::Stop));
    }
}

/// A runtime that may be dropped inside another, as it is when [`Node::start`] fails.
struct Background(Option<Runtime>);

impl Background {
    fn new() -> io::Result<Self> {
        Ok(Self(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?)))
    }

    fn get(&self) -> &Runtime {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
