//! `hmctl add`, `remove`, `apply` and `pull`: what each does to the topology file.

mod document;
mod live;
mod site;

use std::collections::BTreeSet;

use anstream::{eprintln, println};
use anyhow::{Context, Result, bail};
use hm_proto::mesh::MAX_NODES;
use hm_proto::topology::{Address, Topology, check_lease};
use humantime::format_duration;

use super::deploy::make_service;
use super::generate::{Hosts, usual_lease};
use crate::cluster::{Clients, Cluster};
use crate::compose::Compose;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::local::stored::newest_configuration;
use crate::local::{Launch, Process, clean_up};
use crate::twins::refuse_twins;
use crate::view::warn;
use document::Document;
use live::refuse_if_stale;
pub use live::{Mode, make_live};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct AddArgs {
    /// Each new node's host or host:port [default: the next port of this machine]
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,

    /// Add this many nodes on this machine [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "addresses")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_NODES as i64))]
    count: Option<u32>,

    /// The new nodes vote, and never lead
    #[arg(long)]
    witness: bool,
}

pub async fn add(folder: &Folder, args: &AddArgs) -> Result<()> {
    edit(folder, |topology, _, hosts| {
        let count = args.addresses.len().max(args.count.unwrap_or(1) as usize);
        if topology.nodes.len() + count > MAX_NODES {
            refuse!("that would make more than {MAX_NODES} nodes; add fewer");
        }
        let addresses = match args.addresses.is_empty() {
            true => next_ports(topology, count)?,
            false => parse_addresses(topology, &args.addresses, hosts)?,
        };
        let added: BTreeSet<String> = topology.add(addresses).into_iter().collect();
        for node in topology.nodes.iter_mut().filter(|node| added.contains(&node.name)) {
            node.id *= u64::from(!args.witness);
            if hosts == Hosts::Containers {
                make_service(node);
            }
        }
        Ok(())
    })
    .await
}

pub async fn remove(folder: &Folder, queries: &[String]) -> Result<()> {
    edit(folder, |topology, running, _| {
        // A removal that was interrupted has taken the node out of the file already.
        let name = |it: &Topology, query| it.find(query).map(|index| it.nodes[index].name.clone());
        let found =
            queries.iter().map(|query| name(topology, query).or_else(|_| name(running, query)));
        let names = found.collect::<Result<BTreeSet<String>, _>>()?;
        if topology.nodes.iter().all(|node| node.id == 0 || names.contains(&node.name)) {
            refuse!("no node that may lead would be left; add another first");
        }
        if topology.nodes.iter().any(|node| names.contains(&node.name)) {
            topology.remove(|node| names.contains(&node.name));
        }
        Ok(())
    })
    .await
}

pub async fn apply(folder: &Folder, dry_run: bool) -> Result<()> {
    let cluster = Cluster::open(folder)?;
    let (wanted, mode) =
        (Topology::clone(&cluster.file), if dry_run { Mode::Show } else { Mode::Change });
    make_live(cluster.follow().await, wanted, mode, || Ok(())).await
}

pub async fn pull(folder: &Folder) -> Result<()> {
    let cluster = Cluster::open(folder)?.follow().await;
    let (stamp, held) = match cluster.newest().await {
        Some((node, _)) => cluster.configuration(node).await?,
        None => newest_configuration(folder).context("no node answers; see `hmctl status`")?,
    };
    if !held.phase().is_settled() {
        bail!("a change to version {} is under way; wait for its end", held.new.settings.version);
    }
    let mut theirs = Topology::clone(&cluster.under(stamp, held.current()).topology);
    let used = cluster.file.highest_number().max(held.old.topology().highest_number());
    theirs.last_number =
        if used > theirs.highest_number() { used } else { cluster.file.last_number };
    let (path, version) = (folder.topology(), theirs.settings.version);
    if theirs != *cluster.file {
        cluster.file.differences(&theirs).iter().for_each(|line| println!("{line}"));
        eprintln!("The file as it was is {}", folder.keep_topology()?.display());
        Document::read(folder, &cluster.file)?.write(&theirs)?;
    }
    println!("{} has the cluster's topology, version {version}", path.display());
    Ok(())
}

