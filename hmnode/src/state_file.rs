//! The state folder: one lock, and one record that outlives the process.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use hm_client::BadFile;
use hm_client::state::{self, STATE_FILE, Stamp};
use hm_proto::node::DiskState;
use hm_proto::policy::PolicyState;

pub(crate) const LOCK_FILE: &str = "lock";

pub(crate) struct StateFile {
    path: PathBuf,
    stamp: Stamp,
    exists: bool,
    _lock: File,
}

impl StateFile {
    /// Locks the folder and reads what it holds. With `restamp`, state from before a change of the
    /// cluster's positions is taken over.
    pub fn open(folder: &Path, stamp: Stamp, restamp: bool) -> Result<(Self, DiskState), BadFile> {
        let lock = lock(folder)?;
        let path = folder.join(STATE_FILE);
        let mut found = state::read(&path)?;
        if let Some((theirs, stored)) = &mut found {
            check_stamp(&path, theirs, &stamp, restamp)?;
            // A new node is given a copy of an old one's state for the sake of its term only.
            if theirs.positions != stamp.positions && theirs.name != stamp.name {
                stored.policy = PolicyState::default();
            }
        }
        let file = Self { path, stamp, exists: found.is_some(), _lock: lock };
        Ok((file, found.map(|(_, stored)| stored).unwrap_or_default()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns once the state is on the disk. The file is opened by name each time, so that a
    /// write to one that has been deleted fails.
    pub fn write(&mut self, stored: &DiskState) -> io::Result<()> {
        let bytes = state::encode(&self.stamp, stored);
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
}

fn lock(folder: &Path) -> Result<File, BadFile> {
    let path = folder.join(LOCK_FILE);
    // NFS locks only a file that is open for writing. Elsewhere reading is enough, so a node whose
    // disk has turned read-only still starts and routes.
    let opened = fs::create_dir_all(folder)
        .and_then(|()| File::options().append(true).create(true).open(&path))
        .or_else(|error| File::open(&path).map_err(|_| error));
    match opened.map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file)) {
        Ok(file) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(BadFile::new(
            folder,
            "this state folder is in use by a running node",
            "stop that node, or give this one a folder of its own",
        )),
        Err(TryLockError::Error(error)) => {
            Err(BadFile::new(folder, error, "give a state folder that this user can write"))
        }
    }
}

fn check_stamp(path: &Path, found: &Stamp, ours: &Stamp, restamp: bool) -> Result<(), BadFile> {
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
    Err(BadFile::new(path, problem, remedy))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hm_proto::lease::{HardState, Promisee};
    use hm_proto::mesh::{Mesh, Position};
    use hm_proto::types::{BootId, MAX_COUNTER, Term};
    use hm_proto::wire::Claimant;

    use super::*;

    fn stamp() -> Stamp {
        Stamp { cluster_id: "c1".into(), positions: 7, node: Position(1, 0, 1), name: 5 }
    }

    #[test]
    fn a_state_of_each_format_opens_whole() {
        opens_whole(include_bytes!("../testdata/state-1"), true);
        opens_whole(include_bytes!("../testdata/state-2"), false);
    }

    fn opens_whole(bytes: &[u8], remembers: bool) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(STATE_FILE), bytes).unwrap();
        let member = Mesh::member_at(Position(0, 1, 1));
        let claimant = |boot| Claimant { member, boot: BootId(boot) };
        let promisee = Some(Promisee { claimant: claimant(2), lease: Duration::from_millis(500) });
        let expected = DiskState {
            hard: HardState { term: Term(9), owner: Some(claimant(1)), promisee, remembers },
            policy: PolicyState { drained: true, failures: 3 },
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
        let claimant = Claimant { member: Mesh::member_at(position), boot: BootId(u64::MAX) };
        let promisee = Some(Promisee { claimant, lease: Duration::from_secs(3600) });
        let stored = DiskState {
            hard: HardState {
                term: Term(MAX_COUNTER),
                owner: Some(claimant),
                promisee,
                remembers: true,
            },
            policy: PolicyState { drained: false, failures: 255 },
        };
        let open = || StateFile::open(folder.path(), stamp.clone(), false);
        open().unwrap().0.write(&DiskState::default()).unwrap();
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
        let mut stored = DiskState::default();
        (stored.hard.term, stored.policy.drained) = (Term(4), true);
        StateFile::open(folder.path(), stamp(), false).unwrap().0.write(&stored).unwrap();
        let open =
            |stamp, restamp| StateFile::open(folder.path(), stamp, restamp).ok().map(|o| o.1);
        assert_eq!(open(Stamp { cluster_id: "c2".into(), ..stamp() }, true), None);
        assert_eq!(open(Stamp { node: Position(0, 0, 1), ..stamp() }, true), None);
        assert_eq!(open(Stamp { positions: 8, ..stamp() }, false), None);
        assert_eq!(open(Stamp { positions: 8, ..stamp() }, true), Some(stored));
        let copied = open(Stamp { positions: 8, name: 6, ..stamp() }, true);
        assert_eq!(copied, Some(DiskState { policy: PolicyState::default(), ..stored }));
    }
}
