//! Running the job, the hooks and the health check, so that no process of theirs outlives its welcome.
//!
//! A frozen or killed daemon cannot stop anything. So each command runs under a *watchdog*, a second
//! process that needs nothing from the daemon once it has its orders: it holds the deadline, and
//! logs its commands' output itself. If instead the watchdog dies or hangs, the daemon ends the
//! commands. Both are subreapers, so a process stays below them whatever session it starts or
//! whichever of its parents exits (`tree.rs`). If both die, the kernel kills the commands
//! (`tripwire.rs`), and the next start looks for anything that escaped (`leftovers.rs`).
//!
//! | In the daemon | |
//! |---|---|
//! | `supervisor.rs` | starts watchdogs, each with a `config.rs` |
//! | `handle.rs` | gives one its orders, and reads its reports (`messages.rs`) |
//! | `records.rs` | notes in the state folder what a later life would have to clean up |
//!
//! | In a watchdog | |
//! |---|---|
//! | `watchdog.rs` | its `main` |
//! | `duty_task.rs` | carries out the duty machine's orders, and hands over for a daemon that has died (`handover.rs`) |
//! | `hook.rs` | runs one shell line: a release hook, a follow hook or a check |
//! | `output.rs` | reads and logs what the commands print |

pub mod check;
mod children;
mod config;
mod duty_task;
mod guard;
mod handle;
mod handover;
mod hook;
mod launch;
mod leftovers;
mod messages;
mod output;
mod records;
mod supervisor;
mod tree;
mod tripwire;
pub mod watchdog;

pub use children::Children;
pub use config::{DutyConfig, RunAs, SHELL, WATCHDOG_NAME};
pub use duty_task::SWEEP_LIMIT;
pub use handle::{Orphans, WatchdogHandle};
pub use handover::HandoverAccess;
pub use leftovers::{is_watchdog_at_work, may_have_leftovers};
pub use messages::Variables;
pub use records::{PendingReleaseFile, Records};
pub use supervisor::Supervisor;
pub use tree::adopt_orphans;