/// A lease that was the default for the old size grows to that for the new. It never shrinks here:
/// hundreds of local nodes that exit at once would keep the rest from renewing a shorter one.
async fn edit(
    folder: &Folder,
    change: impl FnOnce(&mut Topology, &Topology, Hosts) -> Result<()>,
) -> Result<()> {
    let cluster = Cluster::open(folder)?.follow().await;
    refuse_if_stale(&cluster, cluster.topology.settings.version)?;
    let hosts = if Compose::of(folder).is_some() { Hosts::Containers } else { Hosts::Listed };
    let mut wanted = Topology::clone(&cluster.file);
    change(&mut wanted, &cluster.topology, hosts)?;
    refuse_twins(&wanted, Some(&cluster.file))?;
    let [was_usual, usual] =
        [&*cluster.file, &wanted].map(|it| usual_lease(&it.settings.mesh, &it.nodes, hosts));
    let settings = &mut wanted.settings;
    if settings.lease == was_usual && usual >= was_usual {
        settings.lease = usual;
    } else if let Err((problem, remedy)) = check_lease(settings.lease, &settings.mesh) {
        refuse!("{problem}; {remedy}: edit it in topology.toml first");
    } else if usual > was_usual.max(settings.lease)
        || (settings.lease == was_usual && usual < was_usual)
    {
        let [kept, usual] = [settings.lease, usual].map(format_duration);
        warn(format!(
            "the lease stays {kept}, and this size's default is {usual}; see `hmctl apply`"
        ));
    }

    let is_local = cluster.file.nodes.iter().all(|node| node.address.is_loopback());
    if is_local
        && Process::all(folder).is_empty()
        && cluster.survey(&mut Clients::default()).await.is_stopped()
    {
        clean_up(folder, &folder.unlisted_node_folders(&wanted))
            .await
            .context("nothing was changed")?;
        Document::read(folder, &cluster.file)?.write(&wanted)?;
        cluster.file.differences(&wanted).iter().for_each(|line| println!("{line}"));
        let next = match Launch::load(folder) {
            Ok(_) => "`hmctl up` makes it live",
            Err(_) => "once they run again, `hmctl apply` makes it live",
        };
        println!("No node is running, so only the file has changed; {next}");
        return Ok(());
    }
    make_live(cluster, wanted, Mode::Change, || Ok(())).await
}

fn next_ports(topology: &Topology, count: usize) -> Result<Vec<Address>> {
    let last = topology.nodes.iter().map(|node| node.control()).max().expect("it has nodes");
    if topology.nodes.iter().any(|node| !node.control().is_loopback()) {
        refuse!("the nodes are on other machines; give each new one's host or host:port");
    }
    let ports: Vec<u16> = (last.port..=u16::MAX).skip(1).take(count).collect();
    if ports.len() < count {
        refuse!("{count} ports from {} run past 65535; give addresses", last.port);
    }
    Ok(ports.into_iter().map(|port| Address { host: last.host.clone(), port }).collect())
}

fn parse_addresses(topology: &Topology, texts: &[String], hosts: Hosts) -> Result<Vec<Address>> {
    if hosts == Hosts::Containers {
        refuse!("containers are given addresses of their own; give none, or --count");
    }
    let ports = topology.nodes.iter().map(|node| node.address.port);
    let (usual_port, mut addresses) = (ports.min().expect("it has nodes"), Vec::new());
    for text in texts {
        let address = match Address::parse(text, Some(usual_port)) {
            Ok(address) => address,
            Err(why) => refuse!("{text:.80?} is no address: {why}; write host or host:port"),
        };
        if topology.nodes.iter().any(|node| node.address == address) {
            refuse!(
                "a node is at {address} already; give another port, or run `hmctl apply` to finish adding it"
            );
        } else if address.is_local() != topology.nodes[0].address.is_local() {
            refuse!(
                "{address} and {} cannot dial each other, since one means this machine only; give \
                 every node its machine's own name or IP address",
                topology.nodes[0].address
            );
        }
        addresses.push(address);
    }
    Ok(addresses)
}
