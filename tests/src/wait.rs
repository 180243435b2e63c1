//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. It is only ever spent by a test that is failing.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something. A costly probe is run less often, or it would starve the
/// nodes that it waits for.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        let began = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(
            began.elapsed().clamp(Duration::from_millis(20), Duration::from_millis(500)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
