//! Running the job, the hooks and the health check, so that no process of theirs outlives its welcome.
//!
//! A frozen or killed daemon cannot stop anything. So each command runs under a watchdog, a second
//! process that holds the deadline (`watchdog.rs`). If instead the watchdog dies or hangs, the
//! daemon ends the command's processes itself (`run.rs`). Both are subreapers, so a process stays
//! below them whatever session it starts or whichever of its parents exits (`tree.rs`). If both
//! die, the kernel kills the command (`tripwire.rs`), and the next start looks for anything that
//! escaped (`leftovers.rs`).
//!
//! The leader's watchdog also holds its addresses and runs its release hook (`release.rs`). And it
//! hands over for a daemon that has died (`testament.rs`), so a leader has one even if it has no job.

pub mod check;
mod children;
mod guard;
mod launch;
mod leftovers;
pub mod orders;
mod release;
mod run;
mod testament;
mod tree;
mod tripwire;
pub mod watchdog;

pub use children::Children;
pub use leftovers::{is_watchdog_at_work, may_have_leftovers};
pub use release::Debt;
pub use run::{LastLine, OUTPUT_LIMIT, Run, Supervisor};
pub use testament::Testament;
pub use tree::adopt_orphans;
