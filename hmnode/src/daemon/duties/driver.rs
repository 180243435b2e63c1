//! The loop that drives the duty machine.

use std::ffi::OsString;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use hm_cli::duties::DutyFlags;
use hm_cli::schedule::{self, Outlook, Timetable};
use hm_cli::vip::Vip;
use hm_client::control::{DutyStatus, JobStatus, Member, ZoneStatus};
use hm_proto::duty::{Action, Definition, Duty, Phase, Report};
use hm_proto::policy::Order;
use hm_proto::types::{Term, Time};
use humantime::format_duration;
use tokio::sync::watch;
use tracing::{info, warn};

use super::definition::define;
use super::sessions::Sessions;
use super::watchdog_slot::WatchdogSlot;
use super::{log, variables};
use crate::clock::{self, Alarm};
use crate::daemon::supervise::{HandoverAccess, Orphans, Records, SWEEP_LIMIT, Supervisor};
use crate::handle::{Command, Handle};

/// A hook that runs under a watchdog of its own. Dropping it kills the hook.
type RunningHook<'a> = Option<LocalBoxFuture<'a, Result<(), String>>>;

/// What the driver has woken for.
enum News {
    /// A renewal, a session, or the time. The driver looks at all of those whenever it wakes.
    Routine,
    Report(Report),
    Stored(Term, Result<(), String>),
    Released(Result<(), String>),
    Followed(Result<(), String>),
    OtherLeader(Option<(Member, Term)>),
    EngineStopped,
}

pub struct DutyDriver<'a> {
    duty: Duty,
    definition: Definition,
    engine: &'a Handle,
    supervisor: &'a Supervisor,
    flags: &'a DutyFlags,
    /// Each with the device that it has now.
    addresses: watch::Receiver<Vec<Vip>>,
    pub sessions: Sessions,
    watchdog: WatchdogSlot<'a>,
    records: Records,
    release: RunningHook<'a>,
    follow: RunningHook<'a>,
    other_leader: Option<(Member, Term)>,
    /// The last term that the engine has handed to this driver, and now waits to hear the end of.
    taken_term: Option<Term>,
    timetable: Option<Timetable>,
    zone: Option<ZoneStatus>,
    /// What the timetable last said in this term.
    outlook: Option<Outlook>,
    /// What the engine was last told.
    told_needs: Option<(bool, Duration)>,
    told_status: Option<(Option<JobStatus>, Option<DutyStatus>)>,
}

impl<'a> DutyDriver<'a> {
    pub fn new(
        engine: &'a Handle,
        supervisor: &'a Supervisor,
        handover: HandoverAccess,
        addresses: watch::Receiver<Vec<Vip>>,
        flags: &'a DutyFlags,
        job: &'a [OsString],
        timetable: Option<Timetable>,
    ) -> Self {
        let definition = define(flags, job);
        if !definition.stop_time.is_zero() {
            info!("its stop time is {}", format_duration(definition.stop_time));
        }
        let pending_release = supervisor.duty.releasable_term();
        if pending_release.is_some() {
            info!("the last release was never confirmed, so it is done again");
        } else if supervisor.duty.pending_release.read().is_some() {
            warn!(
                "its last release never succeeded, and it has no --on-release now; stop by hand what it had started"
            );
        }
        let mut driver = Self {
            duty: Duty::new(clock::now(), definition, pending_release),
            definition,
            engine,
            supervisor,
            flags,
            addresses,
            sessions: Sessions::new(engine.clone(), definition),
            watchdog: WatchdogSlot::new(engine, supervisor, job, handover),
            records: Records::open(&supervisor.state_dir, pending_release),
            release: None,
            follow: None,
            other_leader: None,
            taken_term: None,
            zone: timetable.as_ref().map(|timetable| timetable.zone().status()),
            timetable,
            outlook: None,
            told_needs: None,
            told_status: None,
        };
        driver.tell_engine();
        engine.order(Order::Leftovers(pending_release.is_some()));
        driver
    }

