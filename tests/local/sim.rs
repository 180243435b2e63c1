//! `hmctl sim`. The simulator's own tests are in `proto`.

use hm_tests::Cluster;
use serde_json::json;

#[test]
fn the_papers_example_costs_what_the_paper_says() {
    let result = Cluster::empty().ok("sim --size 3 --detector=-2,3,0 --json --trace").json();
    let figures = ["leader", "steps", "messages", "phases"].map(|key| result[key].clone());
    assert_eq!(figures, [json!("n54"), json!(26), json!(165), json!([4, 66, 4, 91])]);
    assert_eq!(result["trace"].as_array().unwrap().len(), 165);
}

#[test]
fn dead_nodes_and_cut_links_are_gone_round() {
    let folder = Cluster::empty();
    for algorithm in ["honeycomb", "clustered-ring", "ring"] {
        let sim =
            format!("sim --algorithm {algorithm} --dead leader 1,0,1 --cut n53:n52 --detector n1");
        folder.ok(&sim).printed("n52 is elected by 51 nodes");
    }
    folder.ok("sim --size 1 --dead n1 n2 n3").printed("No leader");
    folder.ok("sim --algorithm ring --nodes 3 --fully-connected").printed("total        6");
    for wrong in [
        "--cut n1:n9:n2",
        "--cut n1:n54",
        "--dead n1 --detector n1",
        "--paper --faults",
        "--size 50 --detector all",
    ] {
        folder.hmctl(&format!("sim {wrong}")).exited(2);
    }
}

#[test]
fn the_papers_tables_are_printed_beside_ours() {
    Cluster::empty()
        .ok("sim --paper")
        .printed("4+66+4+91")
        .printed("165 / 167")
        .printed("518 / 518");
}

#[test]
fn a_campaign_reports_its_mix_and_a_seed_replays() {
    let folder = Cluster::empty();
    folder.ok("sim --faults --seeds 50").printed("50 seeds kept every promise");
    let replay = || folder.ok("sim --faults --seed 7 --trace").printed("Elected").stdout;
    assert_eq!(replay(), replay());
}
