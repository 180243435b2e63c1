//! Driving the history's recorder: its wall clock, its file and its line in the log.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use hm_client::history;
use hm_proto::config::MemberId;
use hm_proto::history::{Moment, Recorder, Troubles, Write};
use hm_proto::types::Time;
use tokio::sync::oneshot;
use tracing::{debug, info};

use super::status::Facts;

pub(super) struct History {
    pub recorder: Recorder,
    folder: PathBuf,
    /// Resolves when the last write is over.
    writing: Option<oneshot::Receiver<()>>,
}

impl History {
    pub fn open(me: MemberId, folder: PathBuf) -> Self {
        Self { recorder: Recorder::new(me, history::read(&folder)), folder, writing: None }
    }

    pub fn write_if_due(&mut self, now: Time) {
        if let Some(write) = self.recorder.poll_write(now) {
            self.start_writing(write);
        }
    }

    /// Returns once everything has been written.
    pub async fn finish(mut self) {
        if let Some(write) = self.recorder.flush() {
            self.start_writing(write);
        }
        if let Some(writing) = self.writing {
            _ = writing.await;
        }
    }

    /// Each write has a thread of its own, which waits for the one before.
    fn start_writing(&mut self, Write { entries, takeovers }: Write) {
        for change in takeovers {
            let from = change.after.as_ref().map_or("", |end| &end.leader);
            let gap = change.gap_ms().map(|gap| format!(", with a gap of {gap} ms"));
            let gap = gap.unwrap_or_default();
            info!(term = change.term.0, "took over from {from}{gap}: {}", change.why());
        }
        let folder = self.folder.clone();
        let (done, writing) = oneshot::channel();
        let earlier = self.writing.replace(writing);
        _ = std::thread::Builder::new().name("history".into()).spawn(move || {
            if let Some(earlier) = earlier {
                _ = earlier.blocking_recv();
            }
            if let Err(error) = history::append(&folder, &entries) {
                debug!("cannot write the history: {error}");
            }
            _ = done.send(());
        });
    }
}

/// Adds the wall clock to `time`, which has just been read.
pub(super) fn moment(time: Time) -> Moment {
    Moment { time, wall_us: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64 }
}

pub(super) fn troubles(facts: &Facts) -> Troubles<'_> {
    Troubles {
        health: facts.health_error.as_deref(),
        device: facts.device_error.as_deref(),
        duty: facts.duties.as_ref().and_then(|duties| duties.problem.as_deref()),
        job_exit: facts.job.as_ref().and_then(|job| job.last_exit.as_deref()),
    }
}
