//! What local nodes have stored.

use std::fs;
use std::sync::Arc;

use hm_client::state::{self, Stored};
use hm_proto::config::Stamp;
use hm_proto::topology::Configuration;

use crate::folder::Folder;

/// The newest that a leader has stamped.
pub fn newest_configuration(folder: &Folder) -> Option<(Stamp, Arc<Configuration>)> {
    let folders = fs::read_dir(folder.nodes()).ok()?.flatten().map(|entry| entry.path());
    let stamps = folders.filter_map(|own| match state::read(&own) {
        Ok(Some(Stored::Second(record))) if !record.stamp.is_seed() => Some((record.stamp, own)),
        _ => None,
    });
    let (stamp, own) = stamps.max()?;
    Some((stamp, state::read_configuration(&own, stamp.edition).ok()?))
}
