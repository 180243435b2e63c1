//! Driving each machine's recorder of the history, and checking that what it stores is true.

use std::collections::BTreeSet;

use hm_proto::config::MemberId;
use hm_proto::history::{self, Cause, Change, Entry, Moment, Recorder, TermEnd, Troubles};
use hm_proto::policy::Event;
use hm_proto::topology::Configuration;
use hm_proto::types::Term;
use hm_proto::wire::codec;

use super::cluster::Cluster;
use crate::invariants::Violation;

impl Cluster {
    /// The changes of leader that a machine has on its disk.
    pub fn history(&self, index: usize) -> Vec<Change> {
        history::merged(self.machines[index].history.iter().cloned())
    }

    /// Gives a running node's recorder an input. The clocks' origins are far apart, as wall clocks may be.
    pub(super) fn tell_recorder(
        &mut self,
        index: usize,
        tell: impl FnOnce(&mut Recorder, Moment, &Configuration),
    ) {
        let machine = &mut self.machines[index];
        let time = machine.clock.read(self.now);
        if let Some(node) = &machine.node {
            tell(
                &mut machine.recorder,
                Moment { time, wall_us: time.0 / 1000 },
                node.configuration(),
            );
        }
    }

    pub(super) fn record_event(&mut self, index: usize, event: Event) {
        if let Event::Elected(term, _) = event {
            self.elected.insert((self.machines[index].member, term));
        }
        self.tell_recorder(index, |recorder, now, configuration| {
            recorder.handle_event(now, event, Troubles::default(), configuration);
        });
    }

    /// Sends and stores what is due. The frames come back as the node's effects.
    pub(super) fn drive_recorder(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let now = machine.clock.read(self.now);
        let Some(node) = &mut machine.node else { return };
        while let Some(bytes) = machine.recorder.poll_gossip(now) {
            if let Ok(Entry::TermEnd(end)) = codec::decode(&bytes) {
                self.causes_given.insert((end.term, end.cause));
            }
            self.counts.gossip += 1;
            node.gossip(now, &bytes);
        }
        if let Some(write) = machine.recorder.poll_write(now) {
            self.store_history(index, write.entries);
        }
    }

    /// A daemon that exits in order stores the rest first.
    pub(super) fn flush_recorder(&mut self, index: usize) {
        if let Some(write) = self.machines[index].recorder.flush() {
            self.store_history(index, write.entries);
        }
    }

    fn store_history(&mut self, index: usize, entries: Vec<Entry>) {
        let truth = Truth { elected: &self.elected, causes_given: &self.causes_given };
        if let Some(fault) = entries.iter().find_map(|entry| truth.check(entry).err()) {
            self.violate(Violation::Misbehaved(index, fault));
        }
        self.machines[index].history.extend(entries);
    }
}

/// Every leadership so far, and why each leader has said that it stepped down.
struct Truth<'a> {
    elected: &'a BTreeSet<(MemberId, Term)>,
    causes_given: &'a BTreeSet<(Term, Cause)>,
}

impl Truth<'_> {
    fn check(&self, entry: &Entry) -> Result<(), &'static str> {
        let change = match entry {
            Entry::TermEnd(end) => return self.check_end(end),
            Entry::Change(change) => change,
        };
        self.check_leader(&change.leader, change.term)?;
        match &change.after {
            Some(end) if end.term >= change.term => Err("recorded two leaders in the wrong order"),
            Some(end) => self.check_end(end),
            None => Ok(()),
        }
    }

    fn check_end(&self, end: &TermEnd) -> Result<(), &'static str> {
        if end.is_leaders_word() && !self.causes_given.contains(&(end.term, end.cause)) {
            return Err("recorded a cause that the leader never gave");
        }
        self.check_leader(&end.leader, end.term)
    }

    fn check_leader(&self, name: &str, term: Term) -> Result<(), &'static str> {
        let has_led = self.elected.contains(&(MemberId::named(name), term));
        if has_led { Ok(()) } else { Err("recorded a leader that never had that term") }
    }
}
