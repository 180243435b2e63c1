//! Keeping a short lease on a busy machine, where the system permits it.

use std::io;
use std::time::Duration;

use rustix::mm::{MlockAllFlags, mlockall};
use tracing::warn;

use crate::handle::Handle;

/// An ordinary process can wait tens of milliseconds for a processor or for a page. A lease this
/// long bears that.
const LONG_LEASE: Duration = Duration::from_millis(200);

pub fn is_short(lease: Duration) -> bool {
    lease < LONG_LEASE
}

/// Prepares the daemon's main thread and its memory, as soon as the lease is short.
pub async fn await_short_lease(engine: Handle) {
    _ = engine.view.subscribe().wait_for(|view| is_short(view.timing().lease)).await;
    if let Err(error) = raise_priority() {
        warn!(
            "a busy machine may cost so short a lease, without real-time priority ({error}); grant CAP_SYS_NICE"
        );
    }
    if let Err(error) = lock_memory() {
        warn!(
            "paging may cost so short a lease, without locked memory ({error}); grant CAP_IPC_LOCK"
        );
    }
}

/// Gives the calling thread the lowest real-time priority. No thread or process inherits it.
pub fn raise_priority() -> io::Result<()> {
    // SAFETY: the kernel's `sched_param` is one integer, and this one outlives the call.
    #[allow(unsafe_code)]
    let result = unsafe {
        let priority: libc::c_int = 1;
        libc::syscall(
            libc::SYS_sched_setscheduler,
            0,
            libc::SCHED_RR | libc::SCHED_RESET_ON_FORK,
            &priority,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Locks what is mapped now. Locking future pages too would turn `ulimit -l` into failed
/// allocations. No child inherits a lock.
pub fn lock_memory() -> io::Result<()> {
    Ok(mlockall(MlockAllFlags::CURRENT)?)
}
