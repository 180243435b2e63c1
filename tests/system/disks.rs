//! A disk that is really full or read-only.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use hm_tests::{Cluster, run};

/// A small file system, unmounted when the test ends.
struct Mount(PathBuf);

impl Mount {
    fn remount(&self, options: &str) {
        run(Command::new("mount").args(["-o", &format!("remount,{options}")]).arg(&self.0))
            .succeeded();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_node_on_a_full_or_read_only_disk_stands_aside_until_it_is_mended() {
    let cluster = Cluster::start("--size 2 --hold-down 100ms --preempt true");
    cluster.ok("kill --signal term n24");
    let disk = Mount(cluster.path("disk"));
    fs::create_dir(&disk.0).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64k", "tmpfs"]).arg(&disk.0))
        .succeeded();
    // A disk cannot be remounted read-only under an open lock, so that lives elsewhere.
    std::os::unix::fs::symlink(cluster.path("lock"), disk.0.join("lock")).unwrap();
    fs::write(disk.0.join("filler"), [0; 1 << 20]).unwrap_err();
    let log = fs::File::options().append(true).open(cluster.path("nodes/n24/log")).unwrap();
    let _top = hm_tests::Child::spawn(
        cluster.hmnode("n24").arg("--state-dir=disk").args(cluster.scribe()).stderr(log),
    );
    let says = |text: &str| {
        cluster.wait_status(text, |status| status["nodes"][23]["notes"].to_string().contains(text))
    };
    says("No space left");
    cluster.wait_leader("n23");

    fs::remove_file(disk.0.join("filler")).unwrap();
    let term = cluster.wait_leader("n24");

    disk.remount("ro");
    cluster.hmctl("drain n24").exited(1).complained("check its disk");
    cluster.hmctl("undrain n24");
    says("Read-only file system");
    assert!(cluster.wait_leader("n23") > term);
    disk.remount("rw");
    cluster.wait_leader("n24");
}
