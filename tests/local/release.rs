//! A release works whatever has become of the daemon, the log or the disk, and no hook holds the
//! next term up. The hooks print, as users' do.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use hm_tests::{Child, Cluster, Signal, Strays, children, is_alive, run, signal, wait_until};

/// The folder `service` stands for something that only the release hook can stop.
const ACQUIRE: &str = "--on-acquire=echo starting; mkdir service || touch overlap; \
                       echo $HM_NODE $HM_PREVIOUS $HM_PREVIOUS_STOPPED >>acquired";
const CHATTY_JOB: [&str; 4] = ["--", "bash", "-c", "while seq 10000; do sleep 0.1; done"];

/// Three nodes. n3 has the service, and n2 is its successor.
fn start(release: &str, more: &[&str]) -> Cluster {
    let cluster = Cluster::generate("--nodes 3");
    let release = format!("--on-release={release}");
    run(cluster.command("up").args([ACQUIRE, &release]).args(more)).succeeded();
    wait_acquired(&cluster, "n3");
    cluster.wait_successor("n2");
    cluster
}

/// Gives what that node's acquire hook was told.
#[track_caller]
fn wait_acquired(cluster: &Cluster, node: &str) -> String {
    let told = hm_tests::wait_for(&format!("the acquire hook of {node}"), || {
        let last = cluster.read("acquired").lines().last()?.to_owned();
        last.starts_with(node).then_some(last)
    });
    assert!(!cluster.path("overlap").exists(), "two copies ran");
    told
}

fn threads(pid: i32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok()).collect()
}

#[test]
fn a_release_hook_that_prints_works_after_a_crash_and_is_logged() {
    for release in [
        "echo stopping; rm -rf service",
        "rm -rf service; echo stopping",
        "seq 30000 >&2; echo stopping; rm -rf service",
    ] {
        let cluster = start(release, &[]);
        signal(cluster.pid("n3"), Signal::KILL);
        assert_eq!(wait_acquired(&cluster, "n2"), "n2 n3 yes", "{release}");
        cluster
            .wait_log("n3", if release.contains("seq") { "hook: 1\n" } else { "hook: stopping" });
        cluster.wait_log("n3", "the daemon has died, and its watchdog has stopped its duties");
    }
}

#[test]
fn a_release_that_outlasts_the_default_stop_time_after_a_crash_is_waited_for() {
    let release =
        "if [ $HM_NODE = n3 ]; then until [ -e go ]; do sleep 0.05; done; fi; rm -rf service";
    let cluster = start(release, &["--hook-timeout=10m"]);
    signal(cluster.pid("n3"), Signal::KILL);
    cluster.wait_log("n2", "its release hook is given up to");
    fs::write(cluster.path("go"), "").unwrap();
    assert_eq!(wait_acquired(&cluster, "n2"), "n2 n3 yes");
}

#[test]
fn a_release_hook_runs_though_its_work_folder_has_been_deleted() {
    let cluster = Cluster::generate("--nodes 1");
    let hook = r#"--on-release=touch "$HM_DIR/released""#;
    run(cluster.command("up --work-dir app").arg(hook).env("HM_DIR", cluster.dir())).succeeded();
    fs::remove_dir(cluster.path("app")).unwrap();
    cluster.ok("drain n1");
    assert!(cluster.path("released").exists());
}

#[test]
fn a_hook_that_the_shell_cannot_read_is_refused_at_the_start() {
    let cluster = Cluster::generate("--nodes 1");
    let mut node = cluster.hmnode("n1");
    run(node.arg("--on-release=stop-it; if then")).exited(2).complained("the line of --on-release");
}

#[test]
fn a_transfer_fails_if_the_old_release_or_the_new_acquire_hook_does() {
    let cluster = Cluster::generate("--nodes 3");
    let mut up = cluster.command("up --stop-time 10ms");
    up.args([
        "--on-acquire=[ $HM_NODE != n1 ]",
        "--on-release=[ $HM_NODE != n2 ] || [ -e mended ]",
    ]);
    run(&mut up).succeeded();
    cluster.hmctl("transfer n1").exited(1).complained("the acquire hook failed");
    cluster.wait_leader("n3");
    cluster.ok("transfer n2");
    cluster.hmctl("transfer n3").exited(1).complained("a release has not succeeded on n2");
    fs::write(cluster.path("mended"), "").unwrap();
}

