//! Who the members and the peers are, what a quorum of them is, and what they must all agree on.

mod algorithm;
mod member_set;
mod members;
mod parameters;
mod peer;
mod preempt;
mod priority;
mod stamp;

pub use algorithm::{Algorithm, Grouping};
pub use member_set::MemberSet;
pub use members::{MemberId, Members};
pub use parameters::Parameters;
pub use peer::{Peer, PeerSet};
pub use preempt::Preempt;
pub use priority::{Priority, Standing};
pub use stamp::{Edition, Phase, Stamp};
