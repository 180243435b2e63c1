//! A leader's duties: the acquire hook, the addresses, the job and the sessions.
//!
//! They start in that order, once a majority has promised their stop time (`tenure.rs`), and all
//! but the sessions under one watchdog. Their stop is *confirmed* when the job has gone, the
//! addresses are removed, the release hook has succeeded and every session has closed. Only then is
//! the [`Office`] dropped, which lets a successor start at once.

mod sessions;
mod standby;
mod stop_time;
mod tenure;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::future::pending;
use std::time::{Duration, Instant};

use hm_cli::duties::DutyFlags;
use hm_cli::schedule::Timetable;
use hm_client::control::{DutyStatus, JobStatus, Member};
use hm_proto::policy::Order;
use hm_proto::types::Term;
use humantime::format_duration;
use tracing::{info, warn};

pub use sessions::Sessions;

use super::supervise::orders::Outcome;
use super::supervise::{Debt, OUTPUT_LIMIT, Supervisor};
use crate::handle::{Command, Handle};
use crate::office::Office;
use standby::Standby;
use stop_time::StopTimes;
use tenure::Tenure;

/// A hook that has failed is run again after this long, and then twice as long, up to the second.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// What can be wrong, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Release,
    Session,
    Start,
    Follow,
    Schedule,
}

/// What the status shows.
#[derive(Clone, Default, PartialEq)]
struct Board {
    active: bool,
    job: JobStatus,
    troubles: BTreeMap<Trouble, String>,
}

pub struct Duties<'a> {
    engine: &'a Handle,
    supervisor: &'a Supervisor,
    flags: &'a DutyFlags,
    job: &'a [OsString],
    timetable: Option<Timetable>,
    pub sessions: Sessions,
    /// Whether there are any but sessions.
    has_standing: bool,
    board: RefCell<Board>,
}

impl<'a> Duties<'a> {
    pub fn new(
        engine: &'a Handle,
        supervisor: &'a Supervisor,
        flags: &'a DutyFlags,
        job: &'a [OsString],
        timetable: Option<Timetable>,
    ) -> Self {
        let has_standing = !job.is_empty() || flags.has_hooks() || !flags.vip.is_empty();
        let stop_times = StopTimes::new(flags, has_standing);
        if !stop_times.standing.is_zero() {
            info!("its stop time is {}", format_duration(stop_times.standing));
        }
        let sessions = Sessions::new(engine.clone(), stop_times);
        let zone = timetable.as_ref().map(|timetable| timetable.zone().status());
        let board = Board { job: JobStatus { zone, ..JobStatus::default() }, ..Board::default() };
        let duties = Self {
            engine,
            supervisor,
            flags,
            job,
            timetable,
            sessions,
            has_standing,
            board: board.into(),
        };
        engine.order(Order::Leftovers(duties.is_owed()));
        duties.publish();
        duties
    }

    /// Carries them out in each term, until the node has stopped.
    pub async fn keep(&self) {
        let publishing = async {
            let mut roll = self.sessions.roll.subscribe();
            while roll.changed().await.is_ok() {
                self.publish();
            }
        };
        tokio::select! {
            () = self.serve_terms() => {}
            () = publishing => {}
        }
    }

    async fn serve_terms(&self) {
        if self.is_owed() {
            info!("the last release was never confirmed, so it is done again");
            let released = self.supervisor.release().await;
            self.insist(released).await;
            self.engine.order(Order::Leftovers(false));
        }
        let mut standby = Standby::new(self.engine, self.supervisor, self.job);
        while let Some(office) = standby.during(self.follow()).await {
            self.lead(office, &mut standby).await;
        }
        standby.dismiss().await;
    }

    /// Runs the follow hook for each other leader, until this node leads and has work.
    async fn follow(&self) -> Option<Office> {
        let (mut followed, mut pause, mut retry) = (None, RETRY_PAUSES[0], None);
        loop {
            let again = async {
                match retry {
                    Some(at) => tokio::time::sleep_until(at).await,
                    None => pending().await,
                }
            };
            let (leader, term) = tokio::select! {
                biased;
                office = self.next_office() => return office,
                found = self.other_leader(followed) => {
                    pause = RETRY_PAUSES[0];
                    found
                }
                found = async { again.await; self.other_leader(None).await } => found,
            };
            let variables = [
                ("HM_LEADER", &leader.name),
                ("HM_LEADER_HOST", &leader.host),
                ("HM_TERM", &term.to_string()),
            ];
            let variables = variables.map(|(name, value)| (name.into(), value.clone())).into();
            let line = self.flags.on_follow.as_deref().unwrap_or_default();
            let failure = self.supervisor.follow(line, variables).await.err();
            retry = failure.is_some().then(|| tokio::time::Instant::now() + pause);
            (followed, pause) = (Some(term), (pause * 2).min(RETRY_PAUSES[1]));
            self.note(Trouble::Follow, failure.map(|why| format!("the follow hook failed: {why}")));
        }
    }

