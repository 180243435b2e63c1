//! Running the job and the health check, so that no process of theirs outlives its welcome.
//!
//! A frozen or killed daemon cannot stop anything. So each command runs under a watchdog, a second
//! process that holds the deadline (`watchdog.rs`). If instead the watchdog dies or hangs, the
//! daemon ends the command's processes itself (`run.rs`). Both are subreapers, so a process stays
//! below them whatever session it starts or whichever of its parents exits (`tree.rs`).

pub mod check;
pub mod job;
mod run;
mod tree;
pub mod watchdog;

pub use run::Supervisor;
