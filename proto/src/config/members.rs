//! The members of a cluster, and their quorums.

use serde::{Deserialize, Serialize};

use super::member_set::MemberSet;
use super::stamp::Phase;

/// A member's identity, on the wire and on disk. It keeps it wherever it stands in the mesh.
///
/// It is not the *ID* of the topology, which is the member's priority in an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub(crate) u64);

impl MemberId {
    /// Stored states hold these, so the hash can never change.
    pub fn named(name: &str) -> Self {
        Self(xxhash_rust::xxh64::xxh64(name.to_lowercase().as_bytes(), 0))
    }
}

/// Everyone who takes part in one phase of a configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    /// Each one's place here is its index in a [`MemberSet`].
    list: Vec<MemberId>,
    /// Those places, in order of identity.
    sorted: Vec<u32>,
    all: MemberSet,
    /// A quorum has a majority of each of these.
    voters: Vec<MemberSet>,
    /// While a change is under way: those of the new topology, and which of them the old lacks.
    pub new: MemberSet,
    pub added: MemberSet,
    /// Whether they may elect with none that remembers. A topology that has been changed shows that
    /// a cluster was there before, which may still run on other machines.
    pub may_found: bool,
}

impl Members {
    pub fn new(phase: Phase, old: &[MemberId], new: &[MemberId]) -> Self {
        let (first, second) = phase.choose(old, new);
        let mut members = Self::listing(first.to_vec());
        if let Some(second) = second {
            let more = second.iter().filter(|&&member| members.index_of(member).is_none());
            members = Self::listing(first.iter().chain(more).copied().collect());
            let set = |of: &[MemberId]| of.iter().filter_map(|&it| members.index_of(it)).collect();
            let (old, new): (MemberSet, MemberSet) = (set(old), set(new));
            members.voters = match phase {
                Phase::Joint => vec![old.clone(), new.clone()],
                _ => vec![phase.choose(&old, &new).0.clone()],
            };
            members.added = new.without(&old);
            members.new = new;
        }
        members
    }

    fn listing(list: Vec<MemberId>) -> Self {
        let mut sorted: Vec<u32> = (0..list.len() as u32).collect();
        sorted.sort_unstable_by_key(|&index| list[index as usize]);
        let (all, (new, added)): (MemberSet, _) = ((0..list.len()).collect(), Default::default());
        Self { list, sorted, voters: vec![all.clone()], all, new, added, may_found: true }
    }

    /// Those of the mesh that elections run on come first, in row order.
    pub fn list(&self) -> &[MemberId] {
        &self.list
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// `None` for a stranger.
    pub fn index_of(&self, member: MemberId) -> Option<usize> {
        let found = self.sorted.binary_search_by_key(&member, |&index| self.list[index as usize]);
        Some(self.sorted[found.ok()?] as usize)
    }

    /// Whether `set` holds members only.
    pub fn covers(&self, set: &MemberSet) -> bool {
        self.all.covers(set)
    }

    /// The size of a majority: more than half, so that any two share a member.
    pub fn quorum_of(count: usize) -> usize {
        count / 2 + 1
    }

    /// Whether `granted` of `count` members can begin a leadership, if `empty` of those may have
    /// forgotten a term. Those that remember must meet every earlier quorum, or nobody be missing.
    pub fn suffice(count: usize, granted: usize, empty: usize) -> bool {
        let quorum = Self::quorum_of(count);
        granted >= quorum && (granted.saturating_sub(empty) > count - quorum || granted >= count)
    }

    pub fn can_elect(&self, granted: &MemberSet, empty: &MemberSet) -> bool {
        let suffices =
            |it: &MemberSet| Self::suffice(it.count(), it.shared(granted), it.shared(empty));
        self.voters.iter().all(suffices) && (self.may_found || !empty.covers(granted))
    }

    /// The same, if an election has met that many. Counts alone do not show a joint quorum.
    pub fn are_enough(&self, met: usize, empty: usize) -> bool {
        matches!(&self.voters[..], [voters] if Self::suffice(voters.count(), met, empty))
            && (self.may_found || empty < met)
    }

    pub fn is_quorum(&self, set: &MemberSet) -> bool {
        self.voters.iter().all(|voters| voters.has_majority_in(set))
    }

    /// Whether `set` is a quorum even without one of its members, whichever that is.
    pub fn has_spare(&self, set: &MemberSet) -> bool {
        self.voters.iter().all(|voters| voters.shared(set) > Self::quorum_of(voters.count()))
    }
}
