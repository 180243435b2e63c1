//! Signals, limits, descriptors and variables that a node is sent or inherits.

use std::fs;
use std::process::{Command, Stdio};

use hm_tests::{Child, Cluster, Signal, program, run, signal, wait_until};

#[test]
fn a_hangup_or_a_log_rotators_signal_is_logged_and_changes_nothing() {
    let cluster = Cluster::start("--size 1");
    let before = cluster.leader();
    for (sent, name) in
        [(Signal::HUP, "read again"), (Signal::USR1, "SIGUSR1"), (Signal::USR2, "SIGUSR2")]
    {
        signal(cluster.pid("n6"), sent);
        cluster.wait_log("n6", name);
    }
    assert_eq!(cluster.leader(), before);
}

#[test]
fn blocked_or_ignored_signals_and_open_files_reach_neither_node_nor_job() {
    for option in ["--block-signal", "--ignore-signal"] {
        let cluster = Cluster::without_top();
        let wrapper = ["bash", "-c", r#"ulimit -Sn 12; exec 7>left-open env "$@""#, "-", option];
        let job = "ls -l /proc/self/fd >files; grep ^Sig[BI] /proc/self/status >signals; \
                   until [ -e quit ]; do sleep 0.02; done; exit 3";
        let mut node = cluster.hmnode_under(&wrapper, "n6");
        node.args(["--check=true", "--", "sh", "-c", job]).stderr(Stdio::null());
        let mut node = Child::spawn(&mut node);
        wait_until("the job", || cluster.read("signals").lines().count() == 2);
        // The last eight digits are signals 1 to 32. The C library keeps 32 and 33 to itself.
        for mask in cluster.read("signals").lines() {
            assert!(mask.ends_with("00000000") || mask.ends_with("80000000"), "{option}: {mask}");
        }
        assert!(!cluster.read("files").contains("left-open"));

        fs::write(cluster.path("quit"), "").unwrap();
        wait_until("its exit", || cluster.node("n6")["job"]["last_exit"] == "exit status: 3");
        signal(node.pid(), Signal::TERM);
        assert!(node.wait().success(), "{option}");
    }
}

#[test]
fn hmctl_starts_and_stops_a_cluster_whatever_it_inherits() {
    let cluster = Cluster::generate("--size 1");
    for words in ["up", "kill-leader --signal term", "down"] {
        let mut hmctl = Command::new("bash");
        // A node that kept descriptor 7 would keep this command's output from ending.
        hmctl.args(["-c", r#"exec 7>&1 env --block-signal --ignore-signal=CHLD "$@""#, "-"]);
        hmctl.arg(program("hmctl")).args(words.split(' ')).env("HM_DIR", cluster.dir());
        let mut hmctl = Child::spawn(hmctl.stdout(Stdio::piped()).stderr(Stdio::null()));
        assert!(hmctl.wait().success(), "{words}");
        assert!(cluster.pids().iter().all(|pid| {
            fs::read_link(format!("/proc/{pid}/fd/7"))
                .is_ok_and(|file| !file.to_string_lossy().starts_with("pipe:"))
        }));
    }
}

#[test]
fn too_few_open_files_are_an_error_for_the_daemon_and_for_the_library() {
    let cluster = Cluster::generate("--size 1");
    for limit in [4, 8, 16, 32] {
        let mut node = cluster.hmnode_under(&["prlimit", &format!("--nofile={limit}")], "n1");
        run(&mut node).exited(1).complained("open files");
    }
    // The example's own runtime takes six, and each of the node's first few fails in another place.
    for limit in 10..=15 {
        let mut example = Command::new("prlimit");
        example.arg(format!("--nofile={limit}")).arg(program("embedded"));
        example.args(["topology.toml", "n1", "state"]).current_dir(cluster.dir());
        run(&mut example).exited(1).complained("Too many open files");
    }
}

#[test]
fn a_job_cannot_speak_to_systemd_as_the_node_and_help_shows_no_variables_value() {
    let cluster = Cluster::without_top();
    let mut node = cluster.hmnode("n6");
    node.env("NOTIFY_SOCKET", cluster.path("systemd"))
        .env("WATCHDOG_USEC", "1")
        .env("HM_TERM", "7");
    node.args(["--check=env >of-check", "--", "sh", "-c", "env >new; mv new of-job; sleep 1000"]);
    let _node = Child::spawn(node.env("OWN", "kept").stderr(Stdio::null()));
    wait_until("the job", || cluster.read("of-job").contains("OWN=kept"));
    for text in ["NOTIFY_SOCKET", "WATCHDOG_USEC"] {
        assert!(!cluster.read("of-job").contains(text), "{text}");
    }
    wait_until("a check with no term", || {
        let seen = cluster.read("of-check");
        seen.contains("HM_NODE") && !seen.contains("HM_TERM")
    });

    let help = run(cluster.hmnode("n1").arg("--help").env("HM_CHECK", "login hunter2")).succeeded();
    assert!(!help.printed("HM_CHECK").stdout.contains("hunter2"));
}

#[test]
fn an_empty_or_untidy_variable_reads_like_a_clean_one_and_a_bad_one_is_named() {
    let cluster = Cluster::without_top();
    let mut node = cluster.hmnode("n6");
    node.env("HM_HTTP", "").env("HM_KEY_FILE", "").env("HM_TOPOLOGY", "topology.toml\r");
    let _node = Child::spawn(node.stderr(Stdio::null()));
    cluster.wait_leader("n6");
    run(cluster.hmnode("n1").env("HM_HTTP", "8400")).exited(2).complained("HM_HTTP");
}

#[test]
fn the_lock_is_open_for_writing_as_nfs_demands_at_every_start() {
    let cluster = Cluster::start("--size 1");
    cluster.ok("kill n1");
    cluster.ok("start n1");
    let files = fs::read_dir(format!("/proc/{}/fd", cluster.pid("n1"))).unwrap();
    let mut links = files.map(|file| file.unwrap().path());
    let lock = links.find(|link| fs::read_link(link).is_ok_and(|file| file.ends_with("lock")));
    // The mode of such a link is the mode in which the file is open.
    assert!(!fs::symlink_metadata(lock.unwrap()).unwrap().permissions().readonly());
}
