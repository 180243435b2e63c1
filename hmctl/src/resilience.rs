//! Which failures a cluster survives. Any majority elects, so it is a matter of counting.

use std::collections::BTreeMap;

use hm_proto::topology::{NodeEntry, Topology};

/// The hosts whose loss would leave fewer than a majority of the nodes that are `alive`.
///
/// A cluster that is all on one host, as a trial is, has nothing to learn from this.
pub fn fatal_hosts(topology: &Topology, alive: impl Fn(usize) -> bool) -> Vec<&str> {
    let mut hosts: BTreeMap<&str, usize> = BTreeMap::new();
    for (index, node) in topology.nodes.iter().enumerate() {
        let living_here = hosts.entry(host(node)).or_default();
        if alive(index) {
            *living_here += 1;
        }
    }
    let living: usize = hosts.values().sum();
    let quorum = topology.settings.mesh.quorum();
    let is_telling = hosts.len() > 1 && living >= quorum;
    let fatal = hosts.into_iter().filter(|&(_, nodes)| is_telling && living - nodes < quorum);
    fatal.map(|(host, _)| host).collect()
}

/// What to warn of, if the topology survives less than its size suggests.
pub fn weakness(topology: &Topology) -> Option<String> {
    let fatal = fatal_hosts(topology, |_| true);
    let leaders = topology.nodes.iter().filter(|node| node.id != 0);
    let mut leading_hosts: Vec<&str> = leaders.map(host).collect();
    leading_hosts.dedup();
    let has_other_hosts = topology.nodes.iter().any(|node| host(node) != leading_hosts[0]);
    if topology.nodes.len() == 2 {
        Some("with two nodes no failure is survived; add a third, which may be a --witness".into())
    } else if !fatal.is_empty() {
        Some(format!(
            "losing {} leaves no majority; spread the nodes over more hosts",
            fatal.join(" or ")
        ))
    } else if leading_hosts.len() == 1 && has_other_hosts {
        Some(format!(
            "only {} has a node that may lead; give another an ID above 0",
            leading_hosts[0]
        ))
    } else {
        None
    }
}

fn host(node: &NodeEntry) -> &str {
    if node.address.is_local() {
        "localhost"
    } else {
        let host = node.address.host.trim_end_matches('.');
        host.strip_prefix("::ffff:").unwrap_or(host)
    }
}
