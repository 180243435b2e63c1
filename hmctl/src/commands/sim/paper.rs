//! The papers' tables, with ours beside them.

use anstream::println;
use hm_proto::config::{Algorithm, Grouping};
use hm_proto::mesh::slots;
use hm_sim::papers::{self, ClusteredRow, HoneycombRow, Pair};
use hm_sim::single::Outcome;
use serde_json::json;

use super::args::Args;
use crate::view::table::table;

const COMPARED_SIZES: [u16; 6] = [1, 2, 3, 5, 10, 20];

pub fn run(args: &Args) {
    let seed = args.shape.seed.unwrap_or(0);
    let honeycomb: Vec<HoneycombRow> = (1..=8).map(papers::honeycomb).collect();
    let clustered =
        [Grouping::KMeans, Grouping::Random].map(|how| papers::clustered(how, seed)).concat();
    let compared =
        COMPARED_SIZES.map(|size| (size, Algorithm::ALL.map(|a| papers::failover(size, a, seed))));
    if args.json {
        let runs = compared.iter().flat_map(|(size, outcomes)| {
            Algorithm::ALL.iter().zip(outcomes).map(move |(algorithm, outcome)| {
                json!({ "size": size, "algorithm": algorithm.name(), "messages": outcome.messages(), "steps": outcome.steps })
            })
        });
        println!(
            "{:#}",
            json!({ "honeycomb": honeycomb, "clustered": clustered, "compared": runs.collect::<Vec<_>>() })
        );
        return;
    }
    println!(
        "\"A Novel Leader Election Algorithm for Honeycomb Mesh Networks\", Al-Refai and others"
    );
    println!(
        "Each cell is ours / the paper's. Ours is the worst run of its case.\n\n{}",
        first(&honeycomb)
    );
    println!(
        "\"A Distributed Ring Algorithm for Coordinator Election in Distributed Systems\", Naseera"
    );
    println!(
        "Each cell is ours / the paper's. Our ratio is of steps, and the paper's of times.\n\n{}",
        second(&clustered)
    );
    println!("The three algorithms on one mesh, with the leader dead and its neighbours detecting");
    println!("Each cell is messages over links, in steps.\n\n{}", comparison(&compared).trim_end());
}

fn beside(pair: Pair<u64>) -> String {
    format!("{} / {}", pair.ours, pair.paper)
}

fn first(rows: &[HoneycombRow]) -> String {
    let one = rows.iter().map(|row| {
        let phases = row.phases.map(|count| count.to_string()).join("+");
        let figures = [
            row.messages,
            row.steps_from_mid_ring,
            row.steps_from_anywhere,
            row.all_messages,
            row.all_steps,
        ];
        [row.size.to_string(), phases].into_iter().chain(figures.map(beside)).collect()
    });
    let header = [
        "\nSIZE",
        "ONE DETECTOR:\nBY PHASE",
        "\nMESSAGES",
        "STEPS FROM\nMID-RING",
        "STEPS FROM\nANYWHERE",
        "ALL DETECT:\nMESSAGES",
        "\nSTEPS",
    ];
    table(&header, one)
}

fn second(rows: &[ClusteredRow]) -> String {
    let row = |row: &ClusteredRow| {
        vec![
            row.nodes.to_string(),
            format!("{} {}", row.groups, row.grouping),
            beside(row.ring_messages),
            beside(row.clustered_messages),
            row.wake_ups.to_string(),
            format!("{} of {}", row.clustered_steps, row.ring_steps),
            format!("{:.2} / {:.2}", row.ratio.ours, row.ratio.paper),
        ]
    };
    table(
        &["NODES", "GROUPS", "RING", "CLUSTERED", "WAKE-UPS", "STEPS", "RATIO"],
        rows.iter().map(row),
    )
}

fn comparison(rows: &[(u16, [Outcome; 3])]) -> String {
    let row = |(size, outcomes): &(u16, [Outcome; 3])| {
        let cells =
            outcomes.iter().map(|outcome| format!("{} in {}", outcome.messages(), outcome.steps));
        [slots(*size).to_string()].into_iter().chain(cells).collect()
    };
    table(&["NODES", "HONEYCOMB", "CLUSTERED-RING", "RING"], rows.iter().map(row))
}
