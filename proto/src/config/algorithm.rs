//! The choice of election.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[default]
    Honeycomb,
    ClusteredRing,
    Ring,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::Honeycomb, Self::ClusteredRing, Self::Ring];

    pub fn name(self) -> &'static str {
        match self {
            Self::Honeycomb => "honeycomb",
            Self::ClusteredRing => "clustered-ring",
            Self::Ring => "ring",
        }
    }

    /// What its four phases are called. An empty name marks a phase that it does not have.
    pub fn phases(self) -> [&'static str; 4] {
        match self {
            Self::Honeycomb => ["inform", "ring", "result", "announce"],
            Self::ClusteredRing => ["wake", "group", "leaders", "circulate"],
            Self::Ring => ["", "ring", "", "circulate"],
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|a| a.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or("the algorithms are honeycomb, clustered-ring and ring")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grouping {
    #[default]
    KMeans,
    Random,
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::KMeans { "k-means" } else { "random" })
    }
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |grouping: &Self| grouping.to_string().eq_ignore_ascii_case(text.trim());
        [Self::KMeans, Self::Random].into_iter().find(named).ok_or("groups are k-means or random")
    }
}
