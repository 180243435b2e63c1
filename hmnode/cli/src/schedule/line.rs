//! The grammar of a schedule, and the local times that it names.
//!
//! Five fields mean what they mean to both Debian's cron and cronie, and anything else is refused.
//! The `croner` crate reads some of those lines differently, so each field is handed to it as a
//! plain list of numbers. No cron reads six fields, so those may also use `croner`'s extensions.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::{DateTime, date};

const EXAMPLE: &str =
    "write five fields in quotes, such as '30 2 * * *', or six with seconds first";

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

const FIELDS: [Field; 6] = [
    Field { title: "second", first: 0, last: 59, names: &[] },
    Field { title: "minute", first: 0, last: 59, names: &[] },
    Field { title: "hour", first: 0, last: 23, names: &[] },
    Field { title: "day of the month", first: 1, last: 31, names: &[] },
    Field { title: "month", first: 1, last: 12, names: &MONTHS },
    // Both 0 and 7 are Sunday.
    Field { title: "day of the week", first: 0, last: 7, names: &WEEKDAYS },
];

/// The value of `--schedule`. It knows no time zone: a [`Timetable`](super::Timetable) adds that.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Box<Cron>,
    is_fixed_time: bool,
}

impl Schedule {
    /// The first time of the schedule that is not before `from`, on a clock that never changes.
    pub(super) fn first_from(&self, from: DateTime) -> Option<DateTime> {
        self.cron.find_next_occurrence(&from, true).ok()
    }

    /// Whether neither the minute nor the hour begins with a star. Cron runs each time of such a
    /// line once, even if a change of summer time skips or repeats it.
    pub(super) fn is_fixed_time(&self) -> bool {
        self.is_fixed_time
    }

    /// A text that is the same for two spellings of one line, such as `@daily` and `00 00 * * *`.
    pub fn meaning(&self) -> &str {
        self.cron.as_str()
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let text = words.join(" ");
        let words: Vec<&str> = expand_macro(&text)?.split_whitespace().collect();
        let (fields, has_seconds) = match words[..] {
            [minute, hour, day, month, weekday] => {
                (["0", minute, hour, day, month, weekday], false)
            }
            [second, minute, hour, day, month, weekday] => {
                ([second, minute, hour, day, month, weekday], true)
            }
            _ => return Err(format!("it has {} fields; {EXAMPLE}", words.len())),
        };

        let mut lists = Vec::new();
        let mut not_crons = None;
        for (field, word) in FIELDS.iter().zip(fields) {
            match field.list(word) {
                Ok(list) => lists.push(list),
                Err(why) => {
                    not_crons.get_or_insert(format!("the {} is '{word}', but {why}", field.title));
                    lists.push(word.to_owned());
                }
            }
        }
        if !has_seconds && let Some(why) = not_crons {
            return Err(why);
        }

        // Cron looks only at a field's first character, so `*/2` counts as a star in both rules.
        let [_, minute, hour, day, _, weekday] = fields.map(|field| field.starts_with('*'));
        let needs_both_days = day || weekday;
        let is_fixed_time = !minute && !hour;
        if needs_both_days && !lists[5].starts_with('+') {
            // A plus sign tells `croner` that the day of the month must match as well.
            lists[5].insert(0, '+');
        }
        let parser = CronParser::builder().seconds(Seconds::Required).year(Year::Disallowed);
        let parser = parser.sloppy_ranges(true).build();
        let cron = parser.parse(&lists.join(" ")).map_err(|error| {
            let why = not_crons.unwrap_or_else(|| error.to_string());
            format!("read as six fields with seconds first, {why}")
        })?;

        let schedule = Self { text, cron: cron.into(), is_fixed_time };
        let ever = schedule.first_from(date(2000, 1, 1).at(0, 0, 0, 0));
        ever.ok_or("that time never comes; check its day and month")?;
        Ok(schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn expand_macro(text: &str) -> Result<&str, String> {
    if !text.starts_with('@') {
        return Ok(text);
    }
    let found = MACROS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, fields)| *fields).ok_or_else(|| {
        let names = MACROS.map(|(name, _)| name).join(", ");
        format!("it is not one of {names}; use one of those, or {EXAMPLE}")
    })
}

struct Field {
    title: &'static str,
    first: u8,
    last: u8,
    /// What the values from `first` on may be called.
    names: &'static [&'static str],
}

impl Field {
    /// Every value that `word` names, in order and with commas between.
    fn list(&self, word: &str) -> Result<String, String> {
        let mut values = BTreeSet::new();
        for item in word.split(',') {
            values.extend(self.item(item)?);
        }
        Ok(values.iter().map(u8::to_string).collect::<Vec<_>>().join(","))
    }

    /// A value, or a range or a star with an optional step.
    fn item(&self, item: &str) -> Result<impl Iterator<Item = u8>, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step)),
            None => (item, None),
        };
        let (from, to) = match range.split_once('-') {
            Some((from, to)) => (self.value(from)?, self.value(to)?),
            None if range == "*" => (self.first, self.last),
            None => {
                let value = self.value(range)?;
                if let Some(step) = step {
                    return Err(format!(
                        "a step needs a range; write {value}-{}/{step}",
                        self.last
                    ));
                }
                (value, value)
            }
        };
        if from > to {
            let Self { first, last, .. } = self;
            return Err(format!("a range cannot wrap round; write {from}-{last},{first}-{to}"));
        }
        let step = step.map_or(Some(1), number).filter(|&step| step > 0);
        Ok((from..=to).step_by(step.ok_or("a step is a number from 1 up")?))
    }

    fn value(&self, word: &str) -> Result<u8, String> {
        let mut named = self.names.iter().zip(self.first..);
        let named = named.find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, value)| value);
        let value = named.or_else(|| number(word)?.try_into().ok());
        value.filter(|value| (self.first..=self.last).contains(value)).ok_or_else(|| {
            let Self { first, last, .. } = self;
            let names = self.names.get(1).map(|name| format!(", or a name such as {name}"));
            format!("cron takes a number from {first} to {last}{}", names.unwrap_or_default())
        })
    }
}

/// Digits only: `parse` alone would take a plus sign.
fn number(word: &str) -> Option<usize> {
    word.parse().ok().filter(|_| word.bytes().all(|byte| byte.is_ascii_digit()))
}
