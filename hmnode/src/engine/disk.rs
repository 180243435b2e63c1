//! The thread that writes the state file, so that a slow disk holds up nothing else.

use std::io;
use std::sync::mpsc;

use hm_proto::lease::Stored;

use super::{Command, Handle};
use crate::clock;
use crate::state_file::StateFile;

/// The thread ends, and frees the state folder, when this is dropped.
pub(super) struct Disk {
    writes: mpsc::SyncSender<Stored>,
    ended: tokio::sync::oneshot::Receiver<()>,
}

impl Disk {
    pub fn start(mut file: StateFile, engine: Handle) -> io::Result<Self> {
        let (writes, queue) = mpsc::sync_channel::<Stored>(1);
        let (alive, ended) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().name("disk".into()).spawn(move || {
            for stored in queue {
                let began = clock::now();
                let written = file.write(&stored).map(|()| clock::now() - began);
                let named =
                    |e: io::Error| io::Error::other(format!("{}: {e}", file.path().display()));
                engine.send(Command::Written(written.map_err(named)));
            }
            drop((file, alive));
        })?;
        Ok(Self { writes, ended })
    }

    pub fn write(&self, stored: Stored) {
        self.writes.try_send(stored).expect("the node asks for one write at a time");
    }

    /// Writes `last` after any write under way, and waits for the thread to end.
    pub async fn finish(self, last: Option<Stored>) {
        if let Some(stored) = last {
            while self.writes.try_send(stored).is_err() {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
        }
        drop(self.writes);
        _ = self.ended.await;
    }
}
