//! The job, which runs exactly while the node leads.

use std::ffi::OsString;
use std::time::Duration;

use hm_client::control::JobStatus;
use hm_proto::types::Time;
use tracing::{info, warn};

use super::run::Run;
use super::run::Supervisor;
use super::watchdog::Outcome;
use crate::clock;
use crate::daemon::logging::JOB_OUTPUT;
use crate::handle::Command;
use crate::node::Node;
use crate::office::Office;

/// How long to wait for the job's last output, in case it has handed its pipe to an outsider.
const OUTPUT_LIMIT: Duration = Duration::from_millis(200);

/// Runs the job in each term, until the node has stopped.
pub async fn keep(node: &Node, supervisor: &Supervisor, job: &[OsString], grace: Duration) {
    let publish = |running: bool, last_exit: &Option<String>| {
        node.engine.send(Command::Job(JobStatus { running, last_exit: last_exit.clone() }));
    };
    let mut last_exit = None;
    publish(false, &last_exit);
    while let Some(mut office) = node.office().await {
        let term = office.term();
        let log_line = |line: &str| info!(target: JOB_OUTPUT, "job: {line}");
        supervisor.mark.set_running(true);
        let (exit, output) = match supervisor.start_job(job, term, office.kill_at(), log_line) {
            Ok((mut run, output)) => {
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
