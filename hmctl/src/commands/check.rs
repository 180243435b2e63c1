//! `hmctl check`.

use std::os::unix::fs::PermissionsExt;

use anstream::println;
use anyhow::Result;
use hm_proto::mesh::resilience::{Resilience, assess};
use hm_proto::policy::Preempt;
use hm_proto::topology::{NodeEntry, Settings};
use humantime::format_duration;

use crate::cluster::Cluster;
use crate::view::{names, plural, warn};

pub fn run(cluster: &Cluster) -> Result<()> {
    let (topology, folder) = (&cluster.topology, &cluster.folder);
    let Settings { mesh, algorithm, lease, preempt, hold_down, .. } = &topology.settings;
    if std::fs::metadata(folder.key())?.permissions().mode() & 0o077 != 0 {
        warn(format!("other users can reach {}; chmod 600 it", folder.key().display()));
    }
    let is_local = |node: &&NodeEntry| node.address.is_local();
    if let Some(NodeEntry { name, address, .. }) = topology.nodes.iter().find(is_local)
        && !topology.nodes.iter().all(|node| is_local(&node))
    {
        warn(format!(
            "{name} is at {address}, which other machines cannot dial; give its own address"
        ));
    }
    println!("{} and its key are valid.", folder.topology().display());
    println!(
        "{} nodes and {} links on a mesh of size {}.",
        mesh.count(),
        mesh.edges().count(),
        mesh.size()
    );
    let hold_down = format_duration(*hold_down);
    let preemption = match preempt {
        Preempt::Auto => format!("preemption after {hold_down} unless the leader runs a job"),
        Preempt::Always => {
            format!("preemption after {hold_down}, even of a leader that runs a job")
        }
        Preempt::Never => "no preemption".into(),
    };
    println!("The {algorithm} election, a lease of {}, {preemption}.", format_duration(*lease));

    let Resilience { survives, fatal } = assess(mesh);
    println!("A leader needs {} connected nodes, one of them eligible.", mesh.quorum());
    println!("The mesh is sure to survive {}.", plural(survives, "failed node"));
    let fatal: Vec<usize> =
        fatal.iter().filter_map(|&position| topology.index_of(position)).collect();
    println!("These {} would leave no leader: {}.", fatal.len(), names(topology, &fatal));
    let candidates = topology.nodes.iter().filter(|node| node.id != 0).count();
    if candidates <= survives {
        println!("So would the loss of the {} with an ID above 0.", plural(candidates, "node"));
    }
    Ok(())
}
