//! Adding and removing nodes, and saying how two topologies differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use humantime::format_duration;

use super::address::Address;
use super::model::{NodeEntry, Settings, Topology};
use crate::mesh::{Link, Mesh, Position};

/// A longer list of nodes is cut short.
const NODES_NAMED: usize = 8;

type Field = fn(&NodeEntry) -> String;

impl Topology {
    /// Adds nodes in the free positions nearest to the centre, with new names and the highest IDs,
    /// and returns the names. No other node moves. There must be room.
    pub fn add(&mut self, addresses: impl IntoIterator<Item = Address>) -> Vec<String> {
        let mut taken: BTreeSet<Position> = self.nodes.iter().map(|node| node.position).collect();
        let mut number = self.highest_number();
        let mut id = self.nodes.iter().map(|node| node.id).max().unwrap_or_default();
        let widths = self.nodes.iter().map(|node| digits(&node.name).len());
        let (width, mut free, mut added) =
            (widths.min().unwrap_or(1), Mesh::outwards(), Vec::new());
        let mut passed: Vec<Position> = Vec::new();
        for address in addresses {
            let fits = |at: &Position| Link::ALL.iter().any(|&it| taken.contains(&at.across(it)));
            // In a mesh that was laid out by hand, the nearest may have no neighbour yet.
            while !passed.iter().any(fits) {
                passed.push(free.find(|at| !taken.contains(at)).expect("there is room"));
            }
            let position = passed.remove(passed.iter().position(fits).expect("one fits"));
            (number, id) = (number + 1, id + 1);
            let name = format!("n{number:0width$}");
            taken.insert(position);
            added.push(name.clone());
            self.nodes.push(NodeEntry { name, position, id, address, control_address: None });
        }
        self.tidy();
        added
    }

    /// Removes nodes, of which some must be left. The outermost of the rest move into the holes.
    pub fn remove(&mut self, is_removed: impl Fn(&NodeEntry) -> bool) {
        self.last_number = self.highest_number();
        self.nodes.retain(|node| !is_removed(node));
        let mut holes: BTreeSet<Position> = Mesh::outwards().take(self.nodes.len()).collect();
        let strays: Vec<&mut NodeEntry> =
            self.nodes.iter_mut().filter(|node| !holes.remove(&node.position)).collect();
        strays.into_iter().zip(holes).for_each(|(node, hole)| node.position = hole);
        self.tidy();
    }

    pub fn highest_number(&self) -> u64 {
        let numbers = self.nodes.iter().filter_map(|node| digits(&node.name).parse::<u32>().ok());
        numbers.map(u64::from).fold(self.last_number, u64::max)
    }

    /// What would have to be done to this topology to make it `new`, in words. Versions aside.
    pub fn differences(&self, new: &Self) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let (before, after) = (by_name(self), by_name(new));
        let pairs = || new.nodes.iter().map(|it| (before.get(&it.name.to_lowercase()), it));
        let mut list = |verb: &str, nodes: Vec<String>| {
            let more = Some(nodes.len().saturating_sub(NODES_NAMED)).filter(|&more| more > 0);
            let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
            let named = nodes[..nodes.len().min(NODES_NAMED)].join(", ");
            lines.extend((!nodes.is_empty()).then(|| format!("{verb} {named}{more}")));
        };
        let added = pairs().filter(|(old, _)| old.is_none());
        list("add", added.map(|(_, it)| format!("{} at {}", it.name, it.address)).collect());
        let removed = self.nodes.iter().filter(|it| !after.contains_key(&it.name.to_lowercase()));
        list("remove", removed.map(|node| node.name.clone()).collect());
        let fields: [(&str, Field); 4] = [
            ("move", |node| format!("({})", node.position)),
            ("change the address of", |node| node.address.to_string()),
            ("change the ID of", |node| node.id.to_string()),
            ("respell", |node| node.name.clone()),
        ];
        for (verb, field) in fields {
            let changed = pairs().filter_map(|(old, new)| {
                let (from, to) = (field(old?), field(new));
                (from != to).then(|| format!("{} from {from} to {to}", new.name))
            });
            list(verb, changed.collect());
        }
        let settings = described(&self.settings).into_iter().zip(described(&new.settings));
        let changed = settings.filter(|(old, new)| old != new);
        lines.extend(
            changed.map(|((key, from), (_, to))| format!("change {key} from {from} to {to}")),
        );
        lines
    }

    fn tidy(&mut self) {
        self.nodes.sort_by_key(|node| node.position);
        let positions: Vec<Position> = self.nodes.iter().map(|node| node.position).collect();
        self.settings.mesh = Arc::new(Mesh::around(&positions));
    }
}

fn by_name(topology: &Topology) -> BTreeMap<String, &NodeEntry> {
    topology.nodes.iter().map(|node| (node.name.to_lowercase(), node)).collect()
}

fn described(settings: &Settings) -> [(&'static str, String); 6] {
    let values: [(&str, &dyn Display); 6] = [
        ("size", &settings.mesh.size()),
        ("lease", &format_duration(settings.lease)),
        ("algorithm", &settings.algorithm),
        ("groups", &settings.grouping),
        ("preempt", &settings.preempt),
        ("hold_down", &format_duration(settings.hold_down)),
    ];
    values.map(|(key, value)| (key, value.to_string()))
}

/// The number that a name ends in.
fn digits(name: &str) -> &str {
    &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..]
}