    /// Carries out the duties in each term, until the node has stopped. It gives the problem with a
    /// release that is still pending then.
    pub async fn run(mut self) -> io::Result<Option<String>> {
        let engine = self.engine;
        let mut alarm = Alarm::strict()?;
        let mut renewals = engine.leadership.changes();
        let mut in_line = engine.in_line.subscribe();
        let mut sessions = self.sessions.changes();
        let mut leaders = pin!(other_leaders(engine));
        let mut stopped = pin!(engine.stopped().fuse());
        let mut news = News::Routine;
        loop {
            self.handle(news);
            if self.duty.is_finished() {
                break;
            }
            let timeout = self.poll_timeout();
            let kills_job = self.duty.phase() == Phase::Releasing && !self.flags.has_hooks();
            news = tokio::select! {
                biased;
                _ = renewals.changed() => News::Routine,
                report = self.watchdog.report(kills_job) => report.map_or(News::Routine, News::Report),
                (term, result) = self.records.stored() => News::Stored(term, result),
                result = finish(&mut self.release) => News::Released(result),
                result = finish(&mut self.follow) => News::Followed(result),
                () = &mut stopped => News::EngineStopped,
                Some(leader) = leaders.next(), if self.definition.has_follow_hook => News::OtherLeader(leader),
                () = alarm.until(timeout) => News::Routine,
                _ = sessions.changed() => News::Routine,
                _ = in_line.changed() => News::Routine,
                Ok(()) = self.addresses.changed() => News::Routine,
            };
        }
        self.watchdog.kill();
        self.supervisor.wait_for_watchdogs().await;
        self.records.set_may_be_running(self.duty.may_be_running());
        self.records.flush().await;
        let problem = self.duty.record().problem().filter(|_| self.duty.is_release_pending());
        Ok(problem.map(str::to_owned))
    }

    fn handle(&mut self, news: News) {
        self.pass_on_grant();
        let now = clock::now();
        match news {
            News::Routine => {}
            News::Report(report) => self.duty.handle_report(now, report),
            News::Stored(term, result) => self.duty.handle_stored(now, term, result),
            News::Released(result) => {
                self.watchdog.forget_orphans();
                self.duty.handle_released(now, result);
            }
            News::Followed(result) => self.duty.handle_followed(now, result),
            News::OtherLeader(leader) => {
                self.duty.handle_other_holder(now, leader.as_ref().map(|(_, term)| *term));
                self.other_leader = leader;
            }
            News::EngineStopped => self.duty.handle_shutdown(now),
        }
        self.carry_out_actions();
        self.duty.handle_sessions(clock::now(), self.sessions.count());
        self.carry_out_actions();
        // The news may have left the machine free to take a term that the node has already won.
        self.pass_on_grant();
        self.consult_timetable();

        let is_clean = !self.duty.may_be_running();
        self.watchdog.keep_standby(clock::now(), is_clean && *self.engine.in_line.borrow());
        let may_start = self.definition.has_standing_duties() && !self.watchdog.is_empty();
        self.records.set_may_be_running(may_start || self.flags.has_hooks());
        self.tell_engine();
    }

    fn pass_on_grant(&mut self) {
        let leadership = &self.engine.leadership;
        let new = if self.duty.wants_grant() { leadership.try_take() } else { None };
        if let Some(new) = new {
            self.taken_term = Some(new.term);
        }
        let grant = new.or(leadership.grant().filter(|it| Some(it.term) == self.taken_term));
        self.duty.handle_grant(clock::now(), grant);
        self.carry_out_actions();
    }

    /// Each renewal wakes the driver, so the schedule follows a wall clock that is stepped.
    fn consult_timetable(&mut self) {
        if self.duty.phase() != Phase::Running {
            self.outlook = None;
        }
        let Some(timetable) = self.timetable.as_ref().filter(|_| self.duty.awaits_time()) else {
            return;
        };
        let Some(leadership) = self.engine.leadership.current() else { return };
        let outlook = timetable.outlook(leadership.booked, schedule::now());
        if let Some(problem) =
            outlook.problem.as_ref().filter(|_| self.schedule_problem().is_none())
        {
            warn!("{problem}");
        }
        if let Some(due) = outlook.due {
            self.duty.handle_due(due);
            self.carry_out_actions();
        }
        self.outlook = Some(outlook);
    }

    fn schedule_problem(&self) -> Option<&str> {
        self.outlook.as_ref()?.problem.as_deref()
    }

    fn poll_timeout(&self) -> Time {
        let next_run = self.outlook.as_ref().and_then(|outlook| outlook.next);
        let next_run = next_run.filter(|_| self.duty.awaits_time()).map_or(Time::NEVER, |next| {
            let wall = UNIX_EPOCH.elapsed().unwrap_or_default();
            clock::now() + Duration::from_secs(next.0).saturating_sub(wall)
        });
        self.duty.poll_timeout().min(self.watchdog.poll_timeout()).min(next_run)
    }

    fn carry_out_actions(&mut self) {
        let mut has_ordered = false;
        while let Some(action) = self.duty.poll_action() {
            has_ordered |= matches!(action, Action::Order(_));
            self.carry_out(action);
        }
        if has_ordered {
            self.watchdog.keep_awake();
        }
    }

