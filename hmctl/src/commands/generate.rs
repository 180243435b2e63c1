//! `hmctl generate`.

use std::path::PathBuf;
use std::time::Duration;

use anstream::{eprintln, println};
use anyhow::{Context, Result};
use clap::value_parser;
use hm_proto::election::{Algorithm, Grouping};
use hm_proto::mesh::{MAX_NODES, MAX_SIZE, MIN_NODES, Mesh};
use hm_proto::topology::{
    Address, IdOrder, Settings, Topology, check_lease, numbered_nodes, parse_duration,
};
use hmnode::Key;
use hmnode::files::read_hosts;
use humantime::format_duration;

use crate::cluster::Cluster;
use crate::compose::Compose;
use crate::failure::refuse;
use crate::folder::{Folder, PRIVATE, PUBLIC, write_file};
use crate::local::Process;

const DEFAULT_SIZE: u16 = 3;
const DEFAULT_PORT: u16 = 7400;
/// Further local nodes go on the next loopback address, to stay clear of outgoing connections' ports.
const PORTS_PER_HOST: usize = 20_000;

/// Which mesh, and which election.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Shape {
    /// A whole mesh of 6 × T × T nodes [default: 3]
    #[arg(long, value_name = "T", value_parser = value_parser!(u16).range(1..=i64::from(MAX_SIZE)))]
    pub size: Option<u16>,

    /// Any number of nodes, on the smallest mesh that fits
    #[arg(long, value_name = "N", conflicts_with = "size")]
    #[arg(value_parser = value_parser!(u32).range(2..=MAX_NODES as i64))]
    pub nodes: Option<u32>,

    /// honeycomb, clustered-ring or ring [default: honeycomb]
    #[arg(long, value_name = "A")]
    pub algorithm: Option<Algorithm>,

    /// How clustered-ring forms its groups: k-means or random [default: k-means]
    #[arg(long, value_name = "HOW")]
    pub groups: Option<Grouping>,

    /// The order of the IDs; rows survives the most leaders' deaths [default: rows]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub ids: Option<Ids>,

    /// Makes all that is shuffled repeatable
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ids {
    Rows,
    Reversed,
    Shuffled,
}

impl Shape {
    /// The mesh that was asked for, if one was.
    pub fn chosen_mesh(&self) -> Option<Mesh> {
        self.size.map(Mesh::whole).or(self.nodes.map(|nodes| Mesh::with_nodes(nodes as usize)))
    }

    pub fn mesh(&self) -> Mesh {
        self.chosen_mesh().unwrap_or_else(|| Mesh::whole(DEFAULT_SIZE))
    }

    pub fn applied_to(&self, settings: Settings) -> Result<Settings> {
        let algorithm = self.algorithm.unwrap_or(settings.algorithm);
        if self.groups.is_some() && algorithm != Algorithm::ClusteredRing {
            refuse!(
                "only clustered-ring has groups; add --algorithm clustered-ring, or drop --groups"
            );
        }
        Ok(Settings { algorithm, grouping: self.groups.unwrap_or(settings.grouping), ..settings })
    }

    pub fn id_order(&self, default_seed: u64) -> IdOrder {
        match self.ids {
            None | Some(Ids::Rows) => IdOrder::Rows,
            Some(Ids::Reversed) => IdOrder::Reversed,
            Some(Ids::Shuffled) => IdOrder::Shuffled(self.seed.unwrap_or(default_seed)),
        }
    }
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    shape: Shape,

    /// One node for each host[:port] line of this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "nodes"])]
    pub hosts: Option<PathBuf>,

    /// The first local node's port, or the port of hosts that name none [default: 7400]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    base_port: Option<u16>,

    /// About how long a failover takes [default: 500ms up to size 3, then growing with the mesh]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    lease: Option<Duration>,

    /// How long a returning node waits before it takes office from a lower ID [default: 3s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    hold_down: Option<Duration>,

    /// Leave a leader in office when a higher ID returns
    #[arg(long)]
    no_preempt: bool,

    /// Replace an existing topology and key with a new cluster's
    #[arg(long)]
    pub force: bool,

    /// With --force: keep the cluster's ID, key and state, so that its terms carry on
    #[arg(long, requires = "force")]
    pub same_cluster: bool,
}

pub fn run(folder: &Folder, args: &Args) -> Result<()> {
    if Compose::of(folder).is_some() {
        refuse!(
            "{} is for Docker Compose; replace its cluster with `hmctl deploy compose --force`, or \
             choose another --dir",
            folder.0.display()
        );
    }
    let cluster = args.prepare(folder)?;
    args.write(&cluster)?;
    let Settings { mesh, algorithm, lease, .. } = &cluster.topology.settings;
    let (path, lease) = (folder.topology(), format_duration(*lease));
    println!(
        "Wrote {}: {} nodes, {algorithm} election, {lease} lease",
        path.display(),
        mesh.count()
    );
    Ok(())
}

/// 128 random bits.
pub fn random_hex() -> Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

impl Args {
    /// The folder's cluster if the flags agree with it, or else a new one; and whether it is new.
    pub fn open_or_prepare(&self, folder: &Folder) -> Result<(Cluster, bool)> {
        if self.force || !folder.topology().exists() {
            return Ok((self.prepare(folder)?, true));
        }
        let cluster = Cluster::open(folder)?;
        self.check_against(&cluster)?;
        Ok((cluster, false))
    }

