//! When a node builds, accepts and closes bridges: connections to members that are no neighbours.
//!
//! A node asks for one with a *knock*, and the other end calls it back at its configured address.
//! So a second copy of a node that runs elsewhere gets no bridge. One that runs at that address is
//! told so by its neighbours, at whom a node with no link knocks first, and again now and then.

use std::sync::Arc;

use super::bridge_search::{BridgeSearch, Ticket};
use super::peers::{Denial, Peers, Route};
use crate::config::{MemberId, Members};
use crate::timing::Timing;
use crate::types::{BootId, Time};

/// A node holds no more bridges than this for longer than half a lease.
const MAX_BRIDGES: usize = 2;
/// It takes no more than this even for a moment.
const MAX_PASSING_BRIDGES: usize = 12;
/// A node with no link asks its neighbours this many leases apart whether it is a second copy.
const VETTING_LEASES: u32 = 2;

/// How a connection came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is a link, or a standing bridge.
    Fixed,
    /// The other end has called this node back.
    OwnKnock,
    /// This node has called the other end back.
    TheirKnock,
}

/// What the driver is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Knock(MemberId),
    Close(MemberId),
}

struct Knock {
    member: MemberId,
    ticket: Ticket,
    at: Time,
}

/// The one bridge that this node has asked for.
struct Own {
    member: MemberId,
    ticket: Ticket,
    /// Since when both its ends have had the leader's renewals without it.
    needless_since: Option<Time>,
}

/// Whether this process is known to be no second copy.
enum Vetting {
    Due,
    Asking { left: Vec<MemberId>, until: Time },
    Passed,
}

pub struct Bridges {
    timing: Timing,
    me: MemberId,
    search: BridgeSearch,
    /// From when this node will have missed the waves.
    starves_at: Time,
    vetting: Vetting,
    /// While every fixed peer is down: when to ask them again. A copy may have taken its place.
    next_vetting: Option<Time>,
    knocks: Vec<Knock>,
    own: Option<Own>,
    crowded_since: Option<Time>,
    pub steps: Vec<Step>,
}

impl Bridges {
    pub fn new(
        now: Time,
        members: Arc<Members>,
        timing: Timing,
        me: MemberId,
        boot: BootId,
    ) -> Self {
        Self {
            timing,
            me,
            search: BridgeSearch::new(members, timing, me, boot),
            // Time for its links and a first election, so a mesh that starts whole builds none.
            starves_at: now + timing.lease * 3 / 4,
            vetting: Vetting::Due,
            next_vetting: Some(now + timing.lease * VETTING_LEASES),
            knocks: Vec::new(),
            own: None,
            crowded_since: None,
            steps: Vec::new(),
        }
    }

    /// `peers` have been rewired already.
    pub(crate) fn reconfigure(
        &mut self,
        now: Time,
        members: Arc<Members>,
        timing: Timing,
        peers: &Peers,
    ) {
        let is_gone = |member| peers.is_fixed(member) || members.index_of(member).is_none();
        self.own.take_if(|own| is_gone(own.member));
        self.knocks.retain(|knock| !is_gone(knock.member));
        self.timing = timing;
        self.starves_at = now + timing.missed;
        if peers.fixed().any(|member| peers.is_up(member)) {
            self.next_vetting = None;
        } else {
            self.next_vetting.get_or_insert(now + timing.lease * VETTING_LEASES);
        }
        self.search.reconfigure(members, timing);
    }

    /// A quorum takes this process for the member, even if it has never had a link.
    pub(crate) fn won_wave(&mut self, now: Time) {
        self.vetting = Vetting::Passed;
        self.heard_renewal(now);
    }

    /// Another node's renewal has passed.
    pub(crate) fn heard_renewal(&mut self, now: Time) {
        self.starves_at = now + self.timing.missed;
        self.search.begin_afresh();
    }

    /// A candidate may leave twice as long between two waves as a leader does.
    pub(crate) fn heard_first_claim(&mut self, now: Time) {
        self.heard_renewal(now + self.timing.renew);
    }

