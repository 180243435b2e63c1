//! A watchdog with no duties yet. The successor has one, so that its term waits for no program to load.

use std::ffi::OsString;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use crate::daemon::realtime;
use crate::daemon::supervise::{LastLine, Run, Supervisor};
use crate::handle::Handle;

/// One that is no longer needed is kept this long, in case it is needed again.
const LINGER: Duration = Duration::from_secs(1);
/// A watchdog that has died while it stood by is replaced after this long.
const RESPAWN_PAUSE: Duration = Duration::from_millis(100);

pub struct Standby<'a> {
    engine: &'a Handle,
    supervisor: &'a Supervisor,
    job: &'a [OsString],
    watchdog: Option<(Run, LastLine)>,
}

impl<'a> Standby<'a> {
    pub fn new(engine: &'a Handle, supervisor: &'a Supervisor, job: &'a [OsString]) -> Self {
        Self { engine, supervisor, job, watchdog: None }
    }

    /// Until `wait` is over, keeps a watchdog while the node leads or is the successor.
    pub async fn during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let (mut wait, mut in_line) = (pin!(wait), self.engine.in_line.subscribe());
        let mut wanted = false;
        in_line.mark_changed();
        loop {
            let has_one = self.watchdog.is_some();
            let over = async {
                match &mut self.watchdog {
                    Some((run, _)) if wanted => drop(run.outcome().await),
                    Some((run, _)) => _ = tokio::time::timeout(LINGER, run.outcome()).await,
                    None if wanted => tokio::time::sleep(RESPAWN_PAUSE).await,
                    None => pending().await,
                }
            };
            let is_over = tokio::select! {
                biased;
                result = &mut wait => return result,
                _ = in_line.changed() => false,
                () = over => has_one,
            };
            wanted = *in_line.borrow_and_update();
            if is_over {
                self.dismiss().await;
            } else if wanted && !has_one {
                self.watchdog = self.take().ok();
            }
        }
    }

    /// The one that stands by, or else a new one.
    pub fn take(&mut self) -> io::Result<(Run, LastLine)> {
        let realtime = realtime::is_short(self.engine.view().timing().lease);
        self.watchdog.take().map_or_else(|| self.supervisor.stand_by(self.job, realtime), Ok)
    }

    pub async fn dismiss(&mut self) {
        if let Some((run, _)) = self.watchdog.take() {
            run.end(false).await;
            self.supervisor.note_job(false);
        }
    }
}
