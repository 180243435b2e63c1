//! Generating the same cluster with other nodes. Those that stay keep their names and addresses.

use std::collections::BTreeSet;

use anyhow::Result;
use hm_proto::topology::{Address, Topology};

use crate::failure::refuse;

/// The last containers go, or new ones come, with loopback addresses that stand in for theirs.
pub fn containers(old: &Topology, count: usize, base_port: Option<u16>) -> Result<Topology> {
    let mut new = old.clone();
    let mut order: Vec<&String> = old.nodes.iter().map(|node| &node.address.host).collect();
    order.sort_by_key(|host| (host.len(), *host));
    let surplus: BTreeSet<&String> = order.into_iter().skip(count).collect();
    if !surplus.is_empty() {
        new.remove(|node| surplus.contains(&node.address.host));
    }
    let ports =
        |it: &Topology| it.nodes.iter().map(|node| node.control().port).collect::<BTreeSet<u16>>();
    if let Some(base) = base_port.filter(|base| ports(old).first() != Some(base)) {
        let controls = new.nodes.iter_mut().filter_map(|node| node.control_address.as_mut());
        controls.zip(base..=u16::MAX).for_each(|(control, port)| control.port = port);
    }
    let free = (ports(&new).pop_last().unwrap_or_default()..=u16::MAX).skip(1);
    let added = free.take(count - new.nodes.len());
    new.add(added.map(|port| Address { host: "127.0.0.1".into(), port }));
    if new.nodes.len() < count {
        refuse!("the new nodes' ports would run past 65535; give a lower --base-port");
    }
    Ok(new)
}

/// `None` if no host stays, or each that does is on its old line of as many: then the others have moved.
pub fn hosts(old: &Topology, listed: &[Address]) -> Option<Topology> {
    let had: BTreeSet<&Address> = old.nodes.iter().map(|node| &node.address).collect();
    let is_in_place = listed.len() == old.nodes.len()
        && listed.iter().zip(&old.nodes).all(|(it, node)| *it == node.address || !had.contains(it));
    if is_in_place || !listed.iter().any(|it| had.contains(it)) {
        return None;
    }
    let mut new = old.clone();
    let wanted: BTreeSet<&Address> = listed.iter().collect();
    if !had.is_subset(&wanted) {
        new.remove(|node| !wanted.contains(&node.address));
    }
    new.add(listed.iter().filter(|it| !had.contains(it)).cloned());
    Some(new)
}
