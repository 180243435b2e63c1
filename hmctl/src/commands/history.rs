//! `hmctl history`.

use anstream::{print, println};
use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use hm_client::history::{self, Change, Entry};
use hm_client::json::ChangeJson;
use hm_proto::random::Random;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cluster::{ANSWER_LIMIT, Cluster};
use crate::view::table::table;
use crate::view::{plural, warn};

/// A majority has seen each change, so this many, drawn at random, are all but certain to have it.
const ENOUGH: usize = 32;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(cluster: &Cluster, args: &Args) -> Result<()> {
    let (changes, answers) = gather(cluster).await;
    let count = cluster.topology.nodes.len();
    let quorum = cluster.topology.settings.mesh.quorum();
    if answers == 0 {
        bail!("no node answers, and none keeps its state in this folder; see `hmctl status`");
    } else if answers < quorum.min(ENOUGH) {
        warn(format!(
            "only {answers} of {} answered, so changes may be missing",
            plural(count, "node")
        ));
    }
    if args.json {
        println!(
            "{}",
            serde_json::to_string_pretty(&changes.iter().map(json).collect::<Vec<_>>())?
        );
    } else if changes.is_empty() {
        println!("No node has seen a leader begin");
    } else {
        print!("{}", table(&["WHEN", "TERM", "FROM", "TO", "GAP", "WHY"], changes.iter().map(row)));
    }
    Ok(())
}

/// Every change that the nodes know of, the oldest first, and how many nodes were heard.
pub async fn gather(cluster: &Cluster) -> (Vec<Change>, usize) {
    let mut order: Vec<usize> = (0..cluster.topology.nodes.len()).collect();
    Random::new(cluster.digest).shuffle(&mut order);
    let asks = stream::iter(order).map(|index| async move {
        let node = &cluster.topology.nodes[index];
        let asked = async { cluster.connect(node).await?.history(ANSWER_LIMIT * 5).await };
        let stored =
            || Some(history::read(&cluster.folder.node(&node.name))).filter(|it| !it.is_empty());
        asked.await.ok().or_else(stored)
    });
    let answers = asks.buffer_unordered(ENOUGH).filter_map(std::future::ready).take(ENOUGH);
    let answers: Vec<Vec<Entry>> = answers.collect().await;
    let count = answers.len();
    (history::merged(answers.into_iter().flatten()), count)
}

pub fn json(change: &Change) -> ChangeJson<'_> {
    let after = change.after.as_ref();
    ChangeJson {
        time: format!("{:.6}", time(change)),
        term: change.term,
        from: after.map(|it| it.leader.as_str()),
        to: &change.leader,
        cause: after.map(|it| it.cause),
        detail: after.and_then(|it| it.detail.as_deref()),
        gap_ms: change.gap_ms(),
    }
}

fn row(change: &Change) -> Vec<String> {
    vec![
        time(change).to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string(),
        change.term.to_string(),
        change.after.as_ref().map(|it| it.leader.clone()).unwrap_or_default(),
        change.leader.clone(),
        change.gap_ms().map(|gap| format!("{gap} ms")).unwrap_or_default(),
        change.why(),
    ]
}

fn time(change: &Change) -> Timestamp {
    Timestamp::from_microsecond(change.at_us as i64).unwrap_or_default()
}
