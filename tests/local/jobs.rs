//! Exactly one copy of the job.

use std::fs;
use std::process::{Command, Stdio};

use hm_tests::{
    Child, Cluster, Signal, children, descendants, is_alive, program, run, signal, wait_until,
};

/// The full run is `HM_TEST_FAULTS=200 cargo test mixed_faults`.
#[test]
fn a_stubborn_job_never_overlaps_through_mixed_faults() {
    let faults: usize = std::env::var("HM_TEST_FAULTS").map_or(16, |count| count.parse().unwrap());
    let cluster = Cluster::start("--hold-down 100ms --preempt true");
    for nth in 0..faults {
        let (leader, term) = cluster.leader();
        cluster.wait_written_above(term - 1);
        let node = cluster.node(&leader);
        let watchdog = || children(node["pid"].as_i64().unwrap() as i32).first().copied();
        // The order shifts with each pass, so that every fault follows every other.
        match nth * (1 + 2 * (nth / 8 % 4)) % 8 {
            0 => drop(cluster.ok(&format!("kill {leader}"))),
            1 => drop(cluster.ok(&format!("kill --signal stop {leader}"))),
            2 => drop(cluster.ok(&format!("kill --signal term {leader}"))),
            3 => drop(cluster.ok(&format!("drain {leader}"))),
            4 => watchdog().into_iter().for_each(|pid| signal(pid, Signal::KILL)),
            5 => {
                watchdog().into_iter().for_each(|pid| signal(pid, Signal::STOP));
                cluster.ok(&format!("drain {leader}"));
            }
            // It loses its majority until its job has been killed: half fall silent, or vanish.
            cut => {
                let job = descendants(node["pid"].as_i64().unwrap() as i32);
                let half: Vec<usize> =
                    (1..=54).filter(|n| format!("n{n}") != leader).take(27).collect();
                cluster.strike(&half, if cut == 6 { Signal::STOP } else { Signal::KILL });
                wait_until("the job to be killed", || !job.iter().copied().any(is_alive));
                cluster.up();
            }
        }
        cluster.wait_written_above(term);
        // Bringing everything back is a fault too: the highest node preempts the new leader.
        cluster.ok(&format!("start {leader}"));
        cluster.ok(&format!("undrain {leader}"));
        cluster.up();
    }
    assert!(cluster.written().len() > faults);
}

#[test]
fn the_whole_tree_ends_however_its_daemon_does() {
    for how in ["kill", "stop", "term"] {
        let cluster = Cluster::start("--size 1");
        cluster.wait_written_above(0);
        let tree = descendants(cluster.pid("n6"));
        assert!(tree.len() >= 4, "a watchdog, the job, its child and its grandchild");
        cluster.ok(&format!("kill-leader --signal {how}"));
        // The first is the watchdog, which exits last.
        assert!(!tree[1..].iter().copied().any(is_alive), "{how}");
    }
}

#[test]
fn a_job_of_a_thousand_processes_does_not_overlap_either() {
    let cluster = Cluster::generate("--size 1");
    let crowd =
        r#"if [[ $HM_NODE = n6 ]]; then for _ in {1..1000}; do sleep 1000 & done; touch ready; fi"#;
    let writer = r#"exec 9<> <(:); while echo "$HM_TERM" >>terms; do read -r -t 0.002 -u 9; done"#;
    cluster.up_with("--stop-grace 0s", &format!("({writer}) & {crowd}; wait"));
    wait_until("the crowd", || cluster.path("ready").exists());
    let (_, term) = cluster.leader();
    cluster.ok("kill-leader --signal stop");
    cluster.wait_written_above(term);
}

#[test]
fn a_slow_job_gets_its_two_seconds_and_its_successor_waits() {
    // The shell at the top dies at once. The worker below it is the one that needs the time.
    let script = r#"(
        trap 'echo "stopping $HM_NODE" >>events; sleep 2 && echo "stopped $HM_NODE" >>events; exit' TERM
        echo "started $HM_NODE" >>events; sleep 1000 & wait
    ); :"#;
    let cluster = Cluster::generate("");
    cluster.up_with("", script);
    for (nth, command) in ["kill-leader --signal term", "drain n53", "down"].into_iter().enumerate()
    {
        wait_until("the job", || cluster.read("events").matches("started").count() > nth);
        cluster.ok(command);
    }
    let term = |node| format!("started {node}\nstopping {node}\nstopped {node}\n");
    assert_eq!(cluster.read("events"), ["n54", "n53", "n52"].map(term).concat());
}

#[test]
fn a_job_gets_its_words_and_variables_and_its_output_and_exit_reach_the_log() {
    let cluster = Cluster::generate("--size 1");
    let script = r#"echo "$HM_NODE $HM_TERM [$0]"; seq 3000; echo oops >&2; until [[ -e quit-$HM_NODE ]]; do sleep 0.02; done; exit 3"#;
    run(cluster
        .command("up -- bash -c")
        .env("HM_LOG_LEVEL", "warn")
        .args([script, "$(two) words"]))
    .succeeded();
    let (_, term) = cluster.leader();
    cluster.wait_log("n6", &format!("job: n6 {term} [$(two) words]"));
    cluster.wait_log("n6", "job: oops");
    assert_eq!(cluster.log("n6").matches("job: ").count(), 3002);
    cluster.ok("status").printed("job running");
    assert_eq!(cluster.node("n5")["job"]["running"], false);

    fs::write(cluster.path("quit-n6"), "").unwrap();
    cluster.wait_log("n6", "job ended: exit status: 3");
}

#[test]
fn a_job_that_fails_at_once_makes_its_node_back_off() {
    let cluster = Cluster::generate("--size 1 --hold-down 5m");
    cluster.up_with("", "[[ $HM_NODE != n6 ]] && exec sleep 1000");
    cluster.wait_leader("n5");
    assert_eq!(cluster.node("n6")["ineligible"], "backing-off");
    cluster.ok("status").printed("backing off").printed("job: exit status: 1");
}

#[test]
fn a_job_that_cannot_be_found_is_an_error_at_start() {
    let cluster = Cluster::generate("--size 1");
    run(cluster.hmnode("n1").args(["--", "echo hello"])).exited(2).complained("separate words");
    cluster.hmctl("up -- ./no-such-job").exited(2).complained("the job cannot be found");
    cluster.hmctl("status").exited(1).printed("no node answers");
}

#[test]
fn a_program_with_an_embedded_node_is_told_when_leadership_begins_and_ends() {
    let cluster = Cluster::generate("--size 1 --hold-down 100ms");
    cluster.ok("up");
    cluster.ok("kill n6");
    let mut example = Command::new(program("embedded"));
    example.current_dir(cluster.dir()).args(["topology.toml", "n6", "nodes/n6"]);
    let mut example = Child::spawn(example.stdout(Stdio::piped()));
    let lines = example.lines();
    let expect = |text: String| lines.find(&text, |line| line.starts_with(&text));

    let term = cluster.wait_leader("n6");
    expect(format!("leading with term {term}"));
    cluster.ok("drain n6").printed("n5 leads");
    expect(format!("term {term} is over: Handover"));

    cluster.ok("undrain n6");
    let term = cluster.wait_leader("n6");
    cluster.ok("kill n1 n3 n5");
    expect(format!("term {term} is over: Lapse"));
}
