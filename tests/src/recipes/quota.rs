//! A busy job that shares a container's CPU quota with its daemon and its watchdog.

use std::fs;
use std::process::Command;

use super::container::{Image, docker};
use crate::{Cluster, Signal, program, run, signal, wait_for, wait_until};

/// n3 has `quota_ms` in every 100, and its daemon is frozen in each term. The others have no quota,
/// and so start as soon as they may. Returns n3's stop time in milliseconds, and how many of its
/// `expiries` had an overlap.
pub fn campaign(quota_ms: u32, expiries: usize, flags: &[&str]) -> (u64, usize) {
    let cluster = Cluster::generate("--nodes 3");
    cluster.up_with("", "exec 9<> <(:); while echo $HM_TERM >>terms; do read -rt 0.002 -u 9; done");
    cluster.ok("kill --signal term n3");
    let (image, mut container) = (Image::new(&cluster, "true"), Command::new("docker"));
    container.args([
        "run",
        "--detach",
        "--network=host",
        &format!("--cpu-quota={}", quota_ms * 1000),
    ]);
    let programs = program("hmnode").with_file_name("");
    let libraries = ["/lib", "/lib64"].into_iter().filter(|it| fs::exists(it).is_ok_and(|it| it));
    container
        .args(libraries.map(|it| format!("-v{it}:{it}:ro")))
        .arg(format!("-v{}:/p:ro", programs.display()));
    container.arg(format!("-v{}:/d", cluster.dir().display())).args([
        "-w/d",
        &image.0,
        "/p/hmnode",
    ]);
    container.args([
        "--topology=topology.toml",
        "--node=n3",
        "--state-dir=nodes/n3",
        "--log-file=nodes/n3/own-log",
    ]);
    let id = run(container.args(flags).args(["--", "/p/hm-busy", "terms"])).succeeded().stdout;
    let daemon: i32 = docker(&format!("inspect -f {{{{.State.Pid}}}} {id}"))
        .stdout
        .trim()
        .parse()
        .expect("a pid");

    let (mut overlaps, stop_time) =
        (0, wait_for("n3", || cluster.node("n3")["duties"]["stop_time_ms"].as_u64()));
    for _ in 0..expiries {
        let before = cluster.leader().1;
        wait_until("n3 to take over", || cluster.hmctl("transfer n3").code == Some(0));
        let term = cluster.wait_written_above(before);
        signal(daemon, Signal::STOP);
        cluster.wait_written_above(term);
        signal(daemon, Signal::CONT);
        wait_until("its job to be gone", || cluster.node("n3")["job"]["running"] == false);
        overlaps += usize::from(!cluster.written().is_sorted());
        fs::write(cluster.path("terms"), "").expect("a writable folder");
    }
    (stop_time, overlaps)
}
