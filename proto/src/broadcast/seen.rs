//! How a node knows a flood that it has already passed on, once the wave itself is forgotten.
//!
//! Without this, one link with more than a lease of delay would bring each wave back as new, and a
//! dead leader's renewals would go round the cluster for ever.

use crate::types::Term;
use crate::wire::{Claimant, Release, WaveId};

/// A straggler outlives this many later claimants only by rare chance, and then floods once more.
const MAX_CLAIMANTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Entry {
    claimant: Claimant,
    /// Its highest wave that has been forgotten, and its highest release.
    seq: u64,
    released: Option<Term>,
}

/// The claimant that was last heard of comes last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SeenWaves(Vec<Entry>);

impl SeenWaves {
    pub(super) fn is_stale(&self, wave: WaveId) -> bool {
        let entry = self.0.iter().rfind(|entry| entry.claimant == wave.claimant);
        entry.is_some_and(|entry| wave.seq <= entry.seq || Some(wave.term) <= entry.released)
    }

    pub(super) fn forget(&mut self, wave: WaveId) {
        let entry = self.entry(wave.claimant);
        entry.seq = entry.seq.max(wave.seq);
    }

    /// Notes a release, and says whether it is news.
    pub(super) fn release(&mut self, release: Release) -> bool {
        let entry = self.entry(release.claimant);
        let is_news = Some(release.term) > entry.released;
        entry.released = entry.released.max(Some(release.term));
        is_news
    }

    fn entry(&mut self, claimant: Claimant) -> &mut Entry {
        let known = self.0.iter().rposition(|entry| entry.claimant == claimant);
        let entry =
            known.map_or(Entry { claimant, seq: 0, released: None }, |at| self.0.remove(at));
        if self.0.len() == MAX_CLAIMANTS {
            self.0.remove(0);
        }
        self.0.push(entry);
        self.0.last_mut().expect("one was just added")
    }
}
