//! The value of `--schedule`. Its times are in the system's time zone.

use std::fmt;
use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use hm_proto::types::Booking;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Box<Cron>,
    zone: TimeZone,
}

impl Schedule {
    pub fn next_after(&self, time: Booking) -> Option<Booking> {
        let next = self.cron.find_next_occurrence(&in_zone(time, &self.zone)?, false).ok();
        next.map(|it| booking(it.timestamp())).filter(|&next| next > time)
    }

    /// The latest time that is after `booked`, and not after `now`. It stands for any before it.
    pub fn due(&self, booked: Booking, now: Booking) -> Option<Booking> {
        let first = self.next_after(booked).filter(|&first| first <= now)?;
        let latest = self.cron.find_previous_occurrence(&in_zone(now, &self.zone)?, true).ok();
        latest.map(|it| booking(it.timestamp())).filter(|&latest| latest <= now).max(Some(first))
    }
}

pub fn now() -> Booking {
    booking(Timestamp::now())
}

/// By RFC 3339, with the zone's offset.
pub fn show(time: Booking) -> String {
    in_zone(time, &TimeZone::system())
        .map(|it| it.strftime("%FT%T%:z").to_string())
        .unwrap_or_default()
}

fn in_zone(time: Booking, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(Timestamp::from_second(time.0.try_into().ok()?).ok()?.to_zoned_datetime(zone.clone()))
}

fn booking(time: Timestamp) -> Booking {
    Booking(time.as_second().try_into().unwrap_or_default())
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
        let schedule = Self { text, cron: cron.into(), zone: TimeZone::system() };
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
    fn a_change_of_summer_time_neither_skips_nor_repeats_a_run() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for start in ["2027-03-27T22:00:01Z", "2027-10-30T22:00:01Z"] {
            let start = booking(start.parse().unwrap());
            for (text, in_six_hours) in [("*/10 * * * *", 36), ("30 2 * * *", 1)] {
                let schedule = Schedule { zone: zone.clone(), ..text.parse().unwrap() };
                let (mut booked, mut runs) = (start, 0);
                for minute in 1..=360 {
                    if let Some(time) = schedule.due(booked, Booking(start.0 + minute * 60)) {
                        (booked, runs) = (time, runs + 1);
                    }
                }
                assert_eq!(runs, in_six_hours, "{text}");
            }
        }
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
