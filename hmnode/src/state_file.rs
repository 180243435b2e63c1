//! The state folder: one lock, and one record that outlives the process.
//!
//! The record is a line of JSON padded with spaces, then its CRC-32 on a line: 512 bytes in all. It
//! is overwritten in place. A disk writes one sector whole or not at all, a sync needs no journal
//! commit, and a full disk is no obstacle. Anything else that happens to it fails the checksum.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use hm_proto::lease::{Claimant, Promisee, Stored};
use hm_proto::mesh::Position;
use hm_proto::types::Term;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The record's name in a state folder.
pub const STATE_FILE: &str = "state";
pub(crate) const LOCK_FILE: &str = "lock";
const FORMAT: u64 = 1;
const RECORD_BYTES: usize = 512;
/// Eight hexadecimal digits and a newline.
const CHECKSUM_BYTES: usize = 9;

/// Whose state it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub cluster_id: String,
    /// The checksum of the mesh, which fixes what a majority is.
    pub positions: u32,
    pub node: Position,
    /// The checksum of the node's name. It matters only to a restamp, when positions tell nothing.
    pub name: u32,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u64,
    stamp: Stamp,
    term: Term,
    owner: Option<Claimant>,
    /// With the length of its lease in nanoseconds.
    promisee: Option<(Claimant, u64)>,
    drained: bool,
    short_spells: u8,
}

pub(crate) struct StateFile {
    path: PathBuf,
    stamp: Stamp,
    exists: bool,
    _lock: File,
}

impl StateFile {
    /// Locks the folder and reads what it holds. With `restamp`, state from before a change of the
    /// cluster's positions is taken over.
    pub fn open(folder: &Path, stamp: Stamp, restamp: bool) -> Result<(Self, Stored), Error> {
        let lock = lock(folder)?;
        let path = folder.join(STATE_FILE);
        let mut record = read(&path)?;
        if let Some(record) = &mut record {
            check_stamp(&path, &record.stamp, &stamp, restamp)?;
            // A new node is given a copy of an old one's state for the sake of its term only.
            if record.stamp.positions != stamp.positions && record.stamp.name != stamp.name {
                (record.drained, record.short_spells) = (false, 0);
            }
        }
        let file = Self { path, stamp, exists: record.is_some(), _lock: lock };
        let stored =
            record.map(|Record { term, owner, promisee, drained, short_spells, .. }| {
                let promisee = promisee.map(|(claimant, lease)| Promisee {
                    claimant,
                    lease: Duration::from_nanos(lease),
                });
                Stored { term, owner, promisee, drained, short_spells }
            });
        Ok((file, stored.unwrap_or_default()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns once the state is on the disk. The file is opened by name each time, so that a
    /// write to one that has been deleted fails.
    pub fn write(&mut self, stored: &Stored) -> io::Result<()> {
        let bytes = self.encode(stored);
        if std::mem::take(&mut self.exists) {
            let written = OpenOptions::new().write(true).open(&self.path).and_then(|mut file| {
                file.write_all(&bytes)?;
                file.sync_data()
            });
            self.exists = !written.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
            return written;
        }
        let mut file = AtomicWriteFile::open(&self.path)?;
        file.write_all(&bytes)?;
        file.commit()?;
        // The folder may be new too. If its parent cannot be read, someone else made it earlier.
        if let Ok(parent) = File::open(self.path.with_file_name("..")) {
            _ = parent.sync_all();
        }
        self.exists = true;
        Ok(())
    }

    fn encode(&self, stored: &Stored) -> Vec<u8> {
        let Stored { term, owner, promisee, drained, short_spells } = *stored;
        let promisee =
            promisee.map(|promisee| (promisee.claimant, promisee.lease.as_nanos() as u64));
        let stamp = self.stamp.clone();
        let record = Record { format: FORMAT, stamp, term, owner, promisee, drained, short_spells };
        let mut bytes = serde_json::to_vec(&record).expect("a record is plain data");
        let room = RECORD_BYTES - CHECKSUM_BYTES - 1;
        assert!(bytes.len() <= room, "a record fits one sector");
        bytes.resize(room, b' ');
        bytes.push(b'\n');
        bytes.extend(checksum(&bytes).bytes());
        bytes
    }
}

/// The term in a state folder, or `None` if nothing is stored there yet.
pub fn stored_term(folder: &Path) -> Result<Option<Term>, Error> {
    Ok(read(&folder.join(STATE_FILE))?.map(|record| record.term))
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:08x}\n", crc32fast::hash(bytes))
}

fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join(LOCK_FILE);
    // NFS locks only a file that is open for writing. Elsewhere reading is enough, so a node whose
    // disk has turned read-only still starts and routes.
    let opened = fs::create_dir_all(folder)
        .and_then(|()| File::options().append(true).create(true).open(&path))
        .or_else(|error| File::open(&path).map_err(|_| error));
    match opened.map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file)) {
        Ok(file) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::file(
            folder,
            "this state folder is in use by a running node",
            "stop that node, or give this one a folder of its own",
        )),
        Err(TryLockError::Error(error)) => {
            Err(Error::file(folder, error, "give a state folder that this user can write"))
        }
    }
}

