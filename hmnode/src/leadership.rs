//! The leadership state that the engine shares with the program.

use hm_proto::lease::Leadership;
use hm_proto::types::Term;
use tokio::sync::watch;

use crate::clock;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Published {
    leadership: Option<Leadership>,
    /// The last term for which an `Office` was handed out.
    guarded: Option<Term>,
    /// The engine has ended.
    closed: bool,
}

/// What the engine last said. Readers check it against the clock themselves, so an engine that is
/// held up cannot leave a stale answer behind.
#[derive(Clone, Default)]
pub(crate) struct SharedLeadership(watch::Sender<Published>);

impl SharedLeadership {
    /// Returns the term of a handover, or the `unconfirmed` one, if it has no work to wait for.
    pub fn publish(
        &self,
        leadership: Option<Leadership>,
        unconfirmed: Option<Term>,
    ) -> Option<Term> {
        let ending = leadership.filter(|it| it.leaving).map(|it| it.term).or(unconfirmed);
        let mut unguarded = None;
        self.0.send_if_modified(|shared| {
            unguarded = ending.filter(|&term| shared.guarded != Some(term));
            std::mem::replace(&mut shared.leadership, leadership) != leadership
        });
        unguarded
    }

    pub fn close_on_drop(&self) -> impl Drop + use<> {
        struct Closing(watch::Sender<Published>);
        impl Drop for Closing {
            fn drop(&mut self) {
                self.0.send_replace(Published { closed: true, ..Published::default() });
            }
        }
        Closing(self.0.clone())
    }

    pub fn current(&self) -> Option<Leadership> {
        self.0.borrow().leadership.filter(|leadership| clock::now() < leadership.until)
    }

    pub fn changes(&self) -> watch::Receiver<Published> {
        self.0.subscribe()
    }

    pub async fn leads_above(&self, term: Term) {
        _ = self
            .changes()
            .wait_for(|shared| shared.leadership.is_some_and(|it| it.term > term))
            .await;
    }

    /// Waits for a term that has not been handed out yet. `None` once the engine has ended.
    pub async fn take(&self) -> Option<Term> {
        let mut changes = self.changes();
        while !changes.borrow_and_update().closed {
            let mut taken = None;
            self.0.send_if_modified(|shared| {
                let open = shared.leadership.filter(|it| !it.leaving && clock::now() < it.until);
                taken = open.map(|it| it.term).filter(|&term| shared.guarded != Some(term));
                shared.guarded = taken.or(shared.guarded);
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
