//! This node's account of each change of leader.
//!
//! A leader that steps down tells its peers why. They, or the peers that see its connections close,
//! are the witnesses: once they hear the next leader, their accounts are flooded. All but that one
//! word waits until the change is over, so as not to slow it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use hm_client::history::{self, Cause, Change, Ending, Entry};
use hm_proto::policy::{self, Ineligibility, Motive};
use hm_proto::types::Term;
use hm_proto::wire::{Claim, Purpose};
use tokio::sync::oneshot;
use tracing::{debug, info};

use super::status::Facts;
use crate::handle::{Chore, Command, Handle};

const SPREAD_PAUSE: Duration = Duration::from_millis(10);
/// A later account of an older change than these is dropped.
const KEPT: usize = 8;

struct Account {
    change: Change,
    is_spread: bool,
    is_written: bool,
    is_logged: bool,
}

pub(super) struct Chronicle {
    engine: Handle,
    folder: PathBuf,
    /// The last leader, and what would be said of its end if another followed now.
    last: Option<Ending>,
    is_last_written: bool,
    /// Whether this life has heard a claim. If not, the next leader's start may be long past.
    is_present: bool,
    /// While this node is leaving: why.
    motive: Option<(Cause, Option<String>)>,
    accounts: BTreeMap<Term, Account>,
    /// Resolves when the last write is over.
    writing: Option<oneshot::Receiver<()>>,
}

impl Chronicle {
    pub fn new(engine: Handle, folder: PathBuf) -> Self {
        let endings = history::read(&folder).into_iter().map(|entry| match entry {
            Entry::Ending(ending) => ending,
            Entry::Change(Change { leader, term, .. }) => {
                Ending { leader, term, at_us: None, cause: Cause::Unknown, detail: None }
            }
        });
        let last = endings.max_by_key(|it| (it.term, it.merit()));
        let (is_present, motive, accounts, writing) = Default::default();
        Self { engine, folder, last, is_last_written: true, is_present, motive, accounts, writing }
    }

    pub fn heard_claim(&mut self, claim: &Claim, facts: &Facts) {
        self.is_present |= claim.purpose == Purpose::First;
        let is_its =
            |last: &&mut Ending| claim.purpose.is_renewal() && last.term == claim.wave.term;
        let Some(last) = self.last.as_mut().filter(is_its) else { return };
        // Its last wave may still be on its way round when its connection closes.
        let (now, overdue) = (now_us(), facts.view.timing().overdue.as_micros() as u64);
        if last.cause < Cause::Crash
            || (last.cause == Cause::Crash && last.at_us < Some(now.saturating_sub(overdue)))
        {
            (last.cause, last.at_us, self.is_present) = (Cause::Silence, Some(now), true);
        }
    }

    pub fn heard_leader(&mut self, leader: &str, term: Term, is_own: bool) {
        if self.last.as_ref().is_some_and(|last| last.term == term) {
            return;
        }
        let (at_us, leader) = (now_us(), leader.to_owned());
        let next = Ending {
            leader: leader.clone(),
            term,
            at_us: Some(at_us),
            cause: Cause::Silence,
            detail: None,
        };
        let after = self.last.replace(next);
        self.is_last_written = true;
        if std::mem::replace(&mut self.is_present, true) || is_own {
            let gap_us = after.as_ref().and_then(|it| Some(at_us.saturating_sub(it.at_us?)));
            let is_witness = after.as_ref().is_some_and(|it| it.cause > Cause::Silence);
            self.take(Change { leader, term, at_us, after, gap_us }, is_witness, SPREAD_PAUSE);
        }
    }

    pub fn connection_closed(&mut self, peer: &str) {
        // A connection that has gone silent is closed by a leader that is alive, too.
        let silence = self.engine.view().timing().silence.as_micros() as u64;
        let was_heard = |it: &Ending| it.at_us.is_some_and(|at| now_us() < at + silence);
        self.amend(|it| it.leader == peer && was_heard(it), Cause::Crash, None);
    }

    pub fn leaving(&mut self, motive: Motive, facts: &Facts) {
        self.motive = Some(match motive {
            Motive::Preempted => (Cause::Preemption, None),
            Motive::Transfer(_) => (Cause::Transfer, None),
            Motive::Ineligible(Ineligibility::Drained) => (Cause::Drain, None),
            Motive::Ineligible(Ineligibility::Unhealthy) => {
                (Cause::FailedCheck, facts.health_error.clone())
            }
            Motive::Ineligible(Ineligibility::DeviceDown) => {
                (Cause::FailedDuty, facts.device_error.clone())
            }
            Motive::Ineligible(Ineligibility::Removed | Ineligibility::ZeroId) => {
                (Cause::Removal, None)
            }
            Motive::Ineligible(_) => (Cause::Stop, None),
        });
    }

