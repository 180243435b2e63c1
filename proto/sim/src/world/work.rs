//! The daemon's part in a leader's work: its job, and its schedule.

use hm_proto::lease::Leadership;
use hm_proto::policy::Order;
use hm_proto::types::{Booking, Time};

use super::cluster::{Alarm, Cluster};
use super::job::Job;
use crate::invariants::Violation;

/// Starts the job, and passes each renewal on to its watchdog.
pub(super) fn supervise(cluster: &mut Cluster, index: usize, leadership: Option<Leadership>) {
    let unconfirmed = cluster.node(index).and_then(|node| node.unconfirmed());
    let (now, machine) = (cluster.now, &mut cluster.machines[index]);
    if let Some(term) = unconfirmed.filter(|&term| machine.job_term != Some(term)) {
        return cluster.order(index, Order::LeaseExpiring(term));
    }
    let Some(Leadership { term, kill_at, leaving, stop_time, .. }) = leadership else { return };
    let (deadline, needed) = (machine.clock.when(kill_at), cluster.setup.stop_time);
    if machine.job_term != Some(term) {
        if leaving {
            return cluster.order(index, Order::WorkStopped(term));
        } else if cluster.setup.job.is_none() || now >= deadline || stop_time < needed {
            return;
        }
        machine.job_term = Some(term);
        if let Some(first) = cluster.worker() {
            cluster.violate(Violation::TwoJobs { first, second: index });
        }
        // The stop time is measured on the leader's clock, which may be fast.
        let dying = cluster.random.span(cluster.timing.lease * 9 / 100) + needed * 99 / 100;
        cluster.jobs.push(Job::new(index, term, deadline, dying));
        cluster.counts.jobs += 1;
    }
    let is_it = |job: &&mut Job| (job.machine, job.term) == (index, term) && job.has_daemon;
    let Some(job) = cluster.jobs.iter_mut().find(is_it) else { return };
    job.set_deadline(now, deadline);
    job.exit_by(cluster.setup.job.filter(|_| leaving).map_or(Time::NEVER, |stop| now + stop));
    if let Some(end) = job.new_end() {
        cluster.schedule(end, index, Alarm::JobEnded);
    }
}

/// Runs the time that the leader has won, and books the next once its wall clock shows that.
pub(super) fn keep_schedule(cluster: &mut Cluster, index: usize) {
    let shown = cluster.machines[index].clock.read(cluster.now);
    let leadership = cluster.node(index).and_then(|node| node.leadership(shown));
    let (Some(period), Some(it)) = (cluster.setup.schedule, leadership) else { return };
    match cluster.checker.note_run(it.term, it.won) {
        Ok(is_new) => cluster.counts.runs += u64::from(is_new),
        Err(violation) => cluster.violate(violation),
    }
    let due = Booking(cluster.now.0 / period.as_nanos() as u64 + 6 - index as u64 % 6);
    if due > it.booked && !it.leaving {
        cluster.order(index, Order::Book(it.term, due));
    }
}
