//! Holding office: the guard that a program gets, and the chair that it shares with the engine.

use std::time::Duration;

use hm_proto::lease;
use hm_proto::node::Input;
use hm_proto::types::{Term, Time};
use tokio::sync::watch;

use crate::clock;
use crate::engine::{Command, Handle};

#[derive(Clone, Copy, Default, PartialEq)]
struct Occupancy {
    office: Option<lease::Office>,
    /// The last term for which a guard was handed out.
    guarded: Option<Term>,
    /// The engine has ended.
    closed: bool,
}

/// What the engine last said of office. Readers check it against the clock themselves, so an
/// engine that is held up cannot leave a stale answer behind.
#[derive(Clone, Default)]
pub(crate) struct Chair(watch::Sender<Occupancy>);

impl Chair {
    /// Returns the term of a handover that has no guard to wait for.
    pub fn publish(&self, office: Option<lease::Office>) -> Option<Term> {
        let mut unguarded = None;
        self.0.send_if_modified(|chair| {
            unguarded =
                office.filter(|office| office.leaving && chair.guarded != Some(office.term));
            std::mem::replace(&mut chair.office, office) != office
        });
        unguarded.map(|office| office.term)
    }

    pub fn close_on_drop(&self) -> impl Drop + use<> {
        struct Closing(Chair);
        impl Drop for Closing {
            fn drop(&mut self) {
                self.0.0.send_replace(Occupancy { closed: true, ..Occupancy::default() });
            }
        }
        Closing(self.clone())
    }

    pub fn office(&self) -> Option<lease::Office> {
        self.0.borrow().office.filter(|office| clock::now() < office.until)
    }

    pub async fn holds_above(&self, term: Term) {
        _ = self.0.subscribe().wait_for(|chair| chair.office.is_some_and(|o| o.term > term)).await;
    }

    /// Waits for a spell that has no guard yet. `None` once the engine has ended.
    async fn take(&self) -> Option<Term> {
        let mut changes = self.0.subscribe();
        while !changes.borrow_and_update().closed {
            let mut taken = None;
            self.0.send_if_modified(|chair| {
                let open =
                    chair.office.filter(|office| !office.leaving && clock::now() < office.until);
                taken = open.map(|office| office.term).filter(|&term| chair.guarded != Some(term));
                chair.guarded = taken.or(chair.guarded);
                false
            });
            if taken.is_some() {
                return taken;
            }
            changes.changed().await.ok()?;
        }
        None
    }
}

/// Why work must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The node is handing over. It keeps office until the [`Office`] is dropped, so there is time
    /// to finish in order.
    Handover,
    /// The lease is about to run out, or has. Stop at once: another node will lead.
    Lapse,
}

/// One spell in office. Drop it once the work has stopped: that is what lets a successor start.
///
/// Dropping it unasked counts as a failure, and the node backs off while another leads.
pub struct Office {
    term: Term,
    engine: Handle,
    changes: watch::Receiver<Occupancy>,
    margin: Duration,
    /// Whether the holder has been told of a lapse, so that dropping this is no failure.
    pub(crate) lapsing: bool,
}

impl Office {
    pub(crate) async fn next(engine: &Handle, margin: Duration) -> Option<Self> {
        engine.send(Command::Input(Input::HasWork));
        let term = engine.chair.take().await?;
        Some(Self {
            term,
            engine: engine.clone(),
            changes: engine.chair.0.subscribe(),
            margin,
            lapsing: false,
        })
    }

    /// Higher than that of every earlier spell in the cluster. Send it with each write, so that
    /// the store can refuse a leader that was paused between checking and writing.
    pub fn term(&self) -> u64 {
        self.term.0
    }

    /// How long no other node can hold office, as of now. Zero once this spell is over.
    pub fn time_left(&self) -> Duration {
        self.current().map_or(Duration::ZERO, |office| office.until - clock::now())
    }

    /// Waits until the work must stop. A lapse is given a tenth of a lease ahead.
    ///
    /// It is cancel-safe, and needs a tokio runtime with timers.
    pub async fn ended(&mut self) -> End {
        while self.time_left() > self.margin {
            if self.current().is_some_and(|office| office.leaving) {
                return End::Handover;
            }
            self.pause().await;
        }
        self.lapsing = true;
        End::Lapse
    }

    /// Waits for a lapse only. Use it to bound the work of a handover.
    pub async fn lapsed(&mut self) {
        while self.time_left() > self.margin {
            self.pause().await;
        }
        self.lapsing = true;
    }

    /// Waits for a renewal or any other change, or until a lapse is near.
    pub(crate) async fn pause(&mut self) {
        let left = self.time_left().saturating_sub(self.margin);
        _ = tokio::time::timeout(clock::timer_span(left), self.changes.changed()).await;
    }

    pub(crate) fn current(&self) -> Option<lease::Office> {
        self.engine.chair.office().filter(|office| office.term == self.term)
    }

    /// When the work must be stopped by force, unless the lease is renewed.
    pub(crate) fn kill_at(&self) -> Time {
        self.current().map_or(Time::default(), |office| office.until.earlier_by(self.margin))
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        let input = if self.lapsing { Input::Yielded } else { Input::Vacated };
        self.engine.send(Command::Input(input(self.term)));
    }
}
