//! No state of the log, and no output of the job, ends a node.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use hm_tests::http::get;
use hm_tests::{Child, Cluster, Lines, wait_until};

const CHATTY: [&str; 4] =
    ["--", "bash", "-c", "while seq 2000; do echo >>rounds; sleep 0.01; done"];

/// Starts n6 with a job that prints, and waits until it has dropped lines and its job goes on.
fn leads_and_drops_lines(cluster: &Cluster, node: &mut Command) -> Child {
    let port = cluster.ports.http(6);
    let node = Child::spawn(node.arg(format!("--http=127.0.0.1:{port}")).args(CHATTY));
    wait_until("dropped lines", || {
        let metrics = get(port, "/metrics").unwrap_or_default().1;
        let count =
            metrics.lines().find_map(|line| line.strip_prefix("hm_log_lines_dropped_total "));
        count.is_some_and(|count| count != "0")
    });
    let rounds = cluster.read("rounds").len();
    wait_until("the job to go on", || cluster.read("rounds").len() > rounds + 2);
    cluster.wait_leader("n6");
    node
}

#[test]
fn a_full_disk_a_closed_pipe_or_a_size_limit_costs_only_lines() {
    let cluster = Cluster::without_top();
    let full = File::options().write(true).open("/dev/full").unwrap();
    let (_, closed) = std::io::pipe().unwrap();
    let limited = File::create(cluster.path("limited")).unwrap();
    let cases: [(Stdio, &str); 3] =
        [(full.into(), "unlimited"), (closed.into(), "unlimited"), (limited.into(), "65536")];
    for (log, limit) in cases {
        let mut node = cluster.hmnode_under(&["prlimit", &format!("--fsize={limit}")], "n6");
        let mut node = leads_and_drops_lines(&cluster, node.stderr(log));
        hm_tests::signal(node.pid(), hm_tests::Signal::TERM);
        assert!(node.wait().success());
    }
}

#[test]
fn a_log_that_stalls_holds_up_no_job_and_is_told_what_it_missed() {
    let cluster = Cluster::without_top();
    let (reader, writer) = std::io::pipe().unwrap();
    let _node = leads_and_drops_lines(&cluster, cluster.hmnode("n6").stderr(writer));
    Lines::of(reader).find("the count", |line| line.contains("lines were dropped"));
}

#[test]
fn a_local_log_is_bounded() {
    let cluster = Cluster::generate("--size 1");
    cluster.up_with("", "yes $(printf %01000d 0) | head -n 30000; echo the end; exec sleep 1000");
    cluster.wait_log("n6", "job: the end");
    let files = fs::read_dir(cluster.path("nodes/n6")).unwrap();
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 9 << 20, "{bytes}");
}

#[test]
fn a_log_file_is_followed_through_a_link_and_one_that_would_hang_is_refused() {
    let cluster = Cluster::without_top();
    hm_tests::run(Command::new("mkfifo").arg(cluster.path("pipe"))).succeeded();
    hm_tests::run(cluster.hmnode("n6").arg("--log-file=pipe")).exited(2).complained("a log file");

    fs::write(cluster.path("real"), vec![b'\n'; 4 << 20]).unwrap();
    std::os::unix::fs::symlink("real", cluster.path("link")).unwrap();
    let _node = Child::spawn(cluster.hmnode("n6").arg("--log-file=link"));
    wait_until("a new file", || cluster.read("real").contains("n6 starts"));
    assert!(cluster.path("link").is_symlink() && cluster.read("real.1").len() == 4 << 20);
}
