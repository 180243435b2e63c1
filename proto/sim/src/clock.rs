//! A simulated node's clock.

use hm_proto::types::Time;

const MILLION: u64 = 1_000_000;

/// It has its own origin and its own rate. There is no wall clock: the protocol never reads one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Clock {
    origin: u64,
    /// Ticks for each million of true time.
    rate: u64,
}

impl Clock {
    /// Two clocks this many millionths either side of true differ by just under 1%.
    pub const DRIFT_LIMIT: i32 = 4_970;

    pub fn new(origin: Time, drift: i32) -> Self {
        Self { origin: origin.0, rate: MILLION.saturating_add_signed(drift.into()) }
    }

    /// What it shows at the true time `now`. Runs stay far below the five hours that overflow this.
    pub fn read(self, now: Time) -> Time {
        Time(self.origin + now.0 * self.rate / MILLION)
    }

    /// The first true time at which it shows `shown`.
    pub fn when(self, shown: Time) -> Time {
        let scaled = shown.0.saturating_sub(self.origin).checked_mul(MILLION);
        scaled.map_or(Time::NEVER, |scaled| Time(scaled.div_ceil(self.rate)))
    }
}
