//! When a candidate gives up.

use std::time::Duration;

use super::event::Withdrawal;
use crate::lease::Obstacle;
use crate::types::Time;
use crate::wire::Purpose;

/// A leader that has not begun to leave after this many leases has not heard the challenge. The
/// challenger withdraws, and tries again after as long.
pub(super) const CHALLENGE_LEASES: u32 = 2;
/// A candidate that has no majority after this many leases is too slow or cut off. It gives up and
/// backs off, or its claims would hold every promise and every election at bay.
const CANDIDACY_LEASES: u32 = 5;

/// It means something only from a nomination until this node leads or withdraws.
pub(super) struct Candidacy {
    pub lease: Duration,
    /// Since when this node has been a candidate with no leaving leader to wait for.
    pub since: Time,
    /// How much longer than a lease the promises in its way have had to run.
    pub stop_time: Duration,
    pub preempting: bool,
    /// When it will stand, if it is giving way to higher nominees beyond a bridge.
    pub stands_at: Option<Time>,
}

impl Candidacy {
    pub(super) fn new(now: Time, lease: Duration) -> Self {
        Self { lease, since: now, stop_time: Duration::ZERO, preempting: false, stands_at: None }
    }

    pub(super) fn gives_up_at(&self) -> Time {
        self.since + self.lease * CANDIDACY_LEASES + self.stop_time
    }

    pub(super) fn note_obstacle(&mut self, obstacle: Option<Obstacle>) {
        let wait = obstacle.and_then(|it| it.wait).unwrap_or_default();
        self.stop_time = self.stop_time.max(wait.saturating_sub(self.lease));
    }

    /// Whether another node's claim is a reason to withdraw.
    pub(super) fn heard_rival(
        &mut self,
        now: Time,
        purpose: Purpose,
        is_higher: bool,
    ) -> Option<Withdrawal> {
        match purpose {
            // Otherwise two candidates could keep half the promises each for ever.
            Purpose::First | Purpose::Preempt => is_higher.then_some(Withdrawal::HigherClaim),
            Purpose::Renew => {
                let unheard = now >= self.since + self.lease * CHALLENGE_LEASES;
                (!self.preempting || is_higher || unheard).then_some(Withdrawal::LeaderAlive)
            }
            Purpose::Leaving => {
                self.since = now;
                None
            }
        }
    }
}
