//! The nodes' names: all that a node keeps of the topology's list, at a few bytes a node.

use std::sync::Arc;

use hm_proto::config::MemberId;
use hm_proto::mesh::{Mesh, slots};
use hm_proto::topology::Topology;

pub(crate) struct Names {
    mesh: Arc<Mesh>,
    text: String,
    /// Where each slot's name starts in `text`, and lastly its end.
    starts: Vec<u32>,
}

impl Names {
    pub fn new(topology: &Topology) -> Self {
        let (mesh, mut text) = (topology.settings.mesh.clone(), String::new());
        let mut starts = Vec::with_capacity(slots(mesh.size()) + 1);
        for node in &topology.nodes {
            starts.resize(mesh.slot(node.position) + 1, text.len() as u32);
            text.push_str(&node.name);
        }
        starts.resize(slots(mesh.size()) + 1, text.len() as u32);
        Self { mesh, text, starts }
    }

    pub fn of(&self, member: MemberId) -> &str {
        let slot = self.mesh.slot(Mesh::position_of(member));
        &self.text[self.starts[slot] as usize..self.starts[slot + 1] as usize]
    }
}
