//! `--schedule`. Wall clocks that are apart are in the system tests' recipes.

use hm_tests::{Cluster, run, wait_until};

/// The first word of each line.
fn times(cluster: &Cluster) -> Vec<String> {
    cluster.read("runs").lines().map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn a_task_keeps_its_leader_whatever_its_status_and_no_time_runs_twice() {
    let cluster = Cluster::generate("--nodes 3");
    let mut up = cluster.command("up");
    up.env("TZ", "IST-5:30").args(["--schedule", "* * * * * *", "--", "sh", "-c"]);
    run(up.arg("echo $HM_SCHEDULED $HM_NODE >>runs; exit 7")).succeeded();
    let leader = cluster.leader();
    wait_until("two runs", || times(&cluster).len() >= 2);
    assert_eq!(cluster.leader(), leader);
    wait_until("the last result", || {
        let status = cluster.ok("status").stdout;
        status.contains("+05:30 on n3, exit status: 7\nNext run: ")
    });
    cluster.ok("kill-leader");
    wait_until("a run on n2", || cluster.read("runs").contains(" n2"));
    cluster.ok("down");
    assert!(times(&cluster).is_sorted_by(|a, b| a < b), "{}", cluster.read("runs"));
}

#[test]
fn a_time_that_was_missed_runs_late_once_and_runs_never_overlap() {
    let cluster = Cluster::generate("--nodes 1");
    let up = |schedule: &str| {
        let task = "mkdir running || echo overlap >>runs; echo $HM_SCHEDULED >>runs; sleep 1.2; rmdir running";
        run(cluster.command("up").env("TZ", "UTC").args([
            "--schedule",
            schedule,
            "--",
            "sh",
            "-c",
            task,
        ]))
        .succeeded();
    };
    up("* * * * * *");
    wait_until("two runs", || times(&cluster).len() >= 2);
    // The run under way is let finish.
    cluster.ok("down");
    assert!(!cluster.path("running").exists());

    // A schedule whose only time this year passes while nothing runs.
    let date = |format: &str| run(std::process::Command::new("date").args(["-u", format])).stdout;
    let (before, last) = (times(&cluster).len(), times(&cluster).pop().unwrap());
    let mut now = String::new();
    wait_until("a later second", || {
        now = date("+%FT%T%:z %-S %-M %-H %-d %-m *");
        now[..last.len()] > *last
    });
    let (missed, schedule) = now.split_once(' ').unwrap();
    for _ in 0..2 {
        up(schedule);
        wait_until("the late run", || times(&cluster).len() > before);
        wait_until("the next time", || cluster.node("n1")["job"]["next_run"].is_string());
        cluster.ok("down");
    }
    assert_eq!(times(&cluster)[before..], [missed]);
    assert!(!cluster.read("runs").contains("overlap"));
}
