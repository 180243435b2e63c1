//! The flags that choose a mesh and an election, for `generate` and `sim`.

use anyhow::Result;
use clap::value_parser;
use hm_proto::config::{Algorithm, Grouping};
use hm_proto::mesh::{MAX_NODES, MAX_SIZE, Mesh};
use hm_proto::topology::{IdOrder, Settings};

use crate::failure::refuse;

const DEFAULT_SIZE: u16 = 3;

/// Which mesh, and which election.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Shape {
    /// A whole mesh of 6 × T × T nodes [default: 3]
    #[arg(long, value_name = "T", value_parser = value_parser!(u16).range(1..=i64::from(MAX_SIZE)))]
    pub size: Option<u16>,

    /// Any number of nodes, on the smallest mesh that fits
    #[arg(long, value_name = "N", conflicts_with = "size")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_NODES as i64))]
    pub nodes: Option<u32>,

    /// honeycomb, clustered-ring or ring [default: honeycomb]
    #[arg(long, value_name = "A")]
    pub algorithm: Option<Algorithm>,

    /// How clustered-ring forms its groups: k-means or random [default: k-means]
    #[arg(long, value_name = "HOW")]
    pub groups: Option<Grouping>,

    /// The order of the IDs [default: rows]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub ids: Option<Ids>,

    /// Makes all that is shuffled repeatable
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ids {
    Rows,
    Reversed,
    Shuffled,
}

impl Shape {
    /// The mesh that was asked for, if one was.
    pub fn chosen_mesh(&self) -> Option<Mesh> {
        self.size.map(Mesh::whole).or(self.nodes.map(|nodes| Mesh::with_nodes(nodes as usize)))
    }

    pub fn mesh(&self) -> Mesh {
        self.chosen_mesh().unwrap_or_else(|| Mesh::whole(DEFAULT_SIZE))
    }

    pub fn applied_to(&self, settings: Settings) -> Result<Settings> {
        let algorithm = self.algorithm.unwrap_or(settings.algorithm);
        if self.groups.is_some() && algorithm != Algorithm::ClusteredRing {
            refuse!(
                "only clustered-ring has groups; add --algorithm clustered-ring, or drop --groups"
            );
        }
        Ok(Settings { algorithm, grouping: self.groups.unwrap_or(settings.grouping), ..settings })
    }

    pub fn id_order(&self, default_seed: u64) -> IdOrder {
        match self.ids {
            None | Some(Ids::Rows) => IdOrder::Rows,
            Some(Ids::Reversed) => IdOrder::Reversed,
            Some(Ids::Shuffled) => IdOrder::Shuffled(self.seed.unwrap_or(default_seed)),
        }
    }
}
