//! Asking, before a claim, whether one could win.
//!
//! An election counts only the piece of the mesh that it ran in. If that is too few, its nominee
//! polls everyone whom the bridges reach. A poll is a wave that binds nobody and writes nothing, so
//! a minority uses no terms and no disk. Each piece has a nominee, and the highest one's poll puts
//! out the others'.

use std::sync::Arc;

use crate::broadcast::{Broadcast, Grant};
use crate::config::{MemberSet, Members, Peer, Priority};
use crate::timing::Timing;
use crate::types::{Term, Time};
use crate::wire::{Claim, Claimant, LeaseMessage, Refusal};

pub(super) enum Verdict {
    CanWin,
    /// After a lease of trying.
    TooFew,
}

/// What this node answers: whether it will be there to vote, and whether it is empty.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub counts: bool,
    pub empty: bool,
}

pub(super) struct Poll {
    members: Arc<Members>,
    timing: Timing,
    me: Claimant,
    pub broadcast: Broadcast,
    waves_sent: u64,
    /// While this node polls: when it began, and when its next wave is due.
    running: Option<(Time, Time)>,
    /// The highest priority that has polled lately, and until when it puts out lower ones.
    highest: (Priority, Time),
    /// Who answered this node's last poll that failed, and which of them are empty.
    pub reached: MemberSet,
    pub empty: MemberSet,
}

impl Poll {
    pub(super) fn new(members: Arc<Members>, timing: Timing, me: Claimant) -> Self {
        let (broadcast, (highest, reached, empty)) =
            (Broadcast::new(me, timing), Default::default());
        Self {
            members,
            timing,
            me,
            broadcast,
            waves_sent: 0,
            running: None,
            highest,
            reached,
            empty,
        }
    }

    pub(super) fn reconfigure(&mut self, members: Arc<Members>, timing: Timing) {
        self.broadcast.start_afresh(timing);
        (self.members, self.timing, self.running) = (members, timing, None);
    }

    pub(super) fn begin(&mut self, now: Time) {
        self.running = Some((now, now));
    }

    pub(super) fn end(&mut self) {
        self.running = None;
    }

    pub(super) fn receive(&mut self, now: Time, from: Peer, message: LeaseMessage, own: Answer) {
        match message {
            LeaseMessage::Claim(claim, _) => self.pass_on(now, Some(from), claim, own),
            LeaseMessage::Tally(tally) => self.broadcast.tally(now, from, &tally),
            LeaseMessage::Release(_) => {}
        }
    }

    pub(super) fn advance(
        &mut self,
        now: Time,
        priority: Priority,
        own: Answer,
    ) -> Option<Verdict> {
        if let Some((began, next_wave)) = self.running
            && now >= next_wave
            && now < began + self.timing.lease
        {
            self.running = Some((began, now + self.timing.renew));
            self.waves_sent += 1;
            let claim = Claim::roll_call(self.me, self.waves_sent, priority);
            self.pass_on(now, None, claim, own);
        }
        self.broadcast.advance(now);
        let (began, _) = self.running?;
        let waves = || self.broadcast.own_waves(Term::default()).filter(|it| it.heard >= began);
        if waves().any(|votes| self.members.can_elect(&votes.granted, &votes.empty)) {
            self.running = None;
            return Some(Verdict::CanWin);
        }
        if now < began + self.timing.lease {
            return None;
        }
        self.running = None;
        let best = waves().max_by_key(|votes| votes.granted.count())?;
        (self.reached, self.empty) = (best.granted.clone(), best.empty.clone());
        // If a higher nominee is polling, it has the fuller picture.
        (self.highest.0 <= priority).then_some(Verdict::TooFew)
    }

    pub(super) fn deadline(&self) -> Time {
        let own = self.running.map(|(began, next_wave)| next_wave.min(began + self.timing.lease));
        own.unwrap_or(Time::NEVER).min(self.broadcast.deadline())
    }

    fn pass_on(&mut self, now: Time, from: Option<Peer>, claim: Claim, own: Answer) {
        let (highest, until) = self.highest;
        if claim.priority < highest && now < until {
            return from.into_iter().for_each(|from| self.broadcast.decline(from, claim.wave));
        }
        if self.broadcast.claim(now, from, claim, &Default::default()) {
            self.highest = (claim.priority, now + self.timing.missed);
            let index = self.members.index_of(self.me.member).expect("this node is a member");
            let grant = Grant { empty: own.empty, ..Grant::present(index) };
            self.broadcast.vote(claim.wave, own.counts.then_some(grant).ok_or(Refusal::default()));
        }
    }
}
