//! The cluster parameters.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use super::algorithm::{Algorithm, Grouping};

/// What two nodes' files must agree on, as long as no leader has stamped a configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameters {
    pub cluster_id: String,
    pub size: u16,
    pub nodes: u32,
    pub positions: u32,
    pub names: u32,
    pub lease: Duration,
    pub algorithm: Algorithm,
    pub grouping: Option<Grouping>,
}

impl Parameters {
    /// The first way in which the other end's parameters differ from ours, in words.
    pub fn difference(&self, theirs: &Self) -> Option<String> {
        let described = |parameters: &Self| {
            [
                ("cluster_id", parameters.cluster_id.clone()),
                ("size", parameters.size.to_string()),
                ("number of nodes", parameters.nodes.to_string()),
                ("checksum of positions", format!("{:08x}", parameters.positions)),
                ("checksum of names", format!("{:08x}", parameters.names)),
                ("lease", format_duration(parameters.lease).to_string()),
                ("algorithm", parameters.algorithm.to_string()),
                ("groups setting", parameters.grouping.unwrap_or_default().to_string()),
            ]
        };
        let mut pairs = described(theirs).into_iter().zip(described(self));
        let ((what, theirs), (_, ours)) = pairs.find(|(theirs, ours)| theirs != ours)?;
        Some(format!("its {what} is {theirs}, not {ours}"))
    }
}
