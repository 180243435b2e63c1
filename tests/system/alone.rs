//! What needs the machine's processors to itself. Cargo runs one file of tests at a time.

use std::fs;

use hm_tests::Cluster;

#[test]
fn a_chain_of_sessions_is_gone_before_the_successor_starts() {
    let cluster = Cluster::generate("--size 1 --preempt true --hold-down 100ms");
    let link = r#"if (($1)); then setsid bash chain $(($1 - 1)) & wait; exit; fi
        exec 9<> <(:); while echo "$HM_TERM" >>terms; do read -r -t 0.002 -u 9; done"#;
    fs::write(cluster.path("chain"), link).unwrap();
    for _ in 0..2 {
        cluster.up_with("--stop-grace 0s", "[[ $HM_NODE = n6 ]] && n=900; exec bash chain ${n:-0}");
        let term = cluster.wait_written_above(cluster.wait_leader("n6") - 1);
        cluster.ok("kill-leader --signal stop");
        cluster.wait_written_above(term);
    }
}
