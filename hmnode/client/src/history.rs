//! Past changes of leader: what nodes tell each other of them, and the file that each keeps.
//!
//! No node sees all of a change. The old leader knows why it went, its peers know when, and a node
//! that was away knows only that it has. So each keeps its own account, and accounts are merged.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use hm_proto::types::Term;
use serde::{Deserialize, Serialize};

/// The older and the newer file in a state folder. Each line is an [`Entry`].
const FILES: [&str; 2] = ["history.1", "history"];
/// About 600 changes. The newer file then becomes the older.
const MAX_FILE_BYTES: u64 = 128 << 10;
/// Only this much of a file's end is read. A node never lets one grow so large, but something else may.
const MAX_READ_BYTES: u64 = 2 * MAX_FILE_BYTES;

/// Why a leadership ended. Of two guesses, the later cause here is the better informed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// No node that is left was running then.
    Unknown,
    Silence,
    /// Its connections closed with no word.
    Crash,
    /// The rest are the leader's own word.
    Stop,
    Drain,
    Transfer,
    Preemption,
    Removal,
    FailedCheck,
    /// Its job ended, or a hook or an address failed.
    FailedDuty,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "unknown",
            Self::Silence => "silence",
            Self::Crash => "crash",
            Self::Stop => "orderly stop",
            Self::Drain => "drain",
            Self::Transfer => "transfer",
            Self::Preemption => "preemption",
            Self::Removal => "removal",
            Self::FailedCheck => "failed check",
            Self::FailedDuty => "failed duty",
        })
    }
}

/// Times are in microseconds since 1970, by the clock of the node that saw them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub leader: String,
    pub term: Term,
    /// The last sign that it led.
    pub at_us: Option<u64>,
    pub cause: Cause,
    pub detail: Option<String>,
}

impl Ending {
    /// Of two accounts, that with the greater is believed. The leader's own word beats any guess: to
    /// its peers, a leader whose connections are reset looks like one that has crashed.
    pub fn merit(&self) -> (bool, Cause, bool) {
        let has_detail = self.detail.is_some();
        (self.cause > Cause::Crash || has_detail, self.cause, has_detail)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub leader: String,
    pub term: Term,
    pub at_us: u64,
    /// `None` for a cluster's first leader.
    pub after: Option<Ending>,
    /// From the old leader's last sign until the new one's first, on one node's clock.
    pub gap_us: Option<u64>,
}

impl Change {
    /// Takes in another account of the same change, and says whether that had anything to add.
    pub fn merge(&mut self, other: Self) -> bool {
        let (before, old_term) = (self.clone(), |it: &Self| it.after.as_ref().map(|it| it.term));
        self.at_us = self.at_us.min(other.at_us);
        if old_term(&other) > old_term(self) {
            (self.after, self.gap_us) = (other.after, other.gap_us);
        } else if old_term(&other) == old_term(self) {
            // A node that was held up reads the old leader's last sign and the new one's first together.
            let worth = |it: &Self| {
                let (after, gap) = (it.after.as_ref()?, it.gap_us?);
                Some((after.cause > Cause::Silence, Reverse(after.at_us? + gap)))
            };
            let is_better = worth(&other) > worth(self);
            if let (Some(ours), Some(theirs)) = (&mut self.after, other.after) {
                if is_better {
                    (ours.at_us, self.gap_us) = (theirs.at_us, other.gap_us);
                }
                if theirs.merit() > ours.merit() {
                    (ours.cause, ours.detail) = (theirs.cause, theirs.detail);
                }
            }
        }
        (&self.after, self.gap_us) != (&before.after, before.gap_us)
    }

    /// The cause in words, with any detail.
    pub fn why(&self) -> String {
        match &self.after {
            None => "first leader".into(),
            Some(Ending { cause, detail: Some(detail), .. }) => format!("{cause} ({detail})"),
            Some(Ending { cause, .. }) => cause.to_string(),
        }
    }

    pub fn gap_ms(&self) -> Option<f64> {
        self.gap_us.map(|gap| gap.div_ceil(100) as f64 / 10.0)
    }
}

/// The names carry the format's number. A line that is none of these is passed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// No leader has followed it yet.
    #[serde(rename = "ending-1")]
    Ending(Ending),
    #[serde(rename = "change-1")]
    Change(Change),
}

/// The oldest first.
pub fn read(folder: &Path) -> Vec<Entry> {
    let files = FILES.map(|file| read_end(&folder.join(file)).unwrap_or_default());
    let lines = files.iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n'));
    lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

fn read_end(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe or a device has no length, and is not opened.
    let length = fs::metadata(path)?.len();
    let mut bytes = Vec::new();
    if length > 0 {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(length.saturating_sub(MAX_READ_BYTES)))?;
        file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub fn append(folder: &Path, entries: &[Entry]) -> io::Result<()> {
    let [older, newer] = FILES.map(|file| folder.join(file));
    if fs::metadata(&newer).is_ok_and(|it| it.len() > MAX_FILE_BYTES) {
        fs::rename(&newer, older)?;
    }
    // Each line begins with its break, so that a torn one spoils no other.
    let lines =
        entries.iter().map(|entry| serde_json::to_string(entry).map(|line| format!("\n{line}")));
    let mut file = File::options().append(true).create(true).open(newer)?;
    file.write_all(lines.collect::<Result<String, _>>()?.as_bytes())?;
    file.sync_data()
}

/// One account of each change, the oldest first.
pub fn merged(entries: impl IntoIterator<Item = Entry>) -> Vec<Change> {
    let mut changes: BTreeMap<(Term, String), Change> = BTreeMap::new();
    for entry in entries {
        let Entry::Change(change) = entry else { continue };
        changes.entry((change.term, change.leader.clone())).or_insert(change.clone()).merge(change);
    }
    changes.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_opens_past_a_torn_line_and_its_accounts_merge() {
        let changes = merged(read("testdata".as_ref()));
        let [first, second] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!((first.why(), first.gap_ms()), ("first leader".into(), None));
        assert_eq!((second.at_us, second.gap_ms()), (1_800_000_060_000_000, Some(0.4)));
        assert_eq!(second.why(), "failed check (exit status: 1)");
    }
}