    /// Returns what to tell this node's peers.
    pub fn stepped_down(&mut self, term: Term, how: policy::Ending, facts: &Facts) -> Entry {
        let problem = facts.duties.as_ref().and_then(|it| it.problem.clone());
        let exit = facts
            .job
            .as_ref()
            .and_then(|it| Some(format!("the job ended: {}", it.last_exit.as_ref()?)));
        let (cause, detail) = match (self.motive.take(), how) {
            (Some((cause, None)), policy::Ending::Unconfirmed) => (cause, problem),
            (Some(motive), _) => motive,
            (None, policy::Ending::Expired) => {
                (Cause::Silence, Some("no majority renewed its lease".into()))
            }
            (None, _) => (Cause::FailedDuty, problem.or(exit).or(Some("its work ended".into()))),
        };
        // One that has lost its lease may learn that long after.
        let at_us = (cause > Cause::Silence).then(now_us);
        let ending = Ending { leader: facts.view.name.clone(), term, at_us, cause, detail };
        self.last = Some(ending.clone());
        self.write_last();
        Entry::Ending(ending)
    }

    pub fn heard_gossip(&mut self, entry: Entry) {
        match entry {
            Entry::Change(change) => self.take(change, true, Duration::ZERO),
            Entry::Ending(Ending { term, cause, detail, .. }) => {
                self.amend(|it| it.term == term, cause, detail);
                if self.last.as_ref().is_some_and(|last| last.term == term) {
                    self.write_last();
                }
            }
        }
    }

    /// What the files may lack.
    pub fn recent(&self) -> Vec<Entry> {
        self.accounts.values().map(|it| Entry::Change(it.change.clone())).collect()
    }

    pub fn take_unspread(&mut self) -> Vec<Entry> {
        let unspread = self.accounts.values_mut().filter_map(|it| {
            (!std::mem::replace(&mut it.is_spread, true)).then(|| Entry::Change(it.change.clone()))
        });
        unspread.collect()
    }

    /// Writes on a thread of its own. If that fails, the other nodes have the entries.
    pub fn write(&mut self, me: &str) {
        let mut entries: Vec<Entry> = Vec::new();
        for Account { change, is_written, is_logged, .. } in self.accounts.values_mut() {
            entries.extend(
                (!std::mem::replace(is_written, true)).then(|| Entry::Change(change.clone())),
            );
            if let Some(after) =
                change.after.as_ref().filter(|_| change.leader == me && !*is_logged)
            {
                let gap = change
                    .gap_ms()
                    .map(|gap| format!(", with a gap of {gap} ms"))
                    .unwrap_or_default();
                info!(
                    term = change.term.0,
                    "took over from {}{gap}: {}",
                    after.leader,
                    change.why()
                );
                *is_logged = true;
            }
        }
        let is_last_due = !std::mem::replace(&mut self.is_last_written, true);
        entries.extend(self.last.clone().filter(|_| is_last_due).map(Entry::Ending));
        if entries.is_empty() {
            return;
        }
        let (folder, (done, writing)) = (self.folder.clone(), oneshot::channel());
        let earlier = self.writing.replace(writing);
        _ = std::thread::Builder::new().name("history".into()).spawn(move || {
            earlier.map(oneshot::Receiver::blocking_recv);
            _ = history::append(&folder, &entries)
                .inspect_err(|it| debug!("cannot write the history: {it}"));
            done.send(())
        });
    }

    pub async fn finish(&mut self, me: &str) {
        self.write(me);
        if let Some(writing) = self.writing.take() {
            _ = writing.await;
        }
    }

    /// The word of an ending may come just after the next leader's first wave.
    fn amend(&mut self, is_it: impl Fn(&Ending) -> bool, cause: Cause, detail: Option<String>) {
        let is_news = |it: &Ending| {
            let told = Ending { cause, detail: detail.clone(), ..it.clone() };
            is_it(it) && told.merit() > it.merit()
        };
        if let Some(last) = self.last.as_mut().filter(|it| is_news(it)) {
            last.at_us = (cause > Cause::Silence).then(now_us).or(last.at_us);
            (last.cause, last.detail) = (cause, detail);
            return;
        }
        let newest = self.accounts.values().next_back().map(|it| it.change.clone());
        let is_fresh = |it: &Change| now_us() < it.at_us + SPREAD_PAUSE.as_micros() as u64;
        if let Some(mut change) = newest.filter(is_fresh)
            && let Some(after) = change.after.as_mut().filter(|it| is_news(it))
        {
            (after.cause, after.detail) = (cause, detail);
            // It is no witness of the gap.
            change.gap_us = None;
            self.take(change, true, SPREAD_PAUSE);
        }
    }

    fn take(&mut self, change: Change, spreads: bool, pause: Duration) {
        let (term, is_new) = (change.term, !self.accounts.contains_key(&change.term));
        let new = || Account {
            change: change.clone(),
            is_spread: true,
            is_written: false,
            is_logged: false,
        };
        let account = self.accounts.entry(term).or_insert_with(new);
        if !(account.change.merge(change) || is_new) {
            return;
        }
        (account.is_written, account.is_spread) = (false, account.is_spread && !spreads);
        if self.accounts.len() > KEPT {
            self.accounts.pop_first();
        }
        if spreads {
            self.put_off(Chore::Spread, pause);
        }
        self.put_off_write();
    }

    fn write_last(&mut self) {
        self.is_last_written = false;
        self.put_off_write();
    }

    /// By then the witnesses have been heard.
    fn put_off_write(&self) {
        self.put_off(Chore::Write, self.engine.view().timing().renew + SPREAD_PAUSE);
    }

    fn put_off(&self, chore: Chore, pause: Duration) {
        let engine = self.engine.clone();
        tokio::spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            engine.send(Command::Chronicle(chore));
        });
    }
}

fn now_us() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
