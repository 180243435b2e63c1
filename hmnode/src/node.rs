//! Starting a node, and the handle to it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hm_proto::control::Status;
use hm_proto::hello::{Body, Hello, Terms};
use hm_proto::mesh::Link;
use hm_proto::node::Input;
use hm_proto::topology::{Address, NodeEntry, Topology};
use hm_proto::types::BootId;
use socket2::{Domain, Socket, Type};
use tokio::runtime::Runtime;

use crate::engine::{Command, Engine, Handle, Names};
use crate::files::{KEY_FILE, read_topology};
use crate::net::peer::Host;
use crate::net::{accept, dial};
use crate::state_file::{Stamp, StateFile};
use crate::{Error, Key, Office};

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
    /// False keeps the node out of office until [`Node::set_healthy`] says otherwise.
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

/// A running node. It has a thread of its own, so nothing that the program does holds it up.
///
/// Dropping it begins the same orderly stop as [`Node::stop`], without waiting.
pub struct Node {
    pub(crate) engine: Handle,
    name: String,
    kill_margin: Duration,
}

impl Node {
    /// Reads the files, locks the state folder, opens the port and joins the mesh.
    pub fn start(config: Config) -> Result<Self, Error> {
        let topology = read_topology(&config.topology)?;
        let me = &topology.nodes[topology.find(&config.node)?];
        let key = Key::read(&config.key_file.unwrap_or(config.topology.with_file_name(KEY_FILE)))?;
        let terms = Terms::new(&topology.settings);
        let stamp = Stamp {
            cluster_id: terms.cluster_id.clone(),
            positions: terms.positions,
            node: me.position,
            name: crc32fast::hash(me.name.as_bytes()),
        };
        let (state_file, stored) = StateFile::open(&config.state_dir, stamp, config.restamp)?;
        let listener = config.listen.map_or_else(|| listen_for(&me.address), bind)?;

        let boot = BootId(getrandom::u64().map_err(io::Error::other)?);
        let mut settings = topology.settings.config(topology.settings.plan(), me.rank());
        settings.healthy = config.healthy;
        let timing = settings.timing;
        let runtime = Background::new()?;
        let entered = runtime.get().enter();
        let started = tokio::net::TcpListener::from_std(listener).and_then(|listener| {
            Ok((listener, Engine::new(settings, boot, stored, state_file, Names::new(&topology))?))
        });
        let (listener, (engine, handle)) = started?;
        tracing::info!(address = %listener.local_addr()?, term = stored.term.0, "{} starts", me.name);

        let host = Arc::new(Host {
            key,
            hello: Hello {
                name: me.name.clone(),
                body: Body { terms, node: Some((me.position, boot)) },
            },
            position: me.position,
            lease: timing.lease,
            neighbours: neighbours(&topology, me)
                .map(|(link, node)| (link, node.name.clone()))
                .collect(),
            engine: handle.clone(),
        });
        let mut tasks = tokio::task::JoinSet::new();
        for (link, node) in neighbours(&topology, me).filter(|_| me.position.is_black()) {
            tasks.spawn(dial::keep_dialling(host.clone(), link, node.address.clone()));
        }
        tasks.spawn(accept::serve(listener, host));
        drop(entered);
        let drive = move || runtime.get().block_on(engine.run(tasks));
        std::thread::Builder::new().name("engine".into()).spawn(drive)?;
        Ok(Self { engine: handle, name: me.name.clone(), kill_margin: timing.kill_margin })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until this node holds office. Each spell is given out once. `None` after a stop.
    ///
    /// From the first call on, the node counts as having work: with `preempt = "auto"` it keeps
    /// its place as leader when a higher ID returns.
    pub async fn office(&self) -> Option<Office> {
        Office::next(&self.engine, self.kill_margin).await
    }

    /// What `hmctl status` sees of this node. `None` after a stop.
    pub async fn status(&self) -> Option<Status> {
        self.engine.status().await
    }

    /// While unhealthy the node takes no office, and hands over any that it holds. `Err` gives the
    /// reason that `hmctl status` shows, up to 500 characters of it.
    pub fn set_healthy(&self, health: Result<(), String>) {
        let shown =
            |reason: String| format!("{reason:.MAX_REASON_CHARS$}").replace(char::is_control, " ");
        self.engine.send(Command::Health(health.map_err(shown)));
    }

    /// The same as `hmctl drain` and `undrain`. It is stored, and survives restarts.
    pub fn set_drained(&self, drained: bool) {
        self.engine.send(Command::Input(Input::Drain(drained)));
    }

    /// Hands over office, if held, and leaves the mesh. It waits for the [`Office`] to be dropped.
    pub async fn stop(&self) {
        self.engine.send(Command::Input(Input::Stop));
        self.engine.stopped().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.engine.send(Command::Input(Input::Stop));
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

fn neighbours<'a>(
    topology: &'a Topology,
    me: &NodeEntry,
) -> impl Iterator<Item = (Link, &'a NodeEntry)> {
    let position = me.position;
    Link::ALL.into_iter().filter_map(move |link| {
        Some((link, &topology.nodes[topology.index_of(position.across(link))?]))
    })
}

/// A DNS name may resolve to a loopback or NAT address on its own machine, so it is not bound.
fn listen_for(address: &Address) -> Result<TcpListener, Error> {
    match address.ip() {
        Some(ip) => bind((ip, address.port).into()),
        None if address.is_loopback() => bind((Ipv4Addr::LOCALHOST, address.port).into()),
        None => bind((Ipv6Addr::UNSPECIFIED, address.port).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, address.port).into())),
    }
}

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // `[::]` takes IPv4 too, whatever `net.ipv6.bindv6only` says.
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(128)?;
        Ok(socket.into())
    };
    listen().map_err(|cause| Error::Listen { address, cause })
}
