//! Naming several nodes in a sentence.

use hm_proto::topology::Topology;

/// A longer list of names is cut short.
const NAMES_SHOWN: usize = 12;

pub fn names(topology: &Topology, indices: &[usize]) -> String {
    let shown = indices.iter().take(NAMES_SHOWN).map(|&index| topology.nodes[index].name.as_str());
    let shown: Vec<&str> = shown.collect();
    match indices.len() - shown.len() {
        0 => shown.join(" "),
        more => format!("{} and {more} more", shown.join(" ")),
    }
}
