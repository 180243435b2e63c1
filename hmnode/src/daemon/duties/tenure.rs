//! The duties of one term, from their start until they are to end.

use std::time::Duration;

use hm_cli::schedule::{self, Due, Outlook, Timetable};
use hm_proto::lease::Leadership;
use hm_proto::policy::Order as NodeOrder;
use hm_proto::types::{Booking, Term, Time};
use humantime::format_duration;
use tracing::{info, warn};

use super::{Duties, Trouble};
use crate::clock;
use crate::daemon::supervise::orders::{Order, Outcome, Variables};
use crate::daemon::supervise::{LastLine, Run};
use crate::office::Office;

/// How long a failed hook's last words are waited for.
const LAST_WORDS: Duration = Duration::from_millis(20);

/// `Err` is why the watchdog has ended, or must.
type Step<T> = Result<T, Outcome>;

pub struct Tenure<'a> {
    duties: &'a Duties<'a>,
    office: &'a mut Office,
    run: &'a mut Run,
    output: &'a mut LastLine,
    /// Whether the watchdog has been told to begin.
    pub has_begun: bool,
    /// Whether sessions are let in, and whether the watchdog knows of any.
    admits: bool,
    is_shared: bool,
    /// Since when the duties have been stopping in order.
    stopping_since: Option<Time>,
}

impl<'a> Tenure<'a> {
    pub fn new(
        duties: &'a Duties,
        office: &'a mut Office,
        run: &'a mut Run,
        output: &'a mut LastLine,
    ) -> Self {
        let (has_begun, admits, is_shared, stopping_since) = Default::default();
        Self { duties, office, run, output, has_begun, admits, is_shared, stopping_since }
    }

    /// Returns once nothing is left to do but to kill and to release.
    pub async fn serve(&mut self) {
        let served = self.carry_out().await;
        self.begin_stopping();
        let ended = match served {
            Ok(()) => self.await_sessions().await,
            Err(outcome) => Err(outcome),
        };
        match ended {
            Ok(()) => {}
            Err(Outcome::Expired) => self.office.expiring = true,
            Err(outcome) => self.duties.note(Trouble::Start, Some(outcome.to_string())),
        }
    }

    async fn carry_out(&mut self) -> Step<()> {
        let Duties { flags, job, sessions, engine, .. } = self.duties;
        while !self.is_leaving()? && self.leadership()?.stop_time < sessions.stop_times.standing {
            self.step(Time::NEVER).await?;
        }
        if self.is_leaving()? {
            return Ok(());
        }
        self.order(&Order::Deadline(self.office.kill_at()))?;
        self.has_begun = true;
        self.order(&Order::Begin(self.term().0))?;
        if flags.on_acquire.is_some() {
            self.acquire().await?;
        }
        engine.order(NodeOrder::WorkBegun(self.term()));
        if self.is_leaving()? {
            return Ok(());
        }
        if !flags.vip.is_empty() {
            self.order(&Order::HoldAddresses)?;
            while self.step(Time::NEVER).await?.is_none() {}
            info!(term = self.term().0, "holding {}", self.duties.addresses().join(" "));
        }
        self.admits = true;
        self.duties.note(Trouble::Start, None);
        self.duties.edit(|board| board.active = true);
        match &self.duties.timetable {
            Some(timetable) => return self.keep_schedule(timetable).await,
            None if !job.is_empty() => return self.run_job(None).await,
            None => {}
        }
        // With nothing else to do, the last session's end is like the end of a job.
        while !self.is_leaving()? && self.duties.has_work() {
            self.step(Time::NEVER).await?;
        }
        Ok(())
    }

    async fn acquire(&mut self) -> Step<()> {
        let (leadership, view) = (self.leadership()?, self.duties.engine.view());
        let unfenced: Vec<&str> =
            leadership.unfenced(view.me()).members().map(|it| view.name(it)).collect();
        let previous = unfenced.first().copied().or(leadership.previous().map(|it| view.name(it)));
        let variables = [
            ("HM_PREVIOUS", previous.unwrap_or_default()),
            ("HM_PREVIOUS_STOPPED", if unfenced.is_empty() { "yes" } else { "no" }),
            ("HM_UNFENCED", &unfenced.join("\n")),
        ];
        self.order(&Order::Acquire(variables.map(|(name, it)| (name.into(), it.into())).into()))?;
        let limit = self.duties.flags.hook_timeout();
        let gives_up = clock::now() + limit;
        let failure = loop {
            match self.step(gives_up).await? {
                Some(Outcome::Exited(0)) => return Ok(()),
                Some(outcome) => break outcome.to_string(),
                None if clock::now() >= gives_up => {
                    break format!("no result within {}", format_duration(limit));
                }
                None => {}
            }
        };
        let why = self.output.explain(failure, LAST_WORDS).await;
        Err(Outcome::Failed(format!("the acquire hook failed: {why}")))
    }

