//! `--schedule`: a line of a crontab, the zone that it is read in, and what is due when.

mod line;
mod timetable;
mod zone;

use hm_proto::types::Booking;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use line::Schedule;
pub use timetable::{InForce, Outlook, Timetable};
pub use zone::Zone;

/// The wall clock, in whole seconds.
pub fn now() -> Booking {
    to_booking(Timestamp::now())
}

/// By RFC 3339, with the offset of the system's zone.
pub fn show(time: Booking) -> String {
    let time = to_timestamp(time).unwrap_or(Timestamp::MAX);
    time.to_zoned_datetime(TimeZone::system()).strftime("%FT%T%:z").to_string()
}

fn to_timestamp(time: Booking) -> Option<Timestamp> {
    Timestamp::from_second(time.0.try_into().ok()?).ok()
}

fn to_booking(time: Timestamp) -> Booking {
    Booking(time.as_second().try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests;
