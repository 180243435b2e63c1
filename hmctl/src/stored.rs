//! What local nodes have stored.

use std::path::Path;
use std::sync::Arc;

use hm_client::state::{self, PENDING_RELEASE_FILE, Stored};
use hm_proto::config::Stamp;
use hm_proto::topology::Configuration;

use crate::folder::Folder;

/// The newest that a leader has stamped.
pub fn newest_configuration(folder: &Folder) -> Option<(Stamp, Arc<Configuration>)> {
    let stamps = folder.node_folders().into_iter().filter_map(|own| match state::read(&own) {
        Ok(Some(Stored::Second(record))) if !record.stamp.is_seed() => Some((record.stamp, own)),
        _ => None,
    });
    let (stamp, own) = stamps.max()?;
    Some((stamp, state::read_configuration(&own, stamp.edition).ok()?))
}

/// Whether the node has begun duties whose release has not succeeded yet.
pub fn has_pending_release(state_dir: &Path) -> bool {
    state_dir.join(PENDING_RELEASE_FILE).exists()
}
