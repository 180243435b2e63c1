//! Running the job and the health check, so that no process of theirs outlives its welcome.
//!
//! A frozen or killed daemon cannot stop anything. So each command runs under a watchdog, a second
//! process that holds the deadline (`watchdog.rs`). If instead the watchdog dies or hangs, the
//! daemon ends the command's processes itself (`run.rs`). Both are subreapers, so a process stays
//! below them whatever session it starts or whichever of its parents exits (`tree.rs`). If both
//! die, the kernel kills the command (`tripwire.rs`), and the next start looks for anything that
//! escaped (`leftovers.rs`).
//!
//! The leader's watchdog also hands over for a daemon that has died (`testament.rs`), so a leader
//! has one even if it has no job.

pub mod check;
mod children;
pub mod job;
mod leftovers;
mod run;
mod testament;
mod tree;
mod tripwire;
pub mod watchdog;

pub use children::Children;
pub use leftovers::may_have_leftovers;
pub use run::Supervisor;
pub use testament::Testament;
pub use tree::adopt_orphans;
