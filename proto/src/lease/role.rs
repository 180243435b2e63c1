//! The claimant's side: from follower to nominee to leader, and back.

use super::store::Revision;
use super::{Claim, KEEPS_PLACE, Lease, LeaseEvent, Purpose, Release, WaveId};
use crate::rules::Rule;
use crate::types::{Term, Time};

/// One spell in office. It is over at `until`, whatever else happens or fails to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Office {
    pub term: Term,
    pub since: Time,
    pub until: Time,
    /// The leader is handing over: its work should stop, though the lease is still renewed.
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Follower,
    /// A nominee claims only once its own disk has the term. So one whose disk is bad disturbs
    /// nobody, and no restart makes it use a term twice.
    Storing {
        term: Term,
        preempting: bool,
        revision: Revision,
    },
    Nominee {
        term: Term,
        preempting: bool,
        next_wave: Time,
    },
    Leader {
        office: Office,
        next_wave: Time,
    },
}

impl Role {
    pub(super) fn deadline(&self) -> Time {
        match *self {
            Self::Follower | Self::Storing { .. } => Time::NEVER,
            Self::Nominee { next_wave, .. } => next_wave,
            Self::Leader { next_wave, .. } if !Rule::UnbrokenOffice.holds() => next_wave,
            Self::Leader { office, next_wave } => next_wave.min(office.until),
        }
    }
}

impl Lease {
    /// The spell that this node is in at `now`. Ask again each time: a pause can end it unseen.
    pub fn office(&self, now: Time) -> Option<Office> {
        match self.role {
            Role::Leader { office, .. } if now < office.until => Some(office),
            _ => None,
        }
    }

    /// While this node is a nominee: its term, and whether it is preempting.
    pub fn candidacy(&self) -> Option<(Term, bool)> {
        match self.role {
            Role::Storing { term, preempting, .. } | Role::Nominee { term, preempting, .. } => {
                Some((term, preempting))
            }
            Role::Follower | Role::Leader { .. } => None,
        }
    }

    pub fn is_follower(&self) -> bool {
        self.role == Role::Follower
    }

    /// Follower to nominee. A nominee keeps its term, and a leader has nothing to do.
    pub fn nominate(&mut self, preempt: bool) {
        match &mut self.role {
            Role::Follower => self.choose_term(Term::default(), preempt),
            Role::Storing { preempting, .. } | Role::Nominee { preempting, .. } => {
                *preempting = preempt;
            }
            Role::Leader { .. } => {}
        }
    }

    /// Marks the leader's renewals as leaving, so that a nominee waits for the release.
    pub fn begin_leaving(&mut self) {
        if let Role::Leader { office, .. } = &mut self.role {
            office.leaving = true;
        }
    }

    /// Nominee or leader to follower. The role ends first, and only then is the release sent. The
    /// store has the term already, so the next one will be higher.
    pub fn release(&mut self, now: Time) {
        if let Role::Storing { term, .. }
        | Role::Nominee { term, .. }
        | Role::Leader { office: Office { term, .. }, .. } =
            std::mem::replace(&mut self.role, Role::Follower)
        {
            self.spread_release(now, None, Release { claimant: self.me, term });
        }
    }

    fn choose_term(&mut self, above: Term, preempting: bool) {
        let term = self.store.wanted().term.max(above).next();
        let revision = self.voter.raise_term(term, self.me, &mut self.store);
        self.role = Role::Storing { term, preempting, revision };
    }

    /// Leader to follower. Its waves are void from here on, however many grants are on their way.
    pub(super) fn end_lapsed_office(&mut self, now: Time) {
        if let Role::Leader { office, .. } = &mut self.role
            && now >= office.until
            && Rule::UnbrokenOffice.holds()
        {
            self.outbox.events.push(LeaseEvent::Lapsed(office.term));
            self.role = Role::Follower;
        }
    }

