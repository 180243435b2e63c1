//! The members of a cluster, and their quorums.

use serde::{Deserialize, Serialize};

use super::member_set::MemberSet;

/// A member's identity, on the wire and on disk. Only the mesh knows where a member stands.
///
/// It is not the *ID* of the topology, which is the member's priority in an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub(crate) [i16; 3]);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    /// In order of identity, each with its index in a [`MemberSet`].
    indices: Vec<(MemberId, u16)>,
    all: MemberSet,
}

impl Members {
    pub fn new(members: impl IntoIterator<Item = (MemberId, u16)>) -> Self {
        let mut indices: Vec<(MemberId, u16)> = members.into_iter().collect();
        let mut all = MemberSet::default();
        indices.iter().for_each(|&(_, index)| all.insert(index.into()));
        indices.sort_unstable();
        assert_eq!(all.count(), indices.len(), "each member has an index of its own");
        Self { indices, all }
    }

    pub fn count(&self) -> usize {
        self.indices.len()
    }

    /// `None` for a stranger.
    pub fn index_of(&self, member: MemberId) -> Option<usize> {
        let found = self.indices.binary_search_by_key(&member, |&(member, _)| member).ok()?;
        Some(self.indices[found].1.into())
    }

    /// Whether `set` holds members only.
    pub fn covers(&self, set: &MemberSet) -> bool {
        self.all.covers(set)
    }

    /// The size of a quorum: more than half, so that any two share a member.
    pub fn quorum_of(count: usize) -> usize {
        count / 2 + 1
    }

    pub fn quorum(&self) -> usize {
        Self::quorum_of(self.count())
    }

    /// Whether `granted` of `count` members can begin a leadership, if `empty` of those may have
    /// forgotten a term. Those that remember must meet every earlier quorum, or nobody be missing.
    pub fn suffice(count: usize, granted: usize, empty: usize) -> bool {
        let quorum = Self::quorum_of(count);
        granted >= quorum && (granted.saturating_sub(empty) > count - quorum || granted >= count)
    }

    pub fn can_elect(&self, granted: &MemberSet, empty: &MemberSet) -> bool {
        Self::suffice(self.count(), granted.count(), empty.count())
    }

    pub fn is_quorum(&self, set: &MemberSet) -> bool {
        set.count() >= self.quorum()
    }
}
