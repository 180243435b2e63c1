//! Whether a higher ID takes over from a leader.

use std::fmt;
use std::str::FromStr;

/// The topology's `preempt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Preempt {
    /// Unless the leader has work: a node that has been away may hold stale data.
    #[default]
    Auto,
    Always,
    Never,
}

impl fmt::Display for Preempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Always => "true",
            Self::Never => "false",
        })
    }
}

impl FromStr for Preempt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |choice: &Self| choice.to_string().eq_ignore_ascii_case(text.trim());
        let found = [Self::Auto, Self::Always, Self::Never].into_iter().find(named);
        found.ok_or("write \"auto\", true or false")
    }
}