    /// The new cluster, with nothing written yet.
    pub fn prepare(&self, folder: &Folder) -> Result<Cluster> {
        if let Some(path) =
            [folder.topology(), folder.key()].iter().find(|path| path.exists() && !self.force)
        {
            refuse!(
                "{} exists; add --force to replace it, or choose another --dir",
                path.display()
            );
        }
        if !Process::all(folder).is_empty() {
            refuse!(
                "nodes of {} are running; stop them with `hmctl down` first",
                folder.0.display()
            );
        }
        let (cluster_id, key) = if self.same_cluster {
            (Cluster::open(folder)?.topology.settings.cluster_id, Key::read(&folder.key())?)
        } else {
            (random_hex()?, Key::generate()?)
        };
        let hosts = self.listed_hosts()?;
        let mesh =
            hosts.as_ref().map_or_else(|| self.shape.mesh(), |hosts| Mesh::with_nodes(hosts.len()));
        if mesh.count() < MIN_NODES {
            refuse!(
                "a mesh needs at least {MIN_NODES} nodes, so that each has two ways round; ask for more"
            );
        }
        let addresses = hosts.map_or_else(|| self.local_addresses(mesh.count()), Ok)?;
        let nodes = numbered_nodes(&mesh, self.shape.id_order(getrandom::u64()?), addresses);
        let settings = self.applied_to(Settings::new(cluster_id, mesh))?;
        if let Err((problem, remedy)) = check_lease(settings.lease, &settings.mesh) {
            refuse!("{problem}; {remedy}");
        }
        Ok(Cluster::new(folder, Topology { settings, nodes }, key))
    }

    pub fn write(&self, cluster: &Cluster) -> Result<()> {
        let folder = &cluster.folder;
        if folder.nodes().exists() && !self.same_cluster {
            let aside = folder.next_archive();
            std::fs::rename(folder.nodes(), &aside)
                .context("cannot move the old cluster's state aside")?;
            eprintln!("The old cluster's state and logs are now in {}", aside.display());
        }
        let ignore = folder.0.join(".gitignore");
        if !ignore.exists() {
            write_file(&ignore, "/cluster.key\n/nodes/\n/nodes.old*/\n", PUBLIC)?;
        }
        write_file(&folder.key(), &cluster.key.to_text(), PRIVATE)?;
        write_file(&folder.topology(), &cluster.topology.to_string(), PUBLIC)
    }

    /// Refuses flags that ask for something other than the existing topology.
    pub fn check_against(&self, cluster: &Cluster) -> Result<()> {
        let Topology { settings, nodes } = &cluster.topology;
        let has_ids =
            |order: IdOrder| nodes.iter().map(|node| node.rank()).eq(order.ranks(&settings.mesh));
        let same_ids = match (self.shape.ids, self.shape.seed) {
            (None, _) => true,
            (Some(Ids::Shuffled), None) => !has_ids(IdOrder::Rows),
            _ => has_ids(self.shape.id_order(0)),
        };
        let same_addresses = match self.listed_hosts()? {
            Some(hosts) => nodes.iter().map(|node| &node.address).eq(&hosts),
            None => self.base_port.is_none_or(|port| nodes[0].control().port == port),
        };
        let agreements = [
            (self.shape.chosen_mesh().is_none_or(|mesh| mesh == *settings.mesh), "another mesh"),
            (self.applied_to(settings.clone())? == *settings, "other settings"),
            (same_ids, "other IDs"),
            (same_addresses, "other addresses"),
        ];
        if let Some((_, what)) = agreements.into_iter().find(|(agrees, _)| !agrees) {
            let path = cluster.folder.topology();
            refuse!(
                "{} exists, with {what} than the flags ask for; drop the flags, choose another --dir, \
                 or run `hmctl down` and add --force",
                path.display()
            );
        }
        Ok(())
    }

    fn applied_to(&self, settings: Settings) -> Result<Settings> {
        self.shape.applied_to(Settings {
            lease: self.lease.unwrap_or(settings.lease),
            hold_down: self.hold_down.unwrap_or(settings.hold_down),
            preempt: settings.preempt && !self.no_preempt,
            ..settings
        })
    }

    fn listed_hosts(&self) -> Result<Option<Vec<Address>>> {
        let port = self.base_port.unwrap_or(DEFAULT_PORT);
        Ok(self.hosts.as_deref().map(|path| read_hosts(path, port)).transpose()?)
    }

    fn local_addresses(&self, count: usize) -> Result<Vec<Address>> {
        let base = self.base_port.unwrap_or(DEFAULT_PORT);
        let ports = (base..=u16::MAX).take(count.min(PORTS_PER_HOST));
        if ports.len() < count.min(PORTS_PER_HOST) {
            refuse!("{count} ports from {base} run past 65535; give a lower --base-port");
        }
        let on_host = |host: u8| {
            ports.clone().map(move |port| Address { host: format!("127.0.0.{host}"), port })
        };
        Ok((1..).flat_map(on_host).take(count).collect())
    }
}
