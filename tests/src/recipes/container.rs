//! A Docker container. The three hosts share one Docker, so each has its own name for it.

use std::fs;
use std::process::Command;

use super::{Hosts, Mishap, turns};
use crate::{Cluster, Ran, children, program, run, wait_for, wait_until};

/// A static BusyBox, and a shell line for it to run. Dropping it removes its containers too.
pub struct Image(pub String);

impl Image {
    pub fn new(cluster: &Cluster, line: &str) -> Self {
        let image = Self(format!("hm-test-{}-{}", std::process::id(), cluster.ports.base));
        let script = r#"tar -cC "$(dirname "$(command -v busybox)")" busybox | docker import -c "$1" - "$2""#;
        let command = format!("CMD {}", serde_json::json!(["/busybox", "sh", "-c", line]));
        run(Command::new("sh").args(["-ec", script, "sh", &command, &image.0])).succeeded();
        image
    }

    /// `which` is for `docker ps`.
    pub fn containers(&self, which: &str) -> Vec<String> {
        let listed = docker(&format!("ps -q --filter ancestor={} {which}", self.0));
        listed.stdout.lines().map(str::to_owned).collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.containers("--all").iter().for_each(|id| _ = docker(&format!("rm -f {id}")));
        docker(&format!("rmi {}", self.0));
    }
}

/// A node of a local cluster, run in a container instead. Dropping it removes that.
pub struct Contained {
    pub daemon: i32,
    _image: Image,
}

impl Contained {
    /// `flags` are for `docker run`, and `words` for `hmnode`. The programs under test are in `/p`.
    pub fn n3(cluster: &Cluster, flags: &[&str], words: &[&str]) -> Self {
        if cluster.node("n3")["pid"].is_number() {
            cluster.ok("kill --signal term n3");
        }
        let (image, mut container) = (Image::new(cluster, "true"), Command::new("docker"));
        container.args(["run", "--detach", "--network=host"]).args(flags);
        let libraries =
            ["/lib", "/lib64"].into_iter().filter(|it| fs::exists(it).is_ok_and(|it| it));
        container.args(libraries.map(|it| format!("-v{it}:{it}:ro")));
        container.arg(format!("-v{}:/p:ro", program("hmnode").with_file_name("").display()));
        container.arg(format!("-v{}:/d", cluster.dir().display())).args([
            "-w/d",
            &image.0,
            "/p/hmnode",
        ]);
        container
            .args(["--topology=topology.toml", "--node=n3", "--state-dir=nodes/n3"])
            .args(words);
        let id = run(&mut container).succeeded().stdout;
        let init = docker(&format!("inspect -f {{{{.State.Pid}}}} {id}"))
            .stdout
            .trim()
            .parse()
            .expect("a pid");
        Self { daemon: wait_for("the daemon", || children(init).first().copied()), _image: image }
    }
}

pub fn docker(words: &str) -> Ran {
    run(Command::new("docker").args(words.split_whitespace()))
}

/// Each container writes its term all the time, so two at once would put them out of order.
pub fn campaign(rounds: usize) {
    let scratch = Cluster::empty();
    let image = Image::new(
        &scratch,
        "trap exit TERM; while echo $HM_TERM >>/d/terms; do /busybox usleep 5000; done",
    );
    let mut hosts = Hosts::new("docker run", |line| {
        line.replace("web", &format!("{}-$HOST", image.0))
            .replace("my-image", &format!(r#"--network none -v "$PWD:/d" {}"#, image.0))
    });
    hosts.start_all();
    for mishap in turns(&Mishap::SURVIVED, rounds) {
        let (old, term) = hosts.steady();
        hosts.network.cluster.wait_written_above(term - 1);
        hosts.strike(old, mishap);
        hosts.network.cluster.wait_written_above(term);
        assert_eq!(image.containers("").len(), 1, "after {mishap:?}");
        hosts.mend(old, mishap);
    }
    let written = hosts.network.cluster.written();
    assert!(written.is_sorted(), "two containers ran at once: {written:?}");

    // With nobody left to run the hook, the container runs on until the node's next start.
    let (old, term) = hosts.steady();
    hosts.strike(old, Mishap::KillBoth);
    wait_until("two containers", || image.containers("").len() == 2);
    hosts.mend(old, Mishap::KillBoth);
    hosts.steady();
    assert_eq!(image.containers("").len(), 1);
    hosts.network.cluster.wait_written_above(term);
    hosts.network.stop_all();
    assert_eq!(image.containers("--all"), [""; 0]);
    fs::remove_file(hosts.network.cluster.path("terms")).expect("it was written");
}
