//! The periodic health check.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::Duration;

use humantime::format_duration;
use tokio::time::{sleep, timeout};

use super::{Supervisor, watchdog};
use crate::{Node, clock};

pub const SHELL: &str = "/bin/sh";
/// How much of the check's last line of output is shown with its failure.
const SHOWN_CHARS: usize = 120;

pub struct Check {
    pub line: OsString,
    pub interval: Duration,
    pub limit: Duration,
}

impl Check {
    pub async fn keep(&self, node: &Node, supervisor: &Supervisor) {
        loop {
            node.set_healthy(self.once(supervisor).await);
            sleep(self.interval).await;
        }
    }

    async fn once(&self, supervisor: &Supervisor) -> Result<(), String> {
        let command = [SHELL.into(), "-c".into(), self.line.clone()];
        let started = supervisor.start(&command, None, clock::now() + self.limit, |_| ());
        let mut run = started.map_err(|error| format!("could not run: {error}"))?;
        let report = timeout(self.limit, run.report())
            .await
            .ok()
            .filter(|report| report != watchdog::EXPIRED);
        let last_line = run.end().await;
        let Some(report) = report else {
            return Err(format!("no result within {}", format_duration(self.limit)));
        };
        if report == ExitStatus::default().to_string() {
            return Ok(());
        }
        let said =
            timeout(self.limit, last_line).await.ok().and_then(Result::ok).unwrap_or_default();
        let said: String = said.chars().take(SHOWN_CHARS).collect();
        Err(if said.is_empty() { report } else { format!("{report}: {said}") })
    }
}
