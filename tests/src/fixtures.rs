//! Clusters made from the folders that earlier releases wrote. Never edit a fixture: a new format
//! gets a new one.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::{Cluster, Ports, root, run};

/// The last time that the 0.2.0 fixture has booked, in Unix seconds.
pub const BOOKED: u64 = 1_748_795_378;
/// The 0.2.0 fixture's ports are in its nodes' checksummed state, so they cannot be edited.
const BASE_PORT: u16 = 31_600;

/// Copies a release's folder into the cluster's, and adds the key, which git ignores.
pub fn copy(release: &str, cluster: &Cluster) {
    let fixture = root().join("tests/fixtures").join(release).join(".");
    run(Command::new("cp").arg("-r").arg(fixture).arg(cluster.dir())).succeeded();
    let key = format!("hmkey1:{}\n", "5a".repeat(32));
    fs::write(cluster.path("cluster.key"), key).expect("a writable folder");
}

/// A stopped cluster that 0.2.0 ran.
///
/// It began as n1 to n3. Then n3 crashed and came back, n4 and n5 were added, n1 was removed, and n5
/// was made leader and drained. Every process was killed at once while n4 led with term 4, so its
/// release is pending. Its hooks append to `calls`, and its task, which is due every second, appends
/// its scheduled time to `runs`.
pub fn of_0_2_0() -> Cluster {
    let mut cluster = Cluster::empty();
    if cluster.ports.base != BASE_PORT {
        cluster.ports = Ports::reserve_at(BASE_PORT);
    }
    copy("0.2.0", &cluster);
    let mut launch: Value = serde_json::from_str(&cluster.read("nodes/launch.json")).expect("JSON");
    launch["directory"] = cluster.dir().to_str().into();
    fs::write(cluster.path("nodes/launch.json"), launch.to_string()).expect("a writable folder");
    cluster
}
