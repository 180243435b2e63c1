//! A value that is kept on disk.

/// Counts the changes to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(u64);

impl Revision {
    /// What was read at the start may have been in a cache only, so it counts as not yet saved.
    pub const AT_START: Self = Self(1);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Durable<T> {
    value: T,
    revision: Revision,
    saved: Revision,
}

impl<T: Copy + PartialEq> Durable<T> {
    pub fn new(value: T) -> Self {
        Self { value, revision: Revision::AT_START, saved: Revision(0) }
    }

    /// With every change applied, on disk yet or not.
    pub fn value(&self) -> T {
        self.value
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn has_saved(&self, revision: Revision) -> bool {
        self.saved >= revision
    }

    pub fn is_saved(&self) -> bool {
        self.has_saved(self.revision)
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut T)) -> Revision {
        let before = self.value;
        change(&mut self.value);
        self.revision.0 += u64::from(self.value != before);
        self.revision
    }

    /// The value as it was at `revision` has been synced.
    pub(crate) fn note_saved(&mut self, revision: Revision) {
        self.saved = revision;
    }
}
