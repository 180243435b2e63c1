//! The leader's watchdog, and the job, which runs exactly while the node leads.

use std::ffi::OsString;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use hm_client::control::JobStatus;
use hm_proto::types::Time;
use tracing::{info, warn};

use super::run::{LastLine, Run, Supervisor};
use super::watchdog::Outcome;
use crate::clock;
use crate::daemon::logging::JOB_OUTPUT;
use crate::handle::Command;
use crate::node::Node;
use crate::office::Office;

/// How long to wait for the job's last output, in case it has handed its pipe to an outsider.
const OUTPUT_LIMIT: Duration = Duration::from_millis(200);

/// One that is no longer needed is kept this long, in case it is needed again.
const LINGER: Duration = Duration::from_secs(1);
/// A watchdog that has died while it stood by is replaced after this long.
const RESPAWN_PAUSE: Duration = Duration::from_millis(100);

/// Runs the job, if there is one, in each term, until the node has stopped.
pub async fn keep(node: &Node, supervisor: &Supervisor, job: &[OsString], grace: Duration) {
    let publish = |running: bool, last_exit: &Option<String>| {
        node.engine.send(Command::Job(JobStatus { running, last_exit: last_exit.clone() }));
    };
    let mut standby = Standby { node, supervisor, job, watchdog: None };
    if job.is_empty() {
        standby.during(node.engine.stopped()).await;
        return standby.dismiss().await;
    }
    let mut last_exit = None;
    publish(false, &last_exit);
    while let Some(mut office) = standby.during(node.office()).await {
        let term = office.term();
        let (exit, output) = match standby.watchdog.take().map_or_else(|| standby.start(), Ok) {
            Ok((mut run, output)) => {
                run.begin(term, office.kill_at());
                info!(term, "job started");
                publish(true, &last_exit);
                let exit = attend(&mut run, &mut office, grace).await;
                run.end().await;
                (exit, Some(output))
            }
            Err(error) => (Outcome::NotStarted(error.to_string()).to_string(), None),
        };
        if office.expiring || office.current().is_some_and(|it| it.leaving) {
            info!(term, "job ended: {exit}");
        } else {
            warn!(
                term,
                "job ended: {exit}; a job must stay in the foreground while its node leads"
            );
        }
        last_exit = Some(exit);
        publish(false, &last_exit);
        // Nothing of the job is left, so a successor may start.
        drop(office);
        supervisor.mark.set_running(false);
        if let Some(output) = output {
            _ = tokio::time::timeout(OUTPUT_LIMIT, output).await;
        }
    }
    standby.dismiss().await;
}

/// A watchdog with no job yet. The successor has one, so that its term waits for no program to load.
struct Standby<'a> {
    node: &'a Node,
    supervisor: &'a Supervisor,
    job: &'a [OsString],
    watchdog: Option<(Run, LastLine)>,
}

impl Standby<'_> {
    /// Until `wait` is over, keeps a watchdog while the node leads or is the successor.
    async fn during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let (mut wait, mut in_line) = (pin!(wait), self.node.engine.in_line.subscribe());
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
                self.watchdog = self.start().ok();
            }
        }
    }

    fn start(&self) -> io::Result<(Run, LastLine)> {
        self.supervisor.mark.set_running(!self.job.is_empty());
        self.supervisor.stand_by(self.job, |line| info!(target: JOB_OUTPUT, "job: {line}"))
    }

    async fn dismiss(&mut self) {
        if let Some((run, _)) = self.watchdog.take() {
            run.end().await;
            self.supervisor.mark.set_running(false);
        }
    }
}

/// Passes each renewal on to the watchdog, until the job has ended or must be killed.
async fn attend(run: &mut Run, office: &mut Office, grace: Duration) -> String {
    let mut grace_ends = Time::NEVER;
    loop {
        let (now, kill_at) = (clock::now(), office.kill_at());
        if now >= kill_at {
            break;
        }
        if now >= grace_ends {
            return format!("killed after its stop grace of {}", humantime::format_duration(grace));
        }
        run.extend(kill_at);
        if grace_ends == Time::NEVER && office.current().is_some_and(|it| it.leaving) {
            grace_ends = now + grace;
            run.terminate();
        }
        tokio::select! {
            outcome = run.outcome() => if outcome == Outcome::Expired { break } else { return outcome.to_string() },
            _ = tokio::time::timeout(grace_ends - now, office.pause()) => {}
        }
    }
    office.expiring = true;
    Outcome::Expired.to_string()
}
