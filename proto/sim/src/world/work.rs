//! The daemon's part in a leader's work: its job, and its schedule.

use hm_proto::lease::Leadership;
use hm_proto::policy::Order;
use hm_proto::types::{Booking, Time};

use super::cluster::{Alarm, Cluster};
use super::job::Job;
use crate::invariants::Violation;

impl Cluster {
    /// Starts the job, and passes each renewal on to its watchdog.
    pub(super) fn supervise(&mut self, index: usize, leadership: Option<Leadership>) {
        let unconfirmed = self.node(index).and_then(|node| node.unconfirmed());
        let (now, machine) = (self.now, &mut self.machines[index]);
        if let Some(term) = unconfirmed.filter(|&term| machine.job_term != Some(term)) {
            return self.order(index, Order::LeaseExpiring(term));
        }
        let Some(Leadership { term, kill_at, leaving, stop_time, .. }) = leadership else { return };
        let (deadline, needed) = (machine.clock.when(kill_at), self.setup.stop_time);
        if machine.job_term != Some(term) {
            if leaving {
                return self.order(index, Order::WorkStopped(term));
            } else if self.setup.job.is_none() || now >= deadline || stop_time < needed {
                return;
            }
            machine.job_term = Some(term);
            if let Some(first) = self.worker() {
                self.violate(Violation::TwoJobs { first, second: index });
            }
            // The stop time is measured on the leader's clock, which may be fast.
            let dying = self.random.span(self.timing.lease * 9 / 100) + needed * 99 / 100;
            self.jobs.push(Job::new(index, term, deadline, dying));
            self.counts.jobs += 1;
        }
        let is_it = |job: &&mut Job| (job.machine, job.term) == (index, term) && job.has_daemon;
        let Some(job) = self.jobs.iter_mut().find(is_it) else { return };
        job.set_deadline(now, deadline);
        job.exit_by(self.setup.job.filter(|_| leaving).map_or(Time::NEVER, |stop| now + stop));
        if let Some(end) = job.new_end() {
            self.schedule(end, index, Alarm::JobEnded);
        }
    }

    /// Runs the time that the leader has won, and books the next once its wall clock shows that.
    pub(super) fn keep_schedule(&mut self, index: usize) {
        let shown = self.machines[index].clock.read(self.now);
        let leadership = self.node(index).and_then(|node| node.leadership(shown));
        let (Some(period), Some(it)) = (self.setup.schedule, leadership) else { return };
        match self.checker.note_run(it.term, it.won) {
            Ok(is_new) => self.counts.runs += u64::from(is_new),
            Err(violation) => self.violate(violation),
        }
        let due = Booking(self.now.0 / period.as_nanos() as u64 + 6 - index as u64 % 6);
        if due > it.booked && !it.leaving {
            self.order(index, Order::Book(it.term, due));
        }
    }
}