    /// `None` once the node has stopped.
    async fn next_office(&self) -> Option<Office> {
        let mut roll = self.sessions.roll.subscribe();
        loop {
            let has_work = self.has_work();
            self.engine.order(Order::HasWork(has_work));
            tokio::select! {
                biased;
                _ = roll.changed() => {}
                office = Office::next(self.engine), if has_work => return office,
                () = self.engine.stopped() => return None,
            }
        }
    }

    /// Waits for one that has not been `followed`, if there is a hook to follow it with.
    async fn other_leader(&self, followed: Option<Term>) -> (Member, Term) {
        let mut changes = self.engine.changes();
        while self.flags.on_follow.is_some()
            && let Some(status) = self.engine.status().await
        {
            match status.leader {
                Some(it) if it.name != status.name && Some(status.term) != followed => {
                    return (it, status.term);
                }
                _ => _ = changes.changed().await,
            }
        }
        pending().await
    }

    async fn lead(&self, mut office: Office, standby: &mut Standby<'_>) {
        let (mut run, mut output) = match standby.take() {
            Ok(watchdog) => watchdog,
            Err(error) => {
                return self.note(
                    Trouble::Start,
                    Some(Outcome::NotStarted(error.to_string()).to_string()),
                );
            }
        };
        self.note(Trouble::Follow, None);
        let mut tenure = Tenure::new(self, &mut office, &mut run, &mut output);
        tenure.serve().await;
        let (has_begun, began) = (tenure.has_begun, Instant::now());
        let released = match run.end(false).await {
            Some(Err(why)) => Err(output.explain(why, OUTPUT_LIMIT).await),
            None if has_begun && self.supervisor.brief.debt.is_some() => {
                self.supervisor.release().await
            }
            Some(Ok(())) | None => Ok(()),
        };
        self.edit(|board| (board.active, board.job.next_run) = (false, None));
        self.note(Trouble::Schedule, None);
        if has_begun && self.flags.on_release.is_some() && released.is_ok() {
            self.log_release(office.term(), began.elapsed());
        }
        let mut roll = self.sessions.roll.subscribe();
        let is_held = !roll.borrow().holding.is_empty();
        if released.is_err() || is_held {
            self.note(
                Trouble::Session,
                is_held.then(|| "a session was told to stop, and is still open".into()),
            );
            self.note(
                Trouble::Release,
                released.as_ref().err().map(|why| format!("the release failed: {why}")),
            );
            self.engine.order(Order::StopUnconfirmed(Term(office.term())));
            self.insist(released).await;
            tokio::select! {
                _ = roll.wait_for(|roll| roll.holding.is_empty()) => self.note(Trouble::Session, None),
                () = self.engine.stopped() => {}
            }
        }
        drop(office);
        self.supervisor.note_job(false);
        output.settle(OUTPUT_LIMIT * (!self.flags.has_hooks()).into()).await;
    }

    fn log_release(&self, term: u64, took: Duration) {
        let (ms, stop_time) = (took.as_millis(), self.sessions.stop_times.standing);
        match took > stop_time {
            true => warn!(
                term,
                "released in {ms} ms, but a successor waits only {} for a silent leader; raise --stop-time",
                format_duration(stop_time)
            ),
            false => info!(term, "released in {ms} ms"),
        }
    }

    /// Repeats a release that has failed, until it works or the node has stopped.
    async fn insist(&self, mut released: Result<(), String>) {
        let mut pause = RETRY_PAUSES[0];
        while let Err(why) = released {
            self.note(Trouble::Release, Some(format!("the release failed: {why}")));
            if tokio::time::timeout(pause, self.engine.stopped()).await.is_ok() {
                return;
            }
            (released, pause) = (self.supervisor.release().await, (pause * 2).min(RETRY_PAUSES[1]));
        }
        self.note(Trouble::Release, None);
    }

    fn is_owed(&self) -> bool {
        self.supervisor.brief.debt.as_ref().is_some_and(Debt::is_owed)
    }

    fn has_work(&self) -> bool {
        self.has_standing || self.sessions.roll.borrow().count() > 0
    }

    fn addresses(&self) -> Vec<String> {
        self.supervisor.brief.vips.iter().map(ToString::to_string).collect()
    }

    /// Logs a trouble if it is new, and shows it until it is over.
    fn note(&self, trouble: Trouble, account: Option<String>) {
        self.edit(|board| match account {
            Some(account) if board.troubles.get(&trouble) != Some(&account) => {
                warn!("{account}");
                board.troubles.insert(trouble, account);
            }
            Some(_) => {}
            None => _ = board.troubles.remove(&trouble),
        });
    }

    fn edit(&self, change: impl FnOnce(&mut Board)) {
        let before = self.board.borrow().clone();
        change(&mut self.board.borrow_mut());
        if before != *self.board.borrow() {
            self.publish();
        }
    }

    fn publish(&self) {
        let board = self.board.borrow();
        let duties = self.has_work().then(|| DutyStatus {
            active: board.active,
            hooks: self.flags.has_hooks(),
            addresses: self.addresses(),
            sessions: self.sessions.roll.borrow().count(),
            stop_time_ms: self.sessions.stop_time().as_millis() as u64,
            problem: board.troubles.values().next().cloned(),
        });
        self.engine
            .send(Command::Duties((!self.job.is_empty()).then(|| board.job.clone()), duties));
    }
}
