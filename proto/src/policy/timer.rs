//! Every time at which policy has something to do.

/// [`Policy::due_at`](super::Policy) works out when each is due from the present state, so none is
/// ever stale. Of several that are due at once, they are handled in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    /// The leader has not been heard for a lease.
    LeaderLost,
    /// A node that is stopping has waited long enough for one of its reasons to stay.
    Departure,
    /// A node that was asked to stand aside has not been stopped.
    StandAside,
    /// A back-off ends, or its pause does.
    BackOff,
    /// A candidate has had no majority for too long.
    GiveUp,
    /// The node has done well for long enough to clear its count of failures.
    Steady,
    /// The node has waited out its hold-down, and may preempt the leader.
    HoldDown,
    /// No leader has been heard, or the last round has brought none.
    Election,
    /// The leader elects a successor.
    SuccessorElection,
    /// A pre-vote's next wave, its tallies or its end.
    PreVote,
    /// A nominee becomes a candidate.
    Stand,
    /// A candidate's or leader's next wave.
    Wave,
}

impl Timer {
    pub const ALL: [Self; 12] = [
        Self::LeaderLost,
        Self::Departure,
        Self::StandAside,
        Self::BackOff,
        Self::GiveUp,
        Self::Steady,
        Self::HoldDown,
        Self::Election,
        Self::SuccessorElection,
        Self::PreVote,
        Self::Stand,
        Self::Wave,
    ];
}
