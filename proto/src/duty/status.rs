//! What an operator is shown of a duty.

use std::collections::BTreeMap;

use crate::types::Booking;

/// What can be wrong, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Release,
    Session,
    Start,
    Follow,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DutyRecord {
    /// Whether the duties have started in full, and their release has yet to end.
    pub is_active: bool,
    /// The last scheduled time that this node has run.
    pub last_run: Option<Booking>,
    /// How the job last ended.
    pub last_exit: Option<String>,
    troubles: BTreeMap<Trouble, String>,
}

impl DutyRecord {
    /// The gravest thing that has gone wrong, and has not worked since.
    pub fn problem(&self) -> Option<&str> {
        self.troubles.values().next().map(String::as_str)
    }

    /// Says whether the account is news.
    pub(super) fn note(&mut self, trouble: Trouble, account: &str) -> bool {
        self.troubles.insert(trouble, account.into()).as_deref() != Some(account)
    }

    pub(super) fn clear(&mut self, trouble: Trouble) {
        self.troubles.remove(&trouble);
    }
}
