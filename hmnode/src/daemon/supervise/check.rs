//! The periodic health check.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::orders::{Outcome, SHELL};
use super::run::Supervisor;
use crate::clock;
use crate::node::Node;

/// A check that is stuck in the kernel, as on a dead mount, outlives SIGKILL. No new one is
/// started while this many are.
const MAX_STUCK: usize = 4;

pub struct Check {
    pub line: String,
    pub interval: Duration,
    pub limit: Duration,
    /// This many failures in a row make a healthy node unhealthy.
    pub failures: u32,
}

impl Check {
    pub async fn keep(&self, node: &Node, supervisor: &Supervisor) {
        let slots = Arc::new(Semaphore::new(MAX_STUCK));
        // A node is unhealthy until its first pass.
        let mut failures = self.failures;
        loop {
            let result = match slots.clone().try_acquire_owned() {
                Ok(slot) => self.once(supervisor, slot).await,
                Err(_) => Err(format!("{MAX_STUCK} runs of it hang, and cannot be killed")),
            };
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            match result {
                Err(why) if failures < self.failures => {
                    info!("the health check failed ({failures} of {}): {why}", self.failures);
                }
                result => node.set_healthy(result),
            }
            sleep(self.interval).await;
        }
    }

    async fn once(
        &self,
        supervisor: &Supervisor,
        slot: OwnedSemaphorePermit,
    ) -> Result<(), String> {
        let command = [SHELL.into(), "-c".into(), self.line.as_str().into()];
        let started = supervisor.start_check(&command, clock::now() + self.limit);
        let (mut run, mut last_line) =
            started.map_err(|error| Outcome::NotStarted(error.to_string()).to_string())?;
        let outcome = timeout(self.limit, run.outcome()).await;
        let (Ok(outcome) | Err(outcome)) = outcome.unwrap_or(Err(Outcome::Expired));
        // The result does not wait for the check's processes to go.
        tokio::spawn(async move {
            run.end(false).await;
            drop(slot);
        });
        match outcome {
            Outcome::Exited(0) => Ok(()),
            Outcome::Expired => Err(format!("no result within {}", format_duration(self.limit))),
            outcome => Err(last_line.explain(outcome, self.limit).await),
        }
    }
}