#[test]
fn a_release_hook_that_prints_works_beside_a_frozen_daemon_and_a_chatty_job() {
    let cluster = start("seq 20000; rm -rf service; echo $HM_NODE >>released", &CHATTY_JOB);
    let daemon = cluster.pid("n3");
    let before = cluster.read("released").matches("n3").count();
    signal(daemon, Signal::STOP);
    assert_eq!(wait_acquired(&cluster, "n2"), "n2 n3 no");

    // The watchdog has noted its success, so the next life does not stop the service of n2.
    wait_until("the watchdog to exit", || !children(daemon).into_iter().any(is_alive));
    signal(daemon, Signal::KILL);
    wait_until("the daemon to go", || !is_alive(daemon));
    cluster.ok("start n3");
    wait_until("n3 to be eligible", || cluster.node("n3")["ineligible"].is_null());
    assert_eq!(cluster.read("released").matches("n3").count(), before + 1);
}

#[test]
fn a_release_hook_that_prints_works_though_the_log_has_stalled() {
    let release = "--on-release=echo stopping; seq 20000; rm -rf service";
    let cluster = Cluster::generate("--nodes 3");
    let (_unread, stalled) = std::io::pipe().unwrap();
    let start = |name: &str, log: Stdio| {
        Child::spawn(cluster.hmnode(name).args([ACQUIRE, release]).args(CHATTY_JOB).stderr(log))
    };
    let top = start("n3", stalled.into());
    let _others = ["n2", "n1"].map(|name| start(name, Stdio::null()));
    cluster.leader();
    cluster.ok("transfer n3");
    wait_acquired(&cluster, "n3");
    cluster.wait_successor("n2");
    signal(top.pid(), Signal::KILL);
    assert_eq!(wait_acquired(&cluster, "n2"), "n2 n3 yes");
}

/// A named pipe with no reader, where a file is to be written: opening it hangs, as on a dead disk.
struct HungFile(PathBuf);

impl Drop for HungFile {
    fn drop(&mut self) {
        let unblocking = fs::File::options().read(true).write(true).open(&self.0);
        _ = fs::remove_file(&self.0);
        drop(unblocking);
    }
}

#[test]
fn a_successor_whose_disk_hangs_steps_down_and_never_claims_that_its_job_runs() {
    let cluster = start("rm -rf service", &["--", "sleep", "1000"]);
    let hung = HungFile(cluster.path("nodes/n2/unreleased"));
    run(Command::new("mkfifo").arg(&hung.0)).succeeded();
    signal(cluster.pid("n3"), Signal::TERM);
    wait_until("n1 to take over", || {
        assert_eq!(cluster.node("n2")["job"]["running"], false);
        cluster.read("acquired").lines().last().is_some_and(|last| last.starts_with("n1"))
    });
    cluster.ok("status").printed("the disk did not store the pending release");
}

#[test]
fn a_follow_hook_that_hangs_ends_when_its_leader_has_gone() {
    let follow = "--on-follow=echo following; if [ $HM_LEADER = n3 ]; then \
                  sleep 1000 & echo $! >>hung; wait; fi; echo $HM_NODE $HM_LEADER >>followed";
    let cluster = start("rm -rf service", &[follow, "--hook-timeout=10m"]);
    let hung = Strays(cluster.path("hung"));
    let hooks = hung.wait_for(2);
    signal(cluster.pid("n3"), Signal::KILL);
    wait_acquired(&cluster, "n2");
    wait_until("n1 to follow n2", || cluster.read("followed").ends_with("n1 n2\n"));
    wait_until("both hooks to go", || !hooks.iter().copied().any(is_alive));
}

#[test]
fn a_daemon_that_a_hook_forks_survives_and_costs_the_node_no_thread() {
    let daemon = "sh -c 'while echo tick; do echo >>ticks-$$; sleep 0.05; done' & echo $! >>forked";
    let cluster = start(&format!("rm -rf service; {daemon}"), &[&format!("--on-follow={daemon}")]);
    let forked = Strays(cluster.path("forked"));
    for node in ["n2", "n3", "n2"] {
        cluster.ok(&format!("transfer {node}"));
        wait_acquired(&cluster, node);
    }
    forked.wait_for(6);
    for pid in cluster.pids() {
        wait_until("no thread to be kept", || !threads(pid).contains(&"output\n".into()));
    }
    cluster.ok("down");
    for pid in forked.pids() {
        let ticks = || cluster.read(&format!("ticks-{pid}")).len();
        let before = ticks();
        wait_until("it to go on printing", || ticks() > before + 10);
    }
}

