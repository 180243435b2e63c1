//! The file in the state folder that says since when the node has had its schedule.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hm_cli::schedule::{self, InForce, Schedule, Timetable, Zone};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::state_file::replace;

const FILE: &str = "schedule";
const FORMAT: u64 = 1;
/// Several times the longest record, in which every field lists all its values.
const MAX_BYTES: u64 = 4096;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    format: u64,
    /// The line's meaning and the zone's rules, or `None` since the schedule was taken away.
    schedule: Option<(String, u32)>,
    #[serde(flatten)]
    in_force: InForce,
}

/// Notes which schedule the node has been started with, if any. The folder must be locked.
pub fn open(folder: &Path, schedule: Option<&Schedule>) -> io::Result<Option<Timetable>> {
    let path = folder.join(FILE);
    let Some(schedule) = schedule else {
        if path.exists() {
            update(&path, None);
        }
        return Ok(None);
    };
    let zone = Zone::system().map_err(io::Error::other)?;
    let in_force = update(&path, Some((schedule.meaning().into(), zone.status().rules)));
    Ok(Some(Timetable::new(schedule.clone(), zone, in_force)))
}

/// A file that is damaged or cannot be written costs at most one late run, so the node still starts.
fn update(path: &Path, schedule: Option<(String, u32)>) -> InForce {
    let now = schedule::now();
    let is_first = match read(path) {
        // A time in the future was noted by a clock that has since been put right.
        Some(stored) if stored.schedule == schedule && stored.in_force.since <= now => {
            return stored.in_force;
        }
        stored => stored.is_none(),
    };
    let in_force = InForce { since: now, is_first };
    let record = Record { format: FORMAT, schedule, in_force };
    let json = serde_json::to_string(&record).expect("a record is plain data");
    if let Err(error) = replace(path, format!("{json}\n").as_bytes()) {
        warn!("cannot note the schedule in {}: {error}", path.display());
    }
    in_force
}

fn read(path: &Path) -> Option<Record> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok().filter(|record: &Record| record.format == FORMAT)
}
