//! The small values that every layer speaks in.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds on one node's own clock, which never steps. Times of two nodes are not comparable.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    /// Later than every real time: the deadline of something that is not due.
    pub const NEVER: Time = Time(u64::MAX);

    pub fn earlier_by(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(span.as_nanos() as u64))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(span.as_nanos() as u64))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Terms and rounds above this are refused on the wire, so that counting on never overflows, and
/// a term is exact in JSON and in a signed 64-bit column.
pub const MAX_COUNTER: u64 = 1 << 53;

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// The number of one leadership, higher than every earlier one: the fencing token.
    Term
}

counter! {
    /// The number of one try at an election. Rounds are not stored, and safety never rests on them.
    Round
}

counter! {
    /// A time of a schedule, in seconds since 1970. The protocol only compares them, and 0 is none.
    Booking
}

/// Drawn at random each time a node starts, to tell it from its earlier lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BootId(pub u64);

/// A frame that decodes, but that no correct peer sends. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer sent {0}")]
pub struct Invalid(pub &'static str);

impl Invalid {
    pub(crate) fn unless(valid: bool, what: &'static str) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self(what)) }
    }
}

/// Names one renewal. Later ones are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub term: Term,
    pub seq: u64,
}
