//! How long the kernel keeps a floating address that nobody is left to remove.

use std::time::Duration;

/// The kernel may end a lifetime 20 ms early.
const EARLY: Duration = Duration::from_millis(50);
/// The kernel looks for expired addresses at most once a second, on a timer that may be an eighth late.
const LATE: Duration = Duration::from_millis(1150);

/// The lifetime to give an address that must stay for `needed`. The kernel counts it in whole
/// seconds, on a clock that a time daemon may slew by a twelfth.
pub fn lifetime(needed: Duration) -> Duration {
    let padded = (needed + EARLY) * 9 / 8;
    Duration::from_secs(padded.as_secs() + 1)
}

/// For how long the kernel is certain to keep an address that has this lifetime.
pub fn certain_part(lifetime: Duration) -> Duration {
    lifetime * 8 / 9 - EARLY
}

/// The longest that an address outlasts its watchdog, whose deadline was at most `needed` ahead.
pub fn longest_stay(needed: Duration) -> Duration {
    lifetime(needed) * 9 / 8 + LATE
}
