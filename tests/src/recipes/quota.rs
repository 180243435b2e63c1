//! A busy job that shares a container's CPU quota with its daemon and its watchdog.

use std::fs;

use super::container::Contained;
use crate::{Cluster, Signal, signal, wait_for, wait_until};

/// n3 has `quota_ms` in every 100, and its daemon is frozen in each term. The others have no quota,
/// and so start as soon as they may. Returns n3's stop time in milliseconds, and how many of its
/// `expiries` had an overlap.
pub fn campaign(quota_ms: u32, expiries: usize, flags: &[&str]) -> (u64, usize) {
    let cluster = Cluster::generate("--nodes 3");
    cluster.up_with("", "exec 9<> <(:); while echo $HM_TERM >>terms; do read -rt 0.002 -u 9; done");
    let words = [flags, &["--", "/p/hm-busy", "terms"]].concat();
    let node = Contained::n3(&cluster, &[&format!("--cpu-quota={}", quota_ms * 1000)], &words);
    let (mut overlaps, stop_time) =
        (0, wait_for("n3", || cluster.node("n3")["duties"]["stop_time_ms"].as_u64()));
    for _ in 0..expiries {
        let before = cluster.leader().1;
        wait_until("n3 to take over", || cluster.hmctl("transfer n3").code == Some(0));
        let term = cluster.wait_written_above(before);
        signal(node.daemon, Signal::STOP);
        cluster.wait_written_above(term);
        signal(node.daemon, Signal::CONT);
        wait_until("its job to be gone", || cluster.node("n3")["job"]["running"] == false);
        overlaps += usize::from(!cluster.written().is_sorted());
        fs::write(cluster.path("terms"), "").expect("a writable folder");
    }
    (stop_time, overlaps)
}
