//! The flags of `hmctl sim`.

use std::path::PathBuf;

use crate::shape::Shape;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  hmctl sim --detector=-2,3,0 --trace     the first paper's example, message by message
  hmctl sim --size 10 --dead leader       a failover's election among 600 nodes
  hmctl sim --faults --seed 7 --trace     one run of faults, event by event")]
pub struct Args {
    #[command(flatten)]
    pub(super) shape: Shape,

    /// A node that notices the failure, or `all`; may be repeated [default: the dead leader's
    /// neighbours, or else the middle of ring 1]
    #[arg(long, value_name = "NODE", num_args = 1.., conflicts_with = "mode")]
    pub(super) detector: Vec<String>,

    /// A dead node, or `leader` for the highest ID; may be repeated
    #[arg(long, value_name = "NODE", num_args = 1.., conflicts_with = "mode")]
    pub(super) dead: Vec<String>,

    /// A cut link, by its two ends; may be repeated
    #[arg(long, value_name = "NODE:NODE", num_args = 1.., conflicts_with = "mode")]
    pub(super) cut: Vec<String>,

    /// Run a ring algorithm as its paper does, with every node able to reach every other
    #[arg(long, conflicts_with_all = ["mode", "cut"])]
    pub(super) fully_connected: bool,

    /// Print each message, or with --faults each event
    #[arg(long, conflicts_with_all = ["paper", "exhaustive", "seeds"])]
    pub(super) trace: bool,

    /// Also write a web page that plays the election, as one file
    #[arg(long, value_name = "FILE", conflicts_with = "mode")]
    pub(super) html: Option<PathBuf>,

    /// Print both papers' figures beside ours, and compare the three algorithms
    #[arg(long, group = "mode", conflicts_with_all = ["size", "nodes", "algorithm", "groups", "ids"])]
    pub(super) paper: bool,

    /// Run seeded campaigns of faults against the whole protocol
    #[arg(long, group = "mode", conflicts_with_all = ["groups", "ids"])]
    pub(super) faults: bool,

    /// With --faults: how many seeds to run, from --seed on [default: 10000, or 1 with --seed]
    #[arg(long, value_name = "N", requires = "faults", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) seeds: Option<u64>,

    /// Check every schedule of the lease on three nodes, within bounds (takes minutes)
    #[arg(long, group = "mode", conflicts_with_all = ["size", "nodes", "algorithm", "groups", "ids", "seed"])]
    pub(super) exhaustive: bool,

    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}
