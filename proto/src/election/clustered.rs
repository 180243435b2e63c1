//! Naseera's clustered ring election: every group's ring at once, then a ring of the groups.
//!
//! Nobody can address a group's winner before the group has voted. So each group's first reachable
//! member, its *head*, speaks for it, and the first reachable head is the *chief*.

use std::ops::Range;
use std::sync::Arc;

use super::aggregate::Aggregate;
use super::groups::Groups;
use super::payload::{ClusteredStep as Step, Errand, Payload};
use super::turn::{Election, Turn};
use crate::mesh::Position;

pub(super) struct Clustered {
    groups: Arc<Groups>,
    me: Position,
    group: usize,
    /// The members of this node's group that come after it.
    rest_of_group: Range<usize>,
    /// Whether the election is known to be under way.
    stirred: bool,
    is_head: bool,
    is_chief: bool,
    group_result: Option<Aggregate>,
    /// The chief, and the earlier groups' result, waiting here for this group's.
    waiting: Option<(Option<Position>, Aggregate)>,
}

impl Clustered {
    pub(super) fn new(groups: Arc<Groups>, me: Position) -> Self {
        let index = groups.members.iter().position(|&member| member == me);
        let index = index.expect("every node is in a group");
        let group = groups.group_at(index);
        Self {
            rest_of_group: index + 1..groups.span(group).end,
            groups,
            me,
            group,
            stirred: false,
            is_head: false,
            is_chief: false,
            group_result: None,
            waiting: None,
        }
    }

    fn later_groups(&self) -> Range<usize> {
        self.rest_of_group.end..self.groups.members.len()
    }

    fn become_head(&mut self, turn: &mut Turn) {
        if !std::mem::replace(&mut self.is_head, true) {
            let rest = self.rest_of_group.clone();
            turn.send(Step::new(Errand::Group, rest, Some(self.me), turn.own));
        }
    }

    fn become_chief(&mut self, turn: &mut Turn) {
        if !std::mem::replace(&mut self.is_chief, true) {
            self.send_to_heads(self.group + 1, Errand::Wake, Aggregate::default(), turn);
            self.speak_for_group(Some(self.me), Aggregate::default(), turn);
        }
    }

    /// Adds this group's result to the earlier groups', as soon as there is one.
    fn speak_for_group(&mut self, chief: Option<Position>, earlier: Aggregate, turn: &mut Turn) {
        self.become_head(turn);
        match self.group_result {
            Some(own) => {
                turn.send(Step::new(
                    Errand::Leaders,
                    self.later_groups(),
                    chief,
                    earlier.merge(own),
                ));
            }
            None => self.waiting = Some((chief, earlier)),
        }
    }

    /// Sends one payload to the head of each group from `first` on.
    fn send_to_heads(&self, first: usize, errand: Errand, aggregate: Aggregate, turn: &mut Turn) {
        for group in first..self.groups.count() {
            turn.send(Step::new(errand, self.groups.span(group), None, aggregate));
        }
    }
}

impl Election for Clustered {
    fn detect(&mut self, turn: &mut Turn) {
        if !std::mem::replace(&mut self.stirred, true) {
            let everyone = 0..self.groups.members.len();
            turn.send(Step::new(Errand::Summon, everyone, None, Aggregate::default()));
        }
    }

    fn addressee(&self, payload: &Payload, cursor: u32) -> Option<Position> {
        let Payload::Clustered(step) = payload else { return None };
        let list = self.groups.members.get(step.from as usize..step.to as usize)?;
        let home = step.home.filter(|_| cursor as usize == list.len());
        list.get(cursor as usize).copied().or(home)
    }

    fn arrive(&mut self, payload: Payload, cursor: u32, turn: &mut Turn) {
        let Payload::Clustered(step) = payload else { return };
        let (home, aggregate) = (step.home == Some(self.me), step.aggregate);
        self.stirred = true;
        match step.errand {
            Errand::Summon => self.become_chief(turn),
            Errand::Wake => self.become_head(turn),
            Errand::Group if home => {
                self.group_result = Some(aggregate);
                turn.gathered = Some((self.group as u32 + 1, aggregate));
                if let Some((chief, earlier)) = self.waiting.take() {
                    self.speak_for_group(chief, earlier, turn);
                }
            }
            Errand::Group => {
                turn.pass_on(Step { aggregate: aggregate.merge(turn.own), ..step }, cursor)
            }
            Errand::Leaders if home => {
                self.send_to_heads(self.group, Errand::Tell, aggregate, turn)
            }
            Errand::Leaders => self.speak_for_group(step.home, aggregate, turn),
            Errand::Tell => {
                turn.outcome = Some(aggregate);
                if !self.rest_of_group.is_empty() {
                    turn.pass_on(step, cursor);
                }
            }
        }
    }
}
