//! The two files in the state folder that tell a later life of the node what to clean up.
//!
//! They are written on another thread, so a disk that hangs holds up nothing but a start that waits
//! for them, and the duty machine bounds that wait.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hm_client::state::{PENDING_RELEASE_FILE, RUNNING_FILE};
use hm_proto::types::Term;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

/// How long a daemon that is exiting waits for its last writes.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// It holds a term, from before that term's duties begin until their release has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingReleaseFile(PathBuf);

impl PendingReleaseFile {
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.join(PENDING_RELEASE_FILE))
    }

    /// The term is 0 if the file is there, but a power cut has lost its text.
    pub fn read(&self) -> Option<Term> {
        let text = || fs::read_to_string(&self.0).unwrap_or_default();
        self.0.exists().then(|| Term(text().trim().parse().unwrap_or_default()))
    }

    /// If this fails, the release is only repeated.
    pub(super) fn remove(&self) {
        _ = fs::remove_file(&self.0);
    }

    /// It is the file's being there that matters, so it is its folder that is synced.
    fn write(&self, term: Term) -> Result<(), String> {
        let write = || -> io::Result<()> {
            fs::write(&self.0, term.to_string())?;
            File::open(self.0.with_file_name("."))?.sync_all()
        };
        write().map_err(|error| format!("cannot write {}: {error}", self.0.display()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Contents {
    may_be_running: bool,
    pending_release: Option<Term>,
}

/// What the last write was to store, and how it went.
type Written = (Contents, Result<(), String>);

pub struct Records {
    wanted: watch::Sender<Contents>,
    written: watch::Receiver<Written>,
}

impl Records {
    /// `pending_release` is what the folder has now. The caller holds the folder's lock.
    pub fn open(state_dir: &Path, pending_release: Option<Term>) -> Self {
        let may_be_running = state_dir.join(RUNNING_FILE).exists();
        let contents = Contents { may_be_running, pending_release };
        let (wanted, changes) = watch::channel(contents);
        let (results, written) = watch::channel((contents, Ok(())));
        tokio::spawn(keep_writing(state_dir.into(), contents, changes, results));
        Self { wanted, written }
    }

    pub fn set_may_be_running(&self, may_be_running: bool) {
        let wanted = *self.wanted.borrow();
        self.change(Contents { may_be_running, ..wanted });
    }

    pub fn set_pending_release(&self, pending_release: Option<Term>) {
        let wanted = *self.wanted.borrow();
        self.change(Contents { pending_release, ..wanted });
    }

    /// Waits for a write of a pending release, and says how it went. It is cancel-safe.
    pub async fn stored(&mut self) -> (Term, Result<(), String>) {
        loop {
            self.written.changed().await.expect("the writer lasts as long as its orders");
            if let (Contents { pending_release: Some(term), .. }, result) = &*self.written.borrow()
            {
                return (*term, result.clone());
            }
        }
    }

    pub async fn flush(&mut self) {
        let wanted = *self.wanted.borrow();
        let written = self.written.wait_for(|(contents, _)| *contents == wanted);
        _ = tokio::time::timeout(FLUSH_LIMIT, written).await;
    }

    fn change(&self, contents: Contents) {
        self.wanted.send_if_modified(|old| std::mem::replace(old, contents) != contents);
    }
}

async fn keep_writing(
    folder: PathBuf,
    mut on_disk: Contents,
    mut changes: watch::Receiver<Contents>,
    results: watch::Sender<Written>,
) {
    while changes.changed().await.is_ok() {
        let wanted = *changes.borrow_and_update();
        let folder = folder.clone();
        let (done, result) = oneshot::channel();
        // Unlike tokio's pool, this does not panic if the system has no thread to give.
        _ = std::thread::Builder::new().spawn(move || done.send(write(&folder, on_disk, wanted)));
        let result = result.await.unwrap_or(Err("no thread could be started to write".into()));
        // A write that has failed may have left the file, so the next one writes or removes it again.
        let unknown = Some(Term::default());
        let pending_release = if result.is_ok() { wanted.pending_release } else { unknown };
        on_disk = Contents { pending_release, ..wanted };
        results.send_modify(|written| *written = (wanted, result));
    }
}

fn write(folder: &Path, on_disk: Contents, wanted: Contents) -> Result<(), String> {
    // A disk that refuses this file does not keep the job from running: the tripwires still cover it.
    match (on_disk.may_be_running, wanted.may_be_running) {
        (false, true) => _ = File::create(folder.join(RUNNING_FILE)),
        (true, false) => _ = fs::remove_file(folder.join(RUNNING_FILE)),
        _ => {}
    }
    let file = PendingReleaseFile::of(folder);
    match wanted.pending_release {
        same if same == on_disk.pending_release => Ok(()),
        Some(term) => file.write(term),
        None => {
            file.remove();
            Ok(())
        }
    }
}
