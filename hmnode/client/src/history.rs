//! The files in which a node keeps its account of past changes of leader.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

pub use hm_proto::history::{Cause, Change, Entry, merged};

/// The older and the newer file in a state folder. Each line is an [`Entry`].
const FILES: [&str; 2] = ["history.1", "history"];
/// About 600 changes. The newer file then becomes the older.
const MAX_FILE_BYTES: u64 = 128 << 10;
/// Only this much of a file's end is read. A node never lets one grow so large, but something else may.
const MAX_READ_BYTES: u64 = 2 * MAX_FILE_BYTES;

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
