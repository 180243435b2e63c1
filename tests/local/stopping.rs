//! How a job's processes end, in order and by force.

use std::fs;
use std::process::Stdio;

use hm_tests::{Child, Cluster, Signal, Strays, children, is_alive, signal, wait_until};

/// Neither can act on the other's death. Returns once both have gone.
fn kill_daemon_and_watchdog(daemon: i32) {
    let both = [daemon, children(daemon)[0]];
    both.into_iter().for_each(|pid| signal(pid, Signal::STOP));
    both.into_iter().rev().for_each(|pid| signal(pid, Signal::KILL));
    wait_until("both to die", || !both.into_iter().any(is_alive));
}

fn pipes(pid: i32) -> usize {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count()
}

#[test]
fn workers_die_when_daemon_and_watchdog_are_killed_together() {
    let cluster = Cluster::generate("--size 1");
    let workers = Strays(cluster.path("workers"));
    let script = "[[ $HM_NODE = n6 ]] || exec sleep 1000
        sleep 1000 & echo $! >>workers; setsid sleep 1000 & echo $! >>workers; wait";
    cluster.up_with("", script);
    let (pids, daemon) = (workers.wait_for(2), cluster.pid("n6"));
    // Its orders twice, its report, and both ends of a pipe for the job's output and for each group.
    wait_until("the watchdog to know both groups", || pipes(children(daemon)[0]) >= 9);
    kill_daemon_and_watchdog(daemon);
    wait_until("the workers to die", || !pids.iter().copied().any(is_alive));
}

#[test]
fn the_next_start_ends_a_worker_that_escaped() {
    let cluster = Cluster::generate("--size 1");
    let workers = Strays(cluster.path("workers"));
    let script =
        "[[ -e go ]] && exec sleep 1000; touch ready; until [[ -e go ]]; do sleep 0.02; done
        setsid sh -c 'echo $$ >>workers; exec sleep 1000' & wait";
    // The long lease keeps the others from electing while the watchdog is stopped.
    cluster.edit("\"500ms\"", "\"2s\"");
    cluster.up_with("", script);
    wait_until("the job", || cluster.path("ready").exists());
    let daemon = cluster.pid("n6");
    // A stopped watchdog cannot learn of the new session.
    [daemon, children(daemon)[0]].into_iter().for_each(|pid| signal(pid, Signal::STOP));
    fs::write(cluster.path("go"), "").unwrap();
    let worker = workers.wait_for(1)[0];
    kill_daemon_and_watchdog(daemon);
    cluster.wait_leader("n5");
    assert!(is_alive(worker));
    cluster.ok("start n6");
    wait_until("the worker to die", || !is_alive(worker));
    cluster.wait_log("n6", "leftover");
}

#[test]
fn the_first_process_is_signalled_first_and_the_rest_once_it_has_gone() {
    let cluster = Cluster::generate("--size 1");
    let script = r#"[[ $HM_NODE = n6 ]] || exec sleep 1000
        (trap 'echo worker told >>events; exit' TERM
         touch ready; until [[ -e told ]]; do sleep 0.02; done
         echo query done >>events; sleep 1000 & wait) &
        trap 'touch told; until [[ -s events ]]; do sleep 0.02; done; echo first gone >>events; exit' TERM
        touch trapped; wait"#;
    cluster.up_with("", script);
    wait_until("the job", || cluster.path("ready").exists() && cluster.path("trapped").exists());
    cluster.ok("drain n6");
    assert_eq!(cluster.read("events"), "query done\nfirst gone\nworker told\n");
}

#[test]
fn a_job_gets_its_grace_when_every_node_is_stopped_at_once() {
    let cluster = Cluster::generate("--size 2");
    // Four leases.
    let script = "trap 'sleep 2 && echo stopped >>events; exit' TERM; echo started >>events; sleep 1000 & wait";
    cluster.up_with("", script);
    wait_until("the job", || cluster.path("events").exists());
    let nodes = cluster.pids();
    nodes.iter().for_each(|&pid| signal(pid, Signal::TERM));
    wait_until("every node to exit", || !nodes.iter().copied().any(is_alive));
    assert_eq!(cluster.read("events"), "started\nstopped\n");
}

#[test]
fn orphans_of_what_a_shell_left_behind_are_spared_and_reaped() {
    let cluster = Cluster::without_top();
    let strangers = Strays(cluster.path("strangers"));
    let script =
        r#"(until [ -e go ]; do sleep 0.02; done; sleep 1000 & echo $! >strangers) & exec "$@""#;
    let mut node = cluster.hmnode_under(&["sh", "-c", script, "-"], "n6");
    node.args(["--check=echo >>checks", "--check-interval=20ms"]).stderr(Stdio::null());
    let node = Child::spawn(&mut node);
    cluster.wait_leader("n6");
    fs::write(cluster.path("go"), "").unwrap();
    let stranger = strangers.wait_for(1)[0];
    let checks = cluster.read("checks").len();
    wait_until("more checks", || cluster.read("checks").len() > checks + 5);
    assert!(is_alive(stranger));
    signal(stranger, Signal::KILL);
    wait_until("it to be reaped", || !children(node.pid()).contains(&stranger));
}