fn read(path: &Path) -> Result<Option<Record>, Error> {
    let mut bytes = Vec::new();
    match File::open(path)
        .and_then(|file| file.take(4 * RECORD_BYTES as u64).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::file(path, error, "let this user read it")),
        Ok(_) => {}
    }
    let damaged = || {
        let remedy = "delete it, and the node rejoins with empty state \
                      (on one node at a time: if a majority forget a term, terms can fall)";
        Error::file(path, "the state file is damaged", remedy)
    };
    let (json, sum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_BYTES));
    if sum != checksum(json).as_bytes() {
        return Err(damaged());
    }
    let record: serde_json::Value = serde_json::from_slice(json).map_err(|_| damaged())?;
    if record["format"] != FORMAT {
        let problem =
            format!("it has format {}, and this release reads {FORMAT}", record["format"]);
        return Err(Error::file(path, problem, "use a later release"));
    }
    serde_json::from_value(record).map(Some).map_err(|_| damaged())
}

fn check_stamp(path: &Path, found: &Stamp, ours: &Stamp, restamp: bool) -> Result<(), Error> {
    const OWN_FOLDER: &str = "give this node its own state folder";
    let (problem, remedy) = if found.cluster_id != ours.cluster_id {
        (format!("this state belongs to another cluster, {}", found.cluster_id), OWN_FOLDER)
    } else if found.positions != ours.positions && !restamp {
        let remedy = "stop every node of the old mesh, then start this one once with --restamp";
        ("the cluster's positions have changed since this state was written".into(), remedy)
    } else if found.positions == ours.positions && found.node != ours.node {
        (format!("this state belongs to another node, the one at {}", found.node), OWN_FOLDER)
    } else {
        return Ok(());
    };
    Err(Error::file(path, problem, remedy))
}

#[cfg(test)]
mod tests {
    use hm_proto::types::{BootId, MAX_COUNTER};

    use super::*;

    fn stamp() -> Stamp {
        Stamp { cluster_id: "c1".into(), positions: 7, node: Position(1, 0, 1), name: 5 }
    }

    #[test]
    fn a_state_of_format_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(STATE_FILE), include_bytes!("../testdata/state-1")).unwrap();
        let claimant = |boot| Claimant { position: Position(0, 1, 1), boot: BootId(boot) };
        let promisee = Some(Promisee { claimant: claimant(2), lease: Duration::from_millis(500) });
        let expected = Stored {
            term: Term(9),
            owner: Some(claimant(1)),
            promisee,
            drained: true,
            short_spells: 3,
        };
        assert_eq!(StateFile::open(folder.path(), stamp(), false).unwrap().1, expected);
    }

    #[test]
    fn the_largest_state_fits_and_any_damage_to_it_is_noticed() {
        let (folder, position) = (tempfile::tempdir().unwrap(), Position(-99, 100, -99));
        let stamp = Stamp {
            cluster_id: "\"".repeat(63),
            positions: u32::MAX,
            node: position,
            name: u32::MAX,
        };
        let claimant = Claimant { position, boot: BootId(u64::MAX) };
        let stored = Stored {
            term: Term(MAX_COUNTER),
            owner: Some(claimant),
            promisee: Some(Promisee { claimant, lease: Duration::from_secs(3600) }),
            drained: false,
            short_spells: 255,
        };
        let open = || StateFile::open(folder.path(), stamp.clone(), false);
        open().unwrap().0.write(&Stored::default()).unwrap();
        open().unwrap().0.write(&stored).unwrap();
        assert_eq!(open().unwrap().1, stored);

        let path = folder.path().join(STATE_FILE);
        let good = fs::read(&path).unwrap();
        for at in 0..good.len() {
            let mut garbled = good.clone();
            garbled[at] ^= 1;
            for bad in [&garbled[..], &good[..at]] {
                fs::write(&path, bad).unwrap();
                assert!(open().is_err_and(|error| error.to_string().contains("damaged")));
            }
        }
    }

    #[test]
    fn only_a_change_of_positions_can_be_restamped() {
        let folder = tempfile::tempdir().unwrap();
        let stored = Stored { term: Term(4), drained: true, ..Stored::default() };
        StateFile::open(folder.path(), stamp(), false).unwrap().0.write(&stored).unwrap();
        let open =
            |stamp, restamp| StateFile::open(folder.path(), stamp, restamp).ok().map(|o| o.1);
        assert_eq!(open(Stamp { cluster_id: "c2".into(), ..stamp() }, true), None);
        assert_eq!(open(Stamp { node: Position(0, 0, 1), ..stamp() }, true), None);
        assert_eq!(open(Stamp { positions: 8, ..stamp() }, false), None);
        assert_eq!(open(Stamp { positions: 8, ..stamp() }, true), Some(stored));
        let copied = open(Stamp { positions: 8, name: 6, ..stamp() }, true);
        assert_eq!(copied, Some(Stored { drained: false, ..stored }));
    }
}
