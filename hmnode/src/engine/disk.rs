//! The thread that writes the state file, so that a slow disk holds up nothing else.

use std::io;
use std::time::Duration;

use hm_proto::node::DiskState;
use tokio::sync::{mpsc, oneshot};

use crate::clock;
use crate::handle::{Command, Handle};
use crate::state_file::StateFile;

/// The thread ends, and frees the state folder, when this is dropped.
pub(super) struct Disk {
    writes: mpsc::Sender<DiskState>,
    ended: oneshot::Receiver<()>,
}

impl Disk {
    pub fn start(
        mut file: StateFile,
        engine: Handle,
        prepare_thread: fn(Duration),
    ) -> io::Result<Self> {
        let (writes, mut queue) = mpsc::channel::<DiskState>(1);
        let (alive, ended) = oneshot::channel();
        std::thread::Builder::new().name("disk".into()).spawn(move || {
            while let Some(stored) = queue.blocking_recv() {
                prepare_thread(stored.configuration.timing.lease);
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

    pub fn write(&self, stored: DiskState) {
        self.writes.try_send(stored).expect("the node asks for one write at a time");
    }

    /// Writes `last` after any write under way, and waits for the thread to end.
    pub async fn finish(self, last: Option<DiskState>) {
        if let Some(stored) = last {
            _ = self.writes.send(stored).await;
        }
        drop(self.writes);
        _ = self.ended.await;
    }
}