    pub(crate) fn is_paused(&self, now: Time) -> bool {
        now < self.search.paused_until
    }

    pub(crate) fn pause(&mut self, until: Time) {
        self.search.paused_until = until;
        self.starves_at = self.starves_at.max(until);
    }

    /// An election has met every member by links alone, so there is nobody to join.
    pub(crate) fn mesh_is_whole(&mut self) {
        self.starves_at = Time::NEVER;
        self.steps.extend(self.own.take().map(|own| Step::Close(own.member)));
    }

    /// An election has missed somebody.
    pub(crate) fn mesh_is_damaged(&mut self, now: Time, met: usize) {
        self.search.company = met;
        self.starves_at = self.starves_at.min(now + self.timing.missed + self.timing.renew);
    }

    pub(crate) fn fixed_peer_changed(&mut self, now: Time, up: bool, peers: &Peers) {
        let is_alone = !peers.fixed().any(|member| peers.is_up(member));
        self.next_vetting = is_alone.then_some(now);
        if up {
            self.vetting = Vetting::Passed;
        } else {
            self.search.begin_afresh();
        }
    }

    /// Says whether to call the knocker back.
    pub fn knocked(&self, member: MemberId, peers: &Peers) -> Result<bool, Denial> {
        if peers.is_fixed(member) {
            return Ok(false);
        }
        self.admits(member, Origin::TheirKnock, Time::default(), peers)?;
        // If both knock at once, only the higher calls back.
        Ok(self.knock_at(member).is_none() || self.me > member)
    }

    /// `Ok` means that a call is to be expected, unless the member is a fixed peer.
    pub(crate) fn answered(
        &mut self,
        now: Time,
        member: MemberId,
        answer: Result<(), Denial>,
        peers: &Peers,
    ) {
        if let Vetting::Asking { left, .. } = &mut self.vetting {
            left.retain(|&asked| asked != member);
        }
        if answer == Err(Denial::SecondCopy)
            && peers.is_fixed(member)
            && self.next_vetting.is_some()
        {
            self.vetting = Vetting::Due;
            self.own = None;
            self.knocks.clear();
            self.search.give_up(now);
            self.steps.extend(peers.bridges().map(|peer| Step::Close(peers.member(peer))));
        } else if answer.is_err() {
            self.knocks.retain(|knock| knock.member != member);
            if self.knocks.iter().all(|knock| now >= knock.at + self.timing.knock) {
                self.search.hurry(now);
            }
        }
    }

    pub(crate) fn admits(
        &self,
        member: MemberId,
        origin: Origin,
        now: Time,
        peers: &Peers,
    ) -> Result<(), Denial> {
        let is_wanted = match origin {
            _ if peers.is_fixed(member) != (origin == Origin::Fixed) => false,
            Origin::Fixed => true,
            Origin::TheirKnock => {
                matches!(self.vetting, Vetting::Passed)
                    && peers.bridges().count() < MAX_PASSING_BRIDGES
            }
            Origin::OwnKnock => self.knock_at(member).is_some_and(|knock| {
                // A bridge that brings the waves gives way only to a nearer one of its own search.
                self.own.as_ref().is_none_or(|own| {
                    let is_useless = now >= self.starves_at || !peers.is_lively(now, own.member);
                    knock.ticket > own.ticket
                        && (knock.ticket.search == own.ticket.search || is_useless)
                })
            }),
        };
        if is_wanted { Ok(()) } else { Err(Denial::Unwanted) }
    }

    pub(crate) fn connected(&mut self, member: MemberId, origin: Origin) {
        let Some(ticket) = self.knock_at(member).map(|knock| knock.ticket) else { return };
        self.knocks.retain(|knock| knock.member != member);
        self.search.found(ticket);
        if origin == Origin::OwnKnock {
            let old = self.own.replace(Own { member, ticket, needless_since: None });
            self.steps.extend(old.map(|old| Step::Close(old.member)));
        }
    }

