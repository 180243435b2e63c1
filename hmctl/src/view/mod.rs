//! How results look.

pub mod json;
mod map;
pub mod page;
pub mod status;
pub mod style;
pub mod table;
mod zones;

use std::fmt::Display;
use std::time::Duration;

use hm_proto::topology::Topology;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A longer list of names is cut short.
const NAMES_SHOWN: usize = 12;

pub fn warn(text: impl Display) {
    let style = style::WARN;
    anstream::eprintln!("{style}warning:{style:#} {text}");
}

/// On standard error, and only if that is a terminal.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:32} {human_pos}/{human_len} {msg} ({elapsed})");
    let bar = ProgressBar::new(length).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.expect("the template is valid"))
}

/// To a tenth of a millisecond.
pub fn millis(span: Duration) -> f64 {
    (span.as_secs_f64() * 1e4).round() / 10.0
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn names(topology: &Topology, indices: &[usize]) -> String {
    let shown: Vec<&str> =
        indices.iter().take(NAMES_SHOWN).map(|&i| topology.nodes[i].name.as_str()).collect();
    match indices.len() - shown.len() {
        0 => shown.join(" "),
        more => format!("{} and {more} more", shown.join(" ")),
    }
}
