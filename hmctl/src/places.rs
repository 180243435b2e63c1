//! What stays with a node on this machine wherever it moves in the mesh: its HTTP port and its volume.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use hm_proto::mesh::Position;
use hm_proto::topology::{NodeEntry, Topology};
use serde::{Deserialize, Serialize};

use crate::failure::refuse;
use crate::folder::{Folder, PUBLIC, write_file};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// How far its HTTP port is from the first.
    pub offset: usize,
    pub volume: String,
}

/// By name. They follow from a cluster's first topology, and are written down when that changes.
#[derive(Debug)]
pub struct Places(BTreeMap<String, Place>);

impl Places {
    pub fn first(topology: &Topology) -> Self {
        let place = |(offset, node): (usize, &NodeEntry)| {
            let Position(x, y, z) = node.position;
            (node.name.clone(), Place { offset, volume: format!("state_{x}_{y}_{z}") })
        };
        Self(topology.nodes.iter().enumerate().map(place).collect())
    }

    pub fn of(folder: &Folder, topology: &Topology) -> Result<Self> {
        let Ok(text) = fs::read(folder.places()) else { return Ok(Self::first(topology)) };
        let Ok(places) = serde_json::from_slice(&text) else {
            refuse!(
                "{} is damaged; restore it, or delete it to give the nodes other HTTP ports and volumes",
                folder.places().display()
            );
        };
        Ok(Self(places).with(topology))
    }

    /// A new node's port goes by the number in its name, if that one is free.
    pub fn with(mut self, topology: &Topology) -> Self {
        let mut taken: BTreeSet<usize> = self.0.values().map(|place| place.offset).collect();
        for NodeEntry { name, address, .. } in &topology.nodes {
            self.0.entry(name.clone()).or_insert_with(|| {
                let number = name.strip_prefix('n').and_then(|it| it.parse::<u16>().ok());
                let wanted = usize::from(number.unwrap_or_default().saturating_sub(1));
                let offset = (wanted..).find(|&offset| taken.insert(offset)).expect("one is free");
                Place { offset, volume: format!("state_{}", address.host) }
            });
        }
        self
    }

    pub fn get(&self, name: &str) -> &Place {
        &self.0[name]
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        write_file(&folder.places(), &serde_json::to_string_pretty(&self.0)?, PUBLIC)
    }

    /// Refuses HTTP ports from `base` that do not fit beside the nodes' own.
    pub fn check_http(&self, topology: &Topology, base: Option<u16>) -> Result<()> {
        let Some(base) = base else { return Ok(()) };
        let port = |node: &NodeEntry| usize::from(base) + self.get(&node.name).offset;
        let ports: BTreeSet<usize> = topology.nodes.iter().map(port).collect();
        let problem = match topology.nodes.iter().find(|n| ports.contains(&n.control().port.into()))
        {
            Some(node) => format!("include {}'s own, {}", node.name, node.control().port),
            None if ports.last() > Some(&65_535) => "run past 65535".into(),
            None => return Ok(()),
        };
        refuse!("{} HTTP ports from {base} {problem}; choose another --http-base-port", ports.len())
    }
}