    /// A bridge has been closed by the other end, or has gone silent.
    pub(crate) fn lost(&mut self, now: Time, member: MemberId, has_unbridged: bool) {
        self.steps.push(Step::Close(member));
        if self.own.take_if(|own| own.member == member).is_some() && !has_unbridged {
            // The waves may have come by it. A node that was without them keeps to its slow pace.
            self.starves_at = self.starves_at.min(now);
        }
    }

    /// A frame has come over a bridge.
    pub(crate) fn heard(&mut self, now: Time, member: MemberId, both_unbridged: bool) {
        let Some(own) = self.own.as_mut().filter(|own| own.member == member) else { return };
        own.needless_since = both_unbridged.then(|| own.needless_since.unwrap_or(now));
        if own.needless_since.is_some_and(|since| now >= since + self.timing.lease) {
            self.own = None;
            self.steps.push(Step::Close(member));
        }
    }

    /// Does all that is due at `now`.
    pub(crate) fn advance(&mut self, now: Time, peers: &Peers, leader: Option<MemberId>) {
        self.knocks.retain(|knock| now < knock.at + self.timing.lease);
        self.thin_out(now, peers, leader);
        if now < self.deadline() {
            return;
        }
        if matches!(&self.vetting, Vetting::Asking { left, until } if left.is_empty() || now >= *until)
        {
            self.vetting = Vetting::Passed;
        }
        if self.next_vetting.is_some_and(|at| now >= at) {
            self.next_vetting = Some(now + self.timing.lease * VETTING_LEASES);
            self.steps.extend(peers.fixed().map(Step::Knock));
        }
        if now >= self.starves_at.max(self.search.next_search()) {
            match self.vetting {
                Vetting::Due => {
                    let left: Vec<MemberId> = peers.fixed().collect();
                    self.steps.extend(left.iter().copied().map(Step::Knock));
                    self.vetting = Vetting::Asking { left, until: now + self.timing.listen };
                }
                Vetting::Asking { .. } => {}
                Vetting::Passed => self.search.search(now, self.own.is_some()),
            }
        }
        let judge = |member| (!peers.is_lively(now, member)).then(|| !peers.is_fixed(member));
        for (member, ticket) in self.search.step(now, judge) {
            self.knocks.retain(|knock| knock.member != member);
            self.knocks.push(Knock { member, ticket, at: now });
            self.steps.push(Step::Knock(member));
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let search = match &self.vetting {
            Vetting::Asking { left, .. } if left.is_empty() => Time::default(),
            Vetting::Asking { until, .. } => *until,
            Vetting::Due | Vetting::Passed => self.starves_at.max(self.search.next_search()),
        };
        let thinning = self.crowded_since.map(|since| since + self.timing.lease / 2);
        [thinning, self.next_vetting, self.search.next_step()]
            .into_iter()
            .flatten()
            .fold(search, Time::min)
    }

    /// Of too many bridges, those from the furthest members go. Somebody nearer is alive.
    /// The leader's goes last, since it may be the only one that it has.
    fn thin_out(&mut self, now: Time, peers: &Peers, leader: Option<MemberId>) {
        let excess = peers.bridges().count().saturating_sub(MAX_BRIDGES);
        self.crowded_since = (excess > 0).then(|| self.crowded_since.unwrap_or(now));
        if self.crowded_since.take_if(|since| now >= *since + self.timing.lease / 2).is_some() {
            let own = self.own.as_ref().map(|own| own.member);
            let built = peers.bridges().filter(|&peer| peers.route(peer) == Route::Bridge);
            let mut theirs: Vec<MemberId> =
                built.map(|peer| peers.member(peer)).filter(|&it| Some(it) != own).collect();
            theirs.sort_by_key(|&it| (Some(it) != leader, self.search.distance_behind(it)));
            self.steps.extend(theirs.into_iter().rev().take(excess).map(Step::Close));
        }
    }

    fn knock_at(&self, member: MemberId) -> Option<&Knock> {
        self.knocks.iter().find(|knock| knock.member == member)
    }
}
