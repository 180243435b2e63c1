//! Local nodes' state, when the topology's nodes have changed under it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hm_client::state::{self, STATE_FILE};

use crate::cluster::Cluster;
use crate::failure::refuse;

/// State folders are named after their nodes. If they hold no configuration that could be changed,
/// other names must not pass for a fresh start.
pub fn check_none_stranded(cluster: &Cluster) -> Result<()> {
    let (own, strays) = folders(cluster);
    if let Some(stray) = strays.first()
        && !own.iter().all(has_state)
    {
        refuse!(
            "{} holds the state of a node that the topology no longer names; if the node was \
             renamed, run `hmctl down` and rename the folder too; if the mesh has changed, add --restamp",
            stray.display()
        );
    }
    Ok(())
}

/// Any nodes may make up a majority of a new mesh, so each is given the highest term of the old.
pub fn carry_over(cluster: &Cluster) -> Result<()> {
    let (own, strays) = folders(cluster);
    let mut terms = Vec::new();
    for folder in own.iter().chain(&strays) {
        terms.push((state::read(folder)?.map(|stored| stored.term()), folder));
    }
    let (highest, source) = terms.iter().max().expect("a topology has nodes");
    for (term, folder) in &terms {
        if term < highest && own.contains(*folder) {
            fs::create_dir_all(folder)?;
            fs::copy(source.join(STATE_FILE), folder.join(STATE_FILE))?;
        }
    }
    let archive = cluster.folder.next_archive();
    for stray in strays {
        fs::create_dir_all(&archive)?;
        fs::rename(&stray, archive.join(stray.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

pub fn has_none(cluster: &Cluster) -> bool {
    let (own, strays) = folders(cluster);
    strays.is_empty() && !own.iter().any(has_state)
}

fn has_state(node_folder: impl AsRef<Path>) -> bool {
    node_folder.as_ref().join(STATE_FILE).exists()
}

/// The folders of the topology's nodes, and any others that hold state.
fn folders(Cluster { folder, topology, .. }: &Cluster) -> (BTreeSet<PathBuf>, Vec<PathBuf>) {
    let own = topology.nodes.iter().map(|node| folder.node(&node.name)).collect();
    let mut strays = folder.unlisted_node_folders(topology);
    strays.retain(|stray| has_state(stray));
    (own, strays)
}
