//! Refusing a topology in which two members are one node: the same machine and port, written in two ways.
//!
//! Only one of the two could ever answer, yet both would count towards the majority that a leader
//! needs. So the cluster would survive one failure fewer than its size says.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hm_client::NetError;
use hm_proto::topology::{Address, NodeEntry, Topology};

use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::failure::Usage;

/// A name that is not found in this time is compared by its spelling alone.
const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
/// Names that are looked up at once, and nodes that are asked.
const AT_ONCE: usize = 32;

/// Refuses twins by their spelling, and by what their names resolve to. A pair that is in `old`
/// already passes, or no change could be made until it is gone.
pub fn refuse_twins(topology: &Topology, old: Option<&Topology>) -> Result<()> {
    let known = old.map(names_and_addresses).unwrap_or_default();
    let is_known = |node: &NodeEntry| known.contains(&(&node.name, &node.address));
    if topology.nodes.iter().all(is_known) {
        return Ok(());
    }
    let resolved = look_up_all(topology.nodes.iter().map(NodeEntry::control));
    let mut owners: BTreeMap<Address, &NodeEntry> = BTreeMap::new();
    // The known nodes come first, so that the one to blame is the newcomer.
    let (old_nodes, new_nodes): (Vec<_>, Vec<_>) =
        topology.nodes.iter().partition(|it| is_known(it));
    for node in old_nodes.into_iter().chain(new_nodes) {
        let control = node.control();
        let found = resolved.get(&control.host).into_iter().flatten();
        let found = found.map(|ip| Address { host: ip.to_string(), port: control.port });
        let spellings: BTreeSet<Address> =
            found.chain([node.address.clone(), control.clone()]).map(|it| it.canonical()).collect();
        for spelling in spellings {
            if let Some(first) = owners.insert(spelling, node)
                && !is_known(node)
            {
                return Err(twin_error(node, first).into());
            }
        }
    }
    Ok(())
}

/// Refuses twins that only the running nodes can tell of: a member answers at a new node's address,
/// or that address is another one of the member's machine.
pub async fn refuse_running_twins(running: &Cluster, target: &Cluster) -> Result<()> {
    let known = names_and_addresses(&running.topology);
    let has_stayed = |node: &&NodeEntry| known.contains(&(&node.name, &node.address));
    let (members, newcomers): (Vec<_>, Vec<_>) = target.topology.nodes.iter().partition(has_stayed);
    let answers = join_all(newcomers.iter().map(|node| target.connect(node))).await;
    let mut silent = Vec::new();
    for (node, answer) in newcomers.into_iter().zip(answers) {
        match answer {
            Ok(_) => {}
            Err(NetError::OtherNode(name)) => {
                if let Some(member) = members.iter().find(|member| member.name == name) {
                    return Err(twin_error(node, member).into());
                }
            }
            // Each loopback address is a place of its own, and so is each container.
            Err(_) if node.control().is_local() => {}
            Err(_) => silent.push(node),
        }
    }
    // A node that is listed by an IP address listens on that one alone, so it has to be asked.
    let resolved = look_up_all(silent.iter().map(|node| &node.address));
    let shares_port =
        |member: &&NodeEntry| silent.iter().any(|it| it.address.port == member.address.port);
    let ask = async |member| (member, machine_addresses(running, member).await.unwrap_or_default());
    let mut machines =
        stream::iter(members.into_iter().filter(shares_port)).map(ask).buffered(AT_ONCE);
    while let Some((member, held)) = machines.next().await {
        for node in silent.iter().filter(|node| node.address.port == member.address.port) {
            let found = resolved.get(&node.address.host).into_iter().flatten().copied();
            if found.chain(node.address.ip()).any(|ip| held.contains(&ip.to_canonical())) {
                return Err(twin_error(node, member).into());
            }
        }
    }
    Ok(())
}

async fn machine_addresses(cluster: &Cluster, node: &NodeEntry) -> Result<Vec<IpAddr>, NetError> {
    cluster.connect(node).await?.machine_addresses(ANSWER_LIMIT).await
}

fn names_and_addresses(topology: &Topology) -> BTreeSet<(&String, &Address)> {
    topology.nodes.iter().map(|node| (&node.name, &node.address)).collect()
}

fn twin_error(node: &NodeEntry, member: &NodeEntry) -> Usage {
    Usage(format!(
        "a node is at {} already: it is the machine and port of {}, at {}, which would count twice \
         towards a majority; leave one of them out, or give it another port",
        node.address, member.name, member.address
    ))
}

/// The IP addresses of each host that has a name, as far as they are found in time.
fn look_up_all<'a>(addresses: impl Iterator<Item = &'a Address>) -> BTreeMap<String, Vec<IpAddr>> {
    let names: BTreeSet<String> =
        addresses.filter(|it| it.ip().is_none()).map(|it| it.host.clone()).collect();
    let threads = names.len().min(AT_ONCE);
    let queue = Arc::new(Mutex::new(names));
    let (sender, answers) = mpsc::channel();
    for _ in 0..threads {
        let queue = queue.clone();
        let sender = sender.clone();
        // A lookup cannot be cancelled, so a thread that is late is left to end with the program.
        std::thread::spawn(move || {
            let next = || queue.lock().expect("nothing panics under this lock").pop_first();
            while let Some(name) = next() {
                let found = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
                let found: Vec<IpAddr> = found.map(|it| it.ip().to_canonical()).collect();
                if sender.send((name, found)).is_err() {
                    return;
                }
            }
        });
    }
    drop(sender);
    let deadline = Instant::now() + LOOKUP_LIMIT;
    let next_answer = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    std::iter::from_fn(|| next_answer().ok()).collect()
}