    fn carry_out(&mut self, action: Action) {
        let supervisor = self.supervisor;
        match action {
            Action::Order(order) => {
                if let Some(variables) = variables::for_order(order, self.engine) {
                    self.watchdog.order(order, variables);
                }
            }
            Action::StorePendingRelease(term) => self.records.set_pending_release(Some(term)),
            Action::ClearPendingRelease => self.records.set_pending_release(None),
            Action::KillWatchdog => {
                self.watchdog.kill();
                self.release = None;
            }
            Action::Release(term) => {
                self.release =
                    Some(release(supervisor, self.watchdog.orphans(), term).boxed_local());
            }
            Action::Follow(term) => {
                let line = self.flags.on_follow.as_deref().expect("the duties have a follow hook");
                let (leader, _) = self.other_leader.as_ref().expect("the machine was told of it");
                let hook = supervisor.follow(line, variables::for_follow(leader, term));
                self.follow = Some(hook.boxed_local());
            }
            Action::KillFollowHook => self.follow = None,
            Action::AdmitSessions(term) => self.sessions.admit(term),
            Action::StopSessions => self.sessions.tell_to_stop(),
            Action::Tell(progress) => {
                // Whoever hears of the progress may ask for the status next, and must find it fresh.
                self.tell_engine();
                self.engine.order(progress.into());
            }
            Action::Log(event) => log::write(event, &self.definition, &self.addresses.borrow()),
        }
    }

    fn tell_engine(&mut self) {
        let (has_work, stop_time) = (self.duty.has_work(), self.duty.stop_time());
        if self.told_needs.replace((has_work, stop_time)) != Some((has_work, stop_time)) {
            self.engine.order(Order::HasWork(has_work));
            self.engine.order(Order::StopTime(stop_time));
        }
        let status = (self.job_status(), self.duty_status());
        if self.told_status.as_ref() != Some(&status) {
            self.engine.send(Command::Duties(status.0.clone(), status.1.clone()));
            self.told_status = Some(status);
        }
    }

    fn job_status(&self) -> Option<JobStatus> {
        let record = self.duty.record();
        self.definition.job.map(|_| JobStatus {
            running: self.duty.is_job_running(),
            last_exit: record.last_exit.clone(),
            last_run: record.last_run.map(schedule::show),
            next_run: self.outlook.as_ref().and_then(|outlook| outlook.next).map(schedule::show),
            zone: self.zone.clone(),
        })
    }

    fn duty_status(&self) -> Option<DutyStatus> {
        let record = self.duty.record();
        self.duty.has_work().then(|| DutyStatus {
            active: record.is_active,
            hooks: self.flags.has_hooks(),
            addresses: self.addresses.borrow().iter().map(ToString::to_string).collect(),
            sessions: self.sessions.count().total(),
            stop_time_ms: self.duty.stop_time().as_millis() as u64,
            release_pending: self.duty.is_release_pending(),
            problem: record.problem().or(self.schedule_problem()).map(str::to_owned),
        })
    }
}

/// Waits for the hook to end, and for ever if there is none. It is cancel-safe.
async fn finish(hook: &mut RunningHook<'_>) -> Result<(), String> {
    let Some(running) = hook else { return pending().await };
    let result = running.await;
    *hook = None;
    result
}

/// Ends what the watchdog would have, and returns only once the `orphans` have gone.
async fn release(
    supervisor: &Supervisor,
    orphans: Option<Orphans>,
    term: Term,
) -> Result<(), String> {
    let mut stuck = None;
    // A process that is stuck in the kernel must not keep the hook from stopping the rest.
    if let Some(orphans) = orphans
        && tokio::time::timeout(SWEEP_LIMIT, orphans.kill()).await.is_err()
    {
        stuck = Some(orphans);
    }
    let released =
        if supervisor.duty.needs_release() { supervisor.release(term).await } else { Ok(()) };
    if let Some(orphans) = stuck {
        orphans.kill().await;
    }
    released
}

/// The leader, if that is another node: now, and after each change of the node's status.
fn other_leaders(engine: &Handle) -> impl Stream<Item = Option<(Member, Term)>> {
    let mut changes = engine.changes();
    changes.mark_changed();
    let leaders = stream::unfold(changes, async |mut changes| {
        changes.changed().await.ok()?;
        let status = engine.status().await?;
        let other = status.leader.filter(|leader| leader.name != status.name);
        Some((other.map(|leader| (leader, status.term)), changes))
    });
    leaders.fuse()
}
