//! The members' names and addresses: all that a node keeps of the topology's list, at a few bytes each.

use std::fmt::Write;
use std::sync::Arc;

use hm_proto::config::{MemberId, MemberSet};
use hm_proto::mesh::{Mesh, slots};
use hm_proto::topology::{Address, Topology};

pub(crate) struct Directory {
    mesh: Arc<Mesh>,
    /// Each member's address, a space and its name.
    text: String,
    /// Where each slot's entry starts in `text`, and lastly its end.
    starts: Vec<u32>,
}

impl Directory {
    pub fn new(topology: &Topology) -> Self {
        let (mesh, mut text) = (topology.settings.mesh.clone(), String::new());
        let mut starts = Vec::with_capacity(slots(mesh.size()) + 1);
        for node in &topology.nodes {
            starts.resize(mesh.slot(node.position) + 1, text.len() as u32);
            _ = write!(text, "{} {}", node.address, node.name);
        }
        starts.resize(slots(mesh.size()) + 1, text.len() as u32);
        text.shrink_to_fit();
        Self { mesh, text, starts }
    }

    pub fn contains(&self, member: MemberId) -> bool {
        self.mesh.contains(Mesh::position_of(member))
    }

    pub fn name(&self, member: MemberId) -> &str {
        self.entry(member).1
    }

    pub fn address(&self, member: MemberId) -> Address {
        self.entry(member).0.parse().expect("it was written from an address")
    }

    /// The names of the members that are not in `set`.
    pub fn others(&self, set: &MemberSet) -> impl Iterator<Item = &str> {
        let absent = self.mesh.positions().filter(|&at| !set.contains(self.mesh.slot(at)));
        absent.map(|at| self.name(Mesh::member_at(at)))
    }

    fn entry(&self, member: MemberId) -> (&str, &str) {
        let slot = self.mesh.slot(Mesh::position_of(member));
        let entry = &self.text[self.starts[slot] as usize..self.starts[slot + 1] as usize];
        entry.split_once(' ').expect("it is a member")
    }
}
