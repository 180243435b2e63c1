//! Asking, before a claim, whether one could win.
//!
//! An election counts only the piece of the mesh that it ran in. If that is too few, its nominee
//! asks everyone whom the bridges reach. A pre-vote is a wave that binds nobody and writes nothing,
//! so a minority uses no terms and no disk. Each piece has a nominee, and the highest one's pre-vote
//! puts out the others'.
//!
//! A nominee whose election has met enough takes none: the election has told it the same, and
//! another wave would only lengthen the failover.

use super::settings::Settings;
use crate::broadcast::{Broadcast, Grant};
use crate::config::{MemberSet, Peer, Priority};
use crate::types::{Term, Time};
use crate::wire::{Claim, Claimant, Learners, LeaseMessage, Refusal};

pub(super) enum Verdict {
    CanWin,
    /// After a lease of trying.
    TooFew,
    /// The same, but a higher nominee is asking too, and has the fuller picture.
    Outranked,
}

/// What this node answers: whether it will be there to vote, and whether it is empty.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub counts: bool,
    pub empty: bool,
}

/// This node's own pre-vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Asking {
    began: Time,
    next_wave: Time,
}

impl Asking {
    pub fn new(now: Time) -> Self {
        Self { began: now, next_wave: now }
    }

    pub fn due_at(&self, settings: &Settings) -> Time {
        self.next_wave.min(self.began + settings.lease())
    }
}

/// A node's part in all pre-votes.
pub(super) struct PreVotes {
    me: Claimant,
    pub broadcast: Broadcast,
    waves_sent: u64,
    /// The highest priority that has asked lately, and until when it puts out lower ones.
    highest: (Priority, Time),
    /// Who answered this node's last pre-vote that failed, and which of them are empty.
    pub reached: MemberSet,
    pub empty: MemberSet,
}

impl PreVotes {
    pub fn new(me: Claimant, settings: &Settings) -> Self {
        Self {
            me,
            broadcast: Broadcast::new(me, *settings.timing()),
            waves_sent: 0,
            highest: (Priority::default(), Time::default()),
            reached: MemberSet::default(),
            empty: MemberSet::default(),
        }
    }

    pub fn handle_message(
        &mut self,
        now: Time,
        from: Peer,
        message: LeaseMessage,
        own: Answer,
        settings: &Settings,
    ) {
        match message {
            LeaseMessage::Claim(claim, _) => self.pass_on(now, Some(from), claim, own, settings),
            LeaseMessage::Tally(tally) => self.broadcast.tally(now, from, &tally),
            LeaseMessage::Release(_) => {}
        }
    }

    /// Goes on with this node's own pre-vote, which is over once it has a verdict.
    pub fn ask(
        &mut self,
        now: Time,
        asking: &mut Asking,
        priority: Priority,
        own: Answer,
        settings: &Settings,
    ) -> Option<Verdict> {
        let is_in_time = now < asking.began + settings.lease();
        if is_in_time && now >= asking.next_wave {
            asking.next_wave = now + settings.timing().renew;
            self.waves_sent += 1;
            let claim = Claim::roll_call(self.me, self.waves_sent, priority);
            self.pass_on(now, None, claim, own, settings);
        }
        let waves =
            || self.broadcast.own_waves(Term::default()).filter(|it| it.heard >= asking.began);
        if waves().any(|votes| settings.members().can_elect(&votes.granted, &votes.empty)) {
            return Some(Verdict::CanWin);
        } else if is_in_time {
            return None;
        }
        let Some(best) = waves().max_by_key(|votes| votes.granted.count()) else {
            return Some(Verdict::Outranked);
        };
        self.reached = best.granted.clone();
        self.empty = best.empty.clone();
        Some(if self.highest.0 <= priority { Verdict::TooFew } else { Verdict::Outranked })
    }

    fn pass_on(
        &mut self,
        now: Time,
        from: Option<Peer>,
        claim: Claim,
        own: Answer,
        settings: &Settings,
    ) {
        let (highest, until) = self.highest;
        if claim.priority < highest && now < until {
            return from.into_iter().for_each(|from| self.broadcast.decline(from, claim.wave));
        }
        if self.broadcast.claim(now, from, claim, &Learners::default()) {
            self.highest = (claim.priority, now + settings.timing().missed);
            let index = settings.members().index_of(self.me.member).filter(|_| own.counts);
            let grant = index.map(|index| Grant { empty: own.empty, ..Grant::present(index) });
            self.broadcast.vote(claim.wave, grant.ok_or(Refusal::default()));
        }
    }
}