#[test]
fn a_node_that_exits_with_its_release_failing_says_so_and_a_start_that_is_refused_does_it() {
    let cluster = Cluster::generate("--nodes 1");
    let node = || {
        let mut node = cluster.hmnode("n1");
        node.args([
            ACQUIRE,
            "--on-release=echo stopping $HM_NODE $HM_TERM; cat mended && rmdir service",
        ]);
        node
    };
    let log = fs::File::create(cluster.path("log")).unwrap();
    let mut first = Child::spawn(node().stderr(log));
    wait_acquired(&cluster, "n1");
    let term = cluster.leader().1;
    signal(first.pid(), Signal::TERM);
    assert_eq!(first.wait().code(), Some(1));
    assert!(cluster.read("log").contains("exiting with its duties perhaps still running"));

    let topology = cluster.read("topology.toml");
    fs::write(cluster.path("topology.toml"), "damaged").unwrap();
    run(&mut node()).exited(1).complained("topology.toml").complained("the release failed");
    fs::write(cluster.path("mended"), "").unwrap();
    run(&mut node()).exited(2).complained(&format!("hook: stopping n1 {term}"));
    assert!(!cluster.path("service").exists());
    fs::write(cluster.path("topology.toml"), topology).unwrap();
}

#[test]
fn a_clean_up_needs_neither_the_topology_nor_the_log() {
    let cluster = Cluster::generate("--nodes 1");
    let node = || {
        let mut node = cluster.hmnode("n1");
        node.args(["--reuse-state-dir", ACQUIRE, "--on-release=echo stopping; rm -rf service"]);
        node
    };
    // The state of an earlier cluster sends that of this one into a folder inside.
    cluster.ok("up");
    cluster.ok("down");
    cluster.edit("cluster_id = \"", "cluster_id = \"new");
    let daemon = Child::spawn(node().stderr(Stdio::null()));
    wait_acquired(&cluster, "n1");
    let both = [vec![daemon.pid()], children(daemon.pid())].concat();
    for how in [Signal::STOP, Signal::KILL] {
        both.iter().for_each(|&pid| signal(pid, how));
    }
    drop(daemon);

    fs::rename(cluster.path("topology.toml"), cluster.path("elsewhere")).unwrap();
    run(node().args(["--clean-up", "--log-file=no/such/folder"]))
        .succeeded()
        .complained("stopping");
    assert!(!cluster.path("service").exists());
    fs::rename(cluster.path("elsewhere"), cluster.path("topology.toml")).unwrap();
}

#[test]
fn the_log_says_what_happened_to_a_job_and_to_a_check() {
    let cluster = Cluster::generate("--nodes 3");
    let job = "[ $HM_NODE = n1 ] && { sleep 1000 & exit 0; }; echo $$ >job; exec sleep 1000";
    run(cluster.command("up --on-release true -- sh -c").arg(job)).succeeded();
    wait_until("the job", || cluster.node("n3")["job"]["running"] == true);
    wait_until("its pid", || cluster.read("job").ends_with('\n'));
    cluster.wait_successor("n2");
    fs::remove_file(cluster.path("job")).unwrap();
    children(cluster.pid("n3")).into_iter().for_each(|watchdog| signal(watchdog, Signal::KILL));
    cluster.wait_log("n3", "job ended: killed, because its watchdog died");

    // At a reboot, the job may be signalled before its daemon.
    let job = Strays(cluster.path("job"));
    signal(job.wait_for(1)[0], Signal::TERM);
    cluster.wait_log("n2", "job ended: signal");
    cluster.wait_log("n1", "job ended: exit status: 0; a job must stay in the foreground");
    for node in ["n2", "n3"] {
        assert!(!cluster.log(node).contains("foreground"), "{node}");
        assert!(!cluster.log(node).contains("healthy"), "{node}");
    }

    let alone = Cluster::generate("--nodes 1");
    let mut node = alone.hmnode("n1");
    node.args(["--log-level=warn", "--log-file=log", "--check-interval=20ms"]);
    let _node = Child::spawn(node.arg("--check=echo no database; false"));
    wait_until("a warning", || {
        alone
            .read("log")
            .contains("has never passed, so this node cannot lead: exit status: 1: no database")
    });
}
