//! The value of `--schedule`. Its times are in the system's time zone.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Local, SecondsFormat};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use hm_proto::types::Booking;

#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Box<Cron>,
}

impl Schedule {
    pub fn next_after(&self, time: Booking) -> Option<Booking> {
        self.cron.find_next_occurrence(&local(time)?, false).ok().map(booking)
    }

    /// The latest time that is after `booked`, and not after `now`. It stands for any before it.
    pub fn due(&self, booked: Booking, now: Booking) -> Option<Booking> {
        let first = self.next_after(booked).filter(|&first| first <= now)?;
        let latest = self.cron.find_previous_occurrence(&local(now)?, true).ok().map(booking);
        latest.filter(|&latest| latest <= now).max(Some(first))
    }
}

pub fn now() -> Booking {
    booking(Local::now())
}

/// By RFC 3339, with the zone's offset.
pub fn show(time: Booking) -> String {
    local(time).map(|it| it.to_rfc3339_opts(SecondsFormat::Secs, true)).unwrap_or_default()
}

fn local(time: Booking) -> Option<DateTime<Local>> {
    DateTime::from_timestamp(time.0.try_into().ok()?, 0).map(Into::into)
}

fn booking(time: DateTime<Local>) -> Booking {
    Booking(time.timestamp().try_into().unwrap_or_default())
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(&text).map_err(|error| {
            let error = error.to_string();
            let example =
                "write five fields in quotes, such as '30 2 * * *', or six with seconds first";
            format!("{}; {example}", error.trim_end_matches('.'))
        })?;
        let schedule = Self { text, cron: cron.into() };
        schedule.next_after(now()).ok_or("that time never comes; check its day and month")?;
        Ok(schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_missed_times_come_to_one_and_a_clock_that_is_behind_waits() {
        let schedule: Schedule = " */10  * * * * *\r".parse().unwrap();
        let at = |seconds: u64| Booking(1_800_000_000 + seconds);
        assert_eq!(schedule.due(at(0), at(9)), None);
        assert_eq!(schedule.due(at(0), at(10)), Some(at(10)));
        assert_eq!(schedule.due(at(0), at(95)), Some(at(90)));
        assert_eq!(schedule.due(at(90), at(85)), None);
    }

    #[test]
    fn what_crontabs_have_is_read_and_what_never_comes_is_refused() {
        for good in ["30 2 * * *", "@daily", "0 9 * JAN mon-Fri", "0/5 * * * 7", "0 0 29 2 *"] {
            good.parse::<Schedule>().unwrap();
        }
        for bad in ["", "* * * *", "61 * * * *", "* * * * * * *", "0 0 30 2 *", "@reboot"] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
