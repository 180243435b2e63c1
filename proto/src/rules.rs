//! The rules that this crate's own tests take out, one at a time, to show that the checks can fail.
//!
//! Outside those tests [`Rule::holds`] is the constant `true`, so no program that links this
//! crate contains a switch.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    WaitAfterStart,
    SendTimeDeadline,
    DriftMargin,
    UnbrokenOffice,
    DiskBeforeGrant,
    BootId,
    PromiseTermNeverFalls,
    RestartKeepsPromisee,
    RenewalSkipsTermCheck,
    NomineesYield,
}

#[cfg(not(test))]
impl Rule {
    pub(crate) const fn holds(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static TAKEN_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Rule {
    pub(crate) fn holds(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }

    /// Runs `test` on this thread with the rule taken out.
    pub(crate) fn without<T>(self, test: impl FnOnce() -> T) -> T {
        TAKEN_OUT.set(Some(self));
        let outcome = test();
        TAKEN_OUT.set(None);
        outcome
    }
}