    pub(super) fn claim_if_due(&mut self, now: Time) {
        if let Role::Storing { term, preempting, revision } = self.role
            && self.store.has(revision)
        {
            self.role = Role::Nominee { term, preempting, next_wave: now };
            self.outbox.events.push(LeaseEvent::Claiming(term));
        }
        let (term, purpose) = match &mut self.role {
            Role::Nominee { term, preempting, next_wave } if now >= *next_wave => {
                *next_wave = now + self.timing.renew;
                (*term, if *preempting { Purpose::Preempt } else { Purpose::First })
            }
            Role::Leader { office, next_wave } if now >= *next_wave => {
                // This is the retry. A majority in good time moves it to the next renewal.
                *next_wave = now + self.timing.renew.min(self.usual + self.timing.overdue);
                (office.term, if office.leaving { Purpose::Leaving } else { Purpose::Renew })
            }
            _ => return,
        };
        self.seq += 1;
        let wave = WaveId { claimant: self.me, term, seq: self.seq };
        let id = if self.keeps_place && purpose.is_renewal() { KEEPS_PLACE } else { self.id };
        self.join_wave(now, None, Claim { wave, id, purpose });
    }

    /// Another claimant's promises are free, so a nominee's next wave follows the release out.
    pub(super) fn claim_again_after(&mut self, now: Time, release: Release) {
        if let Role::Nominee { next_wave, .. } = &mut self.role
            && release.claimant != self.me
        {
            *next_wave = now;
        }
    }

    /// Acts on the newest of this term's waves that has a majority, or else on the refusals.
    pub(super) fn count_grants(&mut self, now: Time) {
        let (Role::Nominee { term, .. } | Role::Leader { office: Office { term, .. }, .. }) =
            self.role
        else {
            return;
        };
        let mine = |id: WaveId| id.claimant == self.me && id.term == term;
        let waves = self.waves.iter().rev().filter(|wave| mine(wave.claim.wave));
        let latest = waves.clone().next().map(|wave| (wave.heard, wave.refusal));
        let won = waves.clone().find(|wave| wave.granted.count() >= self.mesh.quorum());
        let won = won.map(|wave| wave.heard);
        if let (Role::Nominee { preempting, next_wave, .. }, Some((sent, refusal))) =
            (&mut self.role, latest)
        {
            // Even with a majority: wiped nodes may be outvoting the one that remembers the term.
            if let Some(higher) = refusal.term {
                let preempting = *preempting;
                return self.choose_term(higher, preempting);
            }
            // No node heard the last renewal later than it would hear a wave sent when this node's
            // own promise ends. A wave shortly before that one would only be in its way.
            let own_ends = self.voter.promise_to_another(self.me).filter(|&ends| ends > sent);
            if let Some(ends) = own_ends.filter(|&ends| ends <= sent + self.timing.renew * 2) {
                *next_wave = ends;
            } else if let (None, Some(wait)) = (own_ends, refusal.wait) {
                // The next wave takes as long to arrive as this one did, so it is just in time.
                *next_wave = (*next_wave).min(sent + wait.max(self.timing.patience));
            }
        }
        if let Some(sent) = won {
            self.win_wave(now, sent, term, latest.is_some_and(|(newest, _)| newest == sent));
        }
    }

    /// Nominee to leader, or a leader's renewal.
    ///
    /// Every granter heard the wave after `sent`, and keeps its promise for a lease from then. So
    /// office is counted from `sent`, however long the tally took.
    fn win_wave(&mut self, now: Time, sent: Time, term: Term, is_latest: bool) {
        let length = if Rule::DriftMargin.holds() { self.timing.office } else { self.timing.lease };
        let until = if Rule::SendTimeDeadline.holds() { sent + length } else { now + length };
        match &mut self.role {
            // With less time left than this, the job would be started only to be killed.
            Role::Nominee { .. } if now + self.timing.renew < until => {
                let office = Office { term, since: now, until, leaving: false };
                self.role = Role::Leader { office, next_wave: now };
                self.outbox.events.push(LeaseEvent::TookOffice(term));
            }
            Role::Leader { office, next_wave } if until > office.until => {
                office.until = until;
                self.usual = (self.usual * 3 + (now - sent)) / 4;
                if is_latest && sent >= office.since {
                    *next_wave = sent + self.timing.renew;
                }
            }
            _ => {}
        }
    }
}
