//! `--schedule`: a line of a crontab, the zone that it is read in, and what is due when.

mod line;
mod time;
mod timetable;
mod zone;

pub use line::Schedule;
pub use time::{now, show};
pub use timetable::{InForce, Outlook, Timetable};
pub use zone::Zone;

#[cfg(test)]
mod tests;
