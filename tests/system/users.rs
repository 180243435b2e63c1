//! Nodes and jobs that run as other users, under their limits, or as PID 1.

use std::fs;
use std::process::{Command, Stdio};

use hm_tests::{
    Child, Cluster, Signal, Strays, children, is_alive, program, run, signal, wait_for, wait_until,
};

/// Starts a node as a user that nothing else runs as. It may change user, and signal no other.
fn unprivileged(cluster: &Cluster, name: &str, arguments: &[&str]) -> Child {
    // The checkout may be closed to that user.
    run(Command::new("cp").arg(program("hmnode")).arg(cluster.dir())).succeeded();
    run(Command::new("chmod").args(["-R", "a+rwX"]).arg(cluster.dir())).succeeded();
    let mut node = Command::new("setpriv");
    node.arg(format!("--reuid={}", 100_000 + u32::from(cluster.ports.base)));
    node.args([
        "--inh-caps=+setuid",
        "--ambient-caps=+setuid",
        "./hmnode",
        "--topology=topology.toml",
    ]);
    node.args([format!("--node={name}"), format!("--state-dir=nodes/{name}")]).args(arguments);
    let log = fs::File::options().append(true).open(cluster.path(&format!("nodes/{name}/log")));
    Child::spawn(node.current_dir(cluster.dir()).stderr(log.unwrap()))
}

#[test]
fn a_lookup_with_no_thread_to_run_on_is_a_failed_dial() {
    let cluster = Cluster::generate("--size 1");
    let port = cluster.ports.base + 1;
    cluster.edit(&format!("127.0.0.1:{port}"), &format!("localhost:{port}"));
    cluster.ok("up");
    cluster.ok("kill n1 n2");
    let node = unprivileged(&cluster, "n1", &[]);
    cluster.ok("start n2");
    let links_up = || cluster.node("n1")["links"].to_string().matches("\"up\":true").count();
    wait_until("n1 to link", || links_up() == 2);
    // Its main thread, and those of its log, its engine and its disk.
    let threads = || fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().count();
    wait_until("no thread to be left from a lookup", || threads() == 4);

    let limit = |count: &str| {
        let mut prlimit = Command::new("setpriv");
        prlimit.arg(format!("--reuid={}", 100_000 + u32::from(cluster.ports.base)));
        run(prlimit.args(["prlimit", &format!("--pid={}", node.pid()), count])).succeeded();
    };
    limit("--nproc=1:");
    cluster.ok("kill n2");
    cluster.wait_log("n1", "the lookup of localhost failed");
    limit("--nproc=100:");
    cluster.ok("start n2");
    assert_eq!(links_up(), 2);
}

#[test]
fn a_check_that_cannot_be_killed_fails_on_time_and_holds_up_no_handover() {
    let cluster = Cluster::without_top();
    let stuck = Strays(cluster.path("stuck"));
    let check =
        "--check=if [ -e hang ]; then echo $$ >>stuck; exec setpriv --reuid=65534 sleep 1000; fi";
    let flags = [check, "--check-timeout=1s", "--check-interval=50ms", "--", "sleep", "1000"];
    let _node = unprivileged(&cluster, "n6", &flags);
    cluster.wait_leader("n6");
    fs::write(cluster.path("hang"), "").unwrap();
    cluster.wait_leader("n5");
    assert_eq!(cluster.node("n6")["ineligible"], "unhealthy");
    assert!(stuck.wait_for(3).into_iter().all(is_alive));

    fs::remove_file(cluster.path("hang")).unwrap();
    signal(stuck.pids()[0], Signal::KILL);
    cluster.wait_leader("n6");
    cluster.ok("drain n6").printed("n5 leads");
}

#[test]
fn a_job_that_may_not_be_signalled_keeps_its_leader_until_it_has_gone() {
    let cluster = Cluster::without_top();
    let stuck = Strays(cluster.path("stuck"));
    let job = "setpriv --reuid=65534 sh -c 'echo $$ >>stuck; exec sleep 1000' & wait";
    let _node = unprivileged(&cluster, "n6", &["--stop-grace=10ms", "--", "sh", "-c", job]);
    let survivor = stuck.wait_for(1)[0];
    let term = cluster.wait_leader("n6");
    let _drain = Child::spawn(cluster.command("drain n6").stdout(Stdio::null()));
    cluster.wait_log("n6", &format!("process {survivor} of the job may not be signalled"));
    assert_eq!(cluster.leader(), ("n6".into(), term));
    signal(survivor, Signal::KILL);
    cluster.wait_leader("n5");
}

