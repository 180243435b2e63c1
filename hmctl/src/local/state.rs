//! Local nodes' state, when the topology's nodes have changed under it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use hm_client::state::{self, STATE_FILE};

use crate::cluster::Cluster;
use crate::failure::refuse;

/// State folders are named after their nodes. If they hold no configuration that could be changed,
/// other names must not pass for a fresh start.
pub fn check_none_stranded(cluster: &Cluster) -> Result<()> {
    let (own, strays) = folders(cluster);
    if let (Some(stray), true) =
        (strays.first(), own.iter().any(|own| !own.join(STATE_FILE).exists()))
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
    super::refuse_if_release_pending(&cluster.folder, &strays)?;
    let terms = own
        .iter()
        .chain(&strays)
        .map(|folder| Ok((state::read(folder)?.map(|it| it.term()), folder)));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let (highest, source) = terms.iter().max().expect("a topology has nodes");
    for (_, behind) in terms.iter().filter(|(term, folder)| term < highest && own.contains(*folder))
    {
        fs::create_dir_all(behind)?;
        fs::copy(source.join(STATE_FILE), behind.join(STATE_FILE))?;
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
    strays.is_empty() && own.iter().all(|own| !own.join(STATE_FILE).exists())
}

/// The folders of the topology's nodes, and any others that hold state.
fn folders(cluster: &Cluster) -> (BTreeSet<PathBuf>, Vec<PathBuf>) {
    let own: BTreeSet<PathBuf> =
        cluster.topology.nodes.iter().map(|n| cluster.folder.node(&n.name)).collect();
    let present =
        fs::read_dir(cluster.folder.nodes()).into_iter().flatten().flatten().map(|e| e.path());
    let strays =
        present.filter(|path| !own.contains(path) && path.join(STATE_FILE).exists()).collect();
    (own, strays)
}
