//! Finding two members that are one node: the same machine and port, written in two ways.
//!
//! Only one of the two could ever answer, yet both would count towards the majority that a leader
//! needs. So the cluster would survive one failure fewer than its size says.

use std::collections::{BTreeMap, BTreeSet};

use super::address::Address;
use super::model::{NodeEntry, Topology};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a node is at {address} already: it is the machine and port of {member}, at {member_address}, \
     which would count twice towards a majority; leave one of them out, or give it another port"
)]
pub struct Twins {
    address: Address,
    member: String,
    member_address: Address,
}

impl Twins {
    pub fn new(newcomer: &NodeEntry, member: &NodeEntry) -> Self {
        Self {
            address: newcomer.address.clone(),
            member: member.name.clone(),
            member_address: member.address.clone(),
        }
    }
}

impl Topology {
    /// The nodes that `old` has under the same name and address, and then the others.
    pub fn split_by(&self, old: Option<&Topology>) -> (Vec<&NodeEntry>, Vec<&NodeEntry>) {
        let old = old.iter().flat_map(|old| &old.nodes);
        let known: BTreeSet<(&String, &Address)> = old.map(|it| (&it.name, &it.address)).collect();
        self.nodes.iter().partition(|node| known.contains(&(&node.name, &node.address)))
    }

    /// `aliases` gives any further addresses of a node, such as those that its name resolves to.
    /// A pair that is in `old` already passes, or no change could be made until it is gone.
    pub fn check_twins(
        &self,
        old: Option<&Topology>,
        aliases: impl Fn(&NodeEntry) -> Vec<Address>,
    ) -> Result<(), Twins> {
        let spellings = |node: &NodeEntry| -> BTreeSet<Address> {
            aliases(node).iter().chain([&node.address]).map(Address::canonical).collect()
        };
        let (members, newcomers) = self.split_by(old);
        let mut owners: BTreeMap<Address, &NodeEntry> = BTreeMap::new();
        for member in members {
            owners.extend(spellings(member).into_iter().map(|spelling| (spelling, member)));
        }
        for newcomer in newcomers {
            for spelling in spellings(newcomer) {
                if let Some(owner) = owners.insert(spelling, newcomer) {
                    return Err(Twins::new(newcomer, owner));
                }
            }
        }
        Ok(())
    }
}