    /// Runs the job until it ends: for good, or for one time of the schedule.
    async fn run_job(&mut self, time: Option<Booking>) -> Step<()> {
        let (term, shown) = (self.term().0, time.map(schedule::show));
        let variables: Variables =
            shown.iter().map(|it| ("HM_SCHEDULED".into(), it.clone())).collect();
        self.order(&Order::Command(variables))?;
        info!(term, time = shown, "job started");
        self.duties.edit(|board| (board.job.running, board.job.last_run) = (true, shown));
        let ended = self.attend_job(time.is_some()).await;
        let (Ok(exit) | Err(exit)) = &ended;
        let is_expected = match time {
            None => self.stopping_since.is_some() || *exit == Outcome::Expired,
            Some(_) => *exit == Outcome::Exited(0),
        };
        match (is_expected, time) {
            (true, _) => info!(term, "job ended: {exit}"),
            (false, Some(_)) => warn!(term, "job ended: {exit}"),
            (false, None) => warn!(
                term,
                "job ended: {exit}; a job must stay in the foreground while its node leads, or have a --schedule"
            ),
        }
        self.duties.edit(|board| {
            (board.job.running, board.job.last_exit) = (false, Some(exit.to_string()))
        });
        match ended {
            Err(Outcome::Expired) => Err(Outcome::Expired),
            // It has been reported, and the next step finds the watchdog gone.
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// A scheduled run has the first half of the grace to finish by itself.
    async fn attend_job(&mut self, is_scheduled: bool) -> Step<Outcome> {
        let (grace, mut is_told) = (self.duties.flags.stop_grace(), false);
        loop {
            let since =
                self.is_leaving()?.then_some(self.stopping_since).flatten().unwrap_or(Time::NEVER);
            let (told_at, killed_at, now) =
                (since + grace / 2 * is_scheduled.into(), since + grace, clock::now());
            if now >= told_at && !std::mem::replace(&mut is_told, true) {
                self.run.order(&Order::Terminate);
            } else if now >= killed_at {
                let grace = format_duration(grace);
                return Ok(Outcome::Failed(format!("killed after its stop grace of {grace}")));
            }
            if let Some(outcome) = self.step(if is_told { killed_at } else { told_at }).await? {
                return Ok(outcome);
            }
        }
    }

    async fn keep_schedule(&mut self, timetable: &Timetable) -> Step<()> {
        while !self.is_leaving()? {
            let Outlook { due, next, problem } =
                timetable.outlook(self.leadership()?.booked, schedule::now());
            self.duties.note(Trouble::Schedule, problem);
            self.duties.edit(|board| board.job.next_run = next.map(schedule::show));
            if let Some(Due::Begin(time) | Due::Run(time)) = due {
                self.win(time).await?;
                if due == Some(Due::Run(time)) {
                    self.run_job(Some(time)).await?;
                }
                continue;
            }
            // Each renewal wakes it too, so it follows a wall clock that is stepped.
            let wall = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
            let left = next.map(|it| Duration::from_secs(it.0).saturating_sub(wall));
            self.step(left.map_or(Time::NEVER, |left| clock::now() + left)).await?;
        }
        Ok(())
    }

    /// Returns once a majority has stored `time`, which no other leader can then run.
    async fn win(&mut self, time: Booking) -> Step<()> {
        self.duties.engine.order(NodeOrder::Book(self.term(), time));
        while self.leadership()?.won != time {
            self.is_leaving()?;
            let gives_up =
                self.stopping_since.map_or(Time::NEVER, |it| it + self.duties.flags.stop_grace());
            if clock::now() >= gives_up {
                return Err(Outcome::Failed(format!(
                    "no majority stored {}",
                    schedule::show(time)
                )));
            }
            self.step(gives_up).await?;
        }
        Ok(())
    }

    /// Renews for them, for so long that the promises end with the grace, and for half of that at least.
    async fn await_sessions(&mut self) -> Step<()> {
        let Duties { flags, sessions, engine, .. } = self.duties;
        let grace = flags.stop_grace();
        let promised = engine.view().timing().promise(sessions.stop_time());
        let gives_up = self.begin_stopping() + grace.saturating_sub(promised).max(grace / 2);
        while !sessions.roll.borrow().holding.is_empty() && clock::now() < gives_up {
            self.step(gives_up).await?;
        }
        Ok(())
    }

    /// Passes the last renewal on, lets sessions in, and waits for any news or for `limit`. It gives
    /// the outcome of the last start, if that is the news.
    async fn step(&mut self, limit: Time) -> Step<Option<Outcome>> {
        let (sessions, leadership) = (&self.duties.sessions, self.leadership()?);
        self.run.order(&Order::Deadline(leadership.kill_at));
        let is_safe = self.admits && leadership.stop_time >= sessions.stop_times.with_session;
        let admits = is_safe && !leadership.leaving && !sessions.roll.borrow().waiting.is_empty();
        let is_shared = admits || !sessions.roll.borrow().holding.is_empty();
        if is_shared != self.is_shared {
            self.order(&Order::Shared(is_shared))?;
            self.is_shared = is_shared;
        }
        if admits {
            sessions.admit(leadership.term);
        }
        let mut roll = sessions.roll.subscribe();
        tokio::select! {
            biased;
            outcome = self.run.outcome() => return outcome.map(Some),
            _ = tokio::time::timeout(limit - clock::now(), self.office.pause()) => {}
            _ = roll.changed() => {}
        }
        Ok(None)
    }

    fn order(&mut self, order: &Order) -> Step<()> {
        self.run.order(order).then_some(()).ok_or(Outcome::WatchdogDied)
    }

    fn is_leaving(&mut self) -> Step<bool> {
        Ok(self.leadership()?.leaving.then(|| self.begin_stopping()).is_some())
    }

    fn begin_stopping(&mut self) -> Time {
        self.admits = false;
        self.duties.sessions.tell_to_stop();
        *self.stopping_since.get_or_insert_with(clock::now)
    }

    fn leadership(&self) -> Step<Leadership> {
        self.office.current().filter(|it| clock::now() < it.kill_at).ok_or(Outcome::Expired)
    }

    fn term(&self) -> Term {
        Term(self.office.term())
    }
}
