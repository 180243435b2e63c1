//! How a node that has missed a change of configuration catches up, when it meets one that has not.
//!
//! The hellos carry both stamps. If the newer names other topologies, its node sends those, or says
//! that they have no place for the other node. Once two nodes are linked their frames carry the
//! stamps, and the [`StateMachine`](crate::node::StateMachine) does the same by itself.

use std::sync::Arc;

use crate::config::{MemberId, Stamp};
use crate::topology::{Configuration, Roster};
use crate::types::Invalid;
use crate::wire::Greeting;

/// The packed configuration, or `None` if it does not list the node that it would be sent to.
pub type Packed = Option<Vec<u8>>;

/// What one end knows. Its driver does what [`begin`](Self::begin) says, and acts on the [`Outcome`].
#[derive(Clone, Copy)]
pub struct CatchUp<'a> {
    pub greeting: &'a Greeting,
    pub configuration: &'a Configuration,
    /// The node's own topology file.
    pub filed: &'a Roster,
}

/// The two ends' steps match: one sends exactly if the other receives.
pub enum Step {
    /// After that, this end has nothing more to do.
    Send(Packed),
    /// Give what comes to [`CatchUp::finish`].
    Receive,
    Done(Outcome),
}

pub enum Outcome {
    UpToDate,
    /// Give these to [`StateMachine::handle_stamp`](crate::node::StateMachine::handle_stamp).
    Newer(Stamp, Option<Arc<Configuration>>),
    /// The other's configuration lacks this node, which is waiting to be added.
    NotYetListed,
    /// This version of the topology has removed this node, which is to stop.
    Removed(u64),
}

impl CatchUp<'_> {
    /// `self` must be what this end's hello was made from. `Err` is why the two cannot work together.
    pub fn begin(&self, theirs: &Greeting) -> Result<Step, String> {
        if let Some(difference) = self.greeting.conflict(theirs) {
            return Err(difference);
        }
        let ours = self.greeting.stamp;
        Ok(if theirs.stamp.lacks_topologies_of(ours) {
            let is_listed = self.configuration.lists(theirs.life.member);
            Step::Send(is_listed.then(|| self.configuration.pack()))
        } else if ours.lacks_topologies_of(theirs.stamp) {
            Step::Receive
        } else if theirs.stamp > ours && theirs.stamp.edition != ours.edition {
            // It is a later phase of the same change.
            Step::Done(Outcome::Newer(theirs.stamp, None))
        } else {
            Step::Done(Outcome::UpToDate)
        })
    }

    /// `self` is what this end knows by now: it may have been added again since its hello.
    pub fn finish(&self, theirs: &Greeting, received: Packed) -> Result<Outcome, Invalid> {
        let me = self.greeting.life.member;
        Ok(match received {
            Some(bytes) => {
                let configuration = Configuration::unpack(&bytes, theirs.stamp.edition)?;
                Outcome::Newer(theirs.stamp, Some(configuration))
            }
            None if is_removed_if_absent_from(
                theirs.version,
                me,
                self.configuration,
                self.filed,
            ) =>
            {
                Outcome::Removed(theirs.version)
            }
            None => Outcome::NotYetListed,
        })
    }
}

/// The version that has removed a node, if its own configuration shows that.
pub fn removal(me: MemberId, configuration: &Configuration, filed: &Roster) -> Option<u64> {
    let version = configuration.version();
    (!configuration.lists(me) && is_removed_if_absent_from(version, me, configuration, filed))
        .then_some(version)
}

/// A node that knows of a topology which lists it, and is no older, is only waiting to be added.
fn is_removed_if_absent_from(
    version: u64,
    me: MemberId,
    configuration: &Configuration,
    filed: &Roster,
) -> bool {
    let known = [filed, &configuration.old, &configuration.new];
    known.iter().filter(|it| it.find(me).is_some()).all(|it| it.settings.version < version)
}