#[test]
fn a_job_that_changes_user_dies_with_its_daemon_and_watchdog() {
    let cluster = Cluster::generate("--size 1");
    let workers = Strays(cluster.path("workers"));
    cluster.up_with(
        "",
        "[[ $HM_NODE = n6 ]] && echo $$ >workers; exec setpriv --reuid=65534 sleep 1000",
    );
    let (worker, daemon) = (workers.wait_for(1)[0], cluster.pid("n6"));
    let read = |file: &str| fs::read_to_string(format!("/proc/{file}")).unwrap();
    let watchdog = children(daemon)[0];
    wait_until("the job to change user", || read(&format!("{worker}/comm")) == "sleep\n");
    wait_until("its watchdog to be at rest", || read(&format!("{watchdog}/stat")).contains(") S "));
    signal(daemon, Signal::STOP);
    [watchdog, daemon].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    wait_until("the job to die", || !is_alive(worker));
}

#[test]
fn as_pid_1_a_node_reaps_orphans_and_spares_strangers() {
    for flags in [&[][..], &["--check=true", "--check-interval=20ms", "--", "sleep", "1000"]] {
        let cluster = Cluster::without_top();
        let wrapper = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"];
        let outer =
            Child::spawn(cluster.hmnode_under(&wrapper, "n6").args(flags).stderr(Stdio::null()));
        cluster.wait_leader("n6");
        let daemon = children(outer.pid())[0];
        let mut exec = Command::new("nsenter");
        exec.args([
            "--pid",
            &format!("--target={daemon}"),
            "sh",
            "-c",
            "sleep 777 >/dev/null 2>&1 &",
        ]);
        run(&mut exec).succeeded();
        let is_stranger = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|words| words.contains("777"))
        };
        let stranger = wait_for("the orphan", || children(daemon).into_iter().find(is_stranger));
        cluster.ok("drain n6");
        assert!(is_alive(stranger));
        signal(stranger, Signal::KILL);
        wait_until("it to be reaped", || !children(daemon).contains(&stranger));
    }
}

#[test]
fn with_user_the_job_and_the_hooks_are_that_user_and_cannot_read_the_key_or_the_state() {
    let cluster = Cluster::generate("--nodes 1");
    run(Command::new("chmod").arg("a+rx").arg(cluster.dir())).succeeded();
    let report = "echo $0 $(id -un) $(id -G) $HOME $USER $(grep CapEff /proc/self/status) \
                  $(cat topology.toml | head -c1) $(cat cluster.key nodes/n1/state 2>&1 | grep -c denied)";
    let mut up = cluster.command("up --user daemon");
    up.args(["--check", "test $(id -un) = daemon", "--on-acquire", report, "--on-release", report]);
    run(up.args(["--", "sh", "-c", &format!("{report}; exec sleep 1000"), "job"])).succeeded();
    let expected = "daemon 1 /usr/sbin daemon CapEff: 0000000000000000 # 2";
    cluster.wait_log("n1", &format!("job {expected}"));
    cluster.ok("down");
    assert_eq!(cluster.log("n1").matches(&format!("/bin/sh {expected}")).count(), 2);

    run(cluster.hmnode("n1").args(["--user", "no one"])).exited(1).complained("there is no user");
    run(Command::new("chmod").arg("a+r").arg(cluster.path("cluster.key"))).succeeded();
    run(cluster.hmnode("n1").arg("--user=daemon")).exited(2).complained("can read it");
    let mut plain = cluster.hmnode_under(&["setpriv", "--bounding-set=-setuid"], "n1");
    run(plain.arg("--user=daemon")).exited(1).complained("run hmnode as root");
}

#[test]
fn with_user_root_the_job_is_root_and_keeps_its_powers() {
    let cluster = Cluster::generate("--nodes 1");
    run(Command::new("install").args(["-d", "-m700", "-odaemon"]).arg(cluster.path("theirs")))
        .succeeded();
    run(Command::new("cp").arg("/bin/sh").arg(cluster.path("theirs"))).succeeded();
    let mut up = cluster.command("up --user root -- theirs/sh -c");
    run(up.arg("echo is $(id -un) in $HOME; exec sleep 1000")).succeeded();
    cluster.wait_log("n1", "is root in /root");
}
