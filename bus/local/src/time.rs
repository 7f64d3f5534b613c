//! Reads durations and dates as people type them.

use std::time::Duration;

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use crewbus_protocol::Timestamp;

const DATE_AND_TIME_FORMATS: [&str; 4] = ["%F %T%.f", "%FT%T%.f", "%F %R", "%FT%R"];
const DATE_FORMATS: [&str; 3] = ["%F", "%d %B %Y", "%B %d, %Y"];

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 500ms, 30s or 2h".to_owned())
}

/// An optional duration as the `_ms` field of a request.
pub fn millis(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}

/// A date, or a date and a time. One that names no zone is in `zone`, and a date alone is the start of that day.
pub fn parse_time(text: &str, zone: &impl TimeZone) -> Result<Timestamp, String> {
    parse_with_defaults(text, zone, NaiveTime::MIN)
}

/// A local date and time. A date alone means the last minute of that day.
pub fn parse_due_date(text: &str) -> Result<Timestamp, String> {
    parse_with_defaults(text, &Local, NaiveTime::MIN - TimeDelta::minutes(1))
}

/// A duration, which means that long ago, or a time. A time with no zone is local, like the times that we print.
pub fn parse_past_time(text: &str) -> Result<Timestamp, String> {
    let time = match time_ago(text) {
        Some(time) => time,
        None => parse_time(text, &Local).map_err(|advice| format!("{advice}, or a while ago, as in 2h"))?,
    };
    Ok(time.max(DateTime::UNIX_EPOCH))
}

fn time_ago(duration: &str) -> Option<Timestamp> {
    let age = TimeDelta::from_std(parse_duration(duration).ok()?).ok()?;
    Utc::now().checked_sub_signed(age)
}

fn parse_with_defaults(text: &str, zone: &impl TimeZone, time_of_day: NaiveTime) -> Result<Timestamp, String> {
    let text = text.trim().to_uppercase().replace('/', "-");
    if let Ok(time) = text.parse::<DateTime<Utc>>() {
        return Ok(time);
    }
    let local = parse_without_zone(&text, time_of_day).and_then(|time| zone.from_local_datetime(&time).earliest());
    match local {
        Some(time) => Ok(time.to_utc()),
        None => Err("write the year first, as in 2027-01-05, \"2027-01-05 09:00\" or 2027-01-05T09:00:00Z".to_owned()),
    }
}

fn parse_without_zone(text: &str, time_of_day: NaiveTime) -> Option<NaiveDateTime> {
    // With the year last, the day and the month could be either way round.
    let is_ambiguous = text.find('-').is_some_and(|first_dash| first_dash != 4);
    if is_ambiguous {
        return None;
    }
    if let Some(time) = DATE_AND_TIME_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
    {
        return Some(time);
    }
    let date = DATE_FORMATS.iter().find_map(|format| NaiveDate::parse_from_str(text, format).ok())?;
    Some(date.and_time(time_of_day))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_reads_the_same_however_it_is_spelled_unless_it_is_ambiguous() {
        for text in [
            "2027-01-05",
            " 2027/1/5",
            "2027-01-05 00:00",
            "2027-01-05t01:00:00+01:00",
            "5 january 2027",
            "Jan 5, 2027",
        ] {
            assert_eq!(
                parse_time(text, &Utc).map(|time| time.to_rfc3339()).as_deref(),
                Ok("2027-01-05T00:00:00+00:00"),
                "{text}"
            );
        }
        for text in ["05/01/2027", "05-01-27", "2027-02-30"] {
            assert!(parse_time(text, &Utc).unwrap_err().contains("year first"), "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_time_reads_back_in_each_spelling(minute in 0..60_000_000_i64, noise in ".{0,30}") {
            let time = DateTime::from_timestamp(minute * 60, 0).unwrap();
            for format in ["%+", "%F %R", "%Y/%-m/%-d %T", "%Ft%Tz"] {
                prop_assert_eq!(parse_time(&time.format(format).to_string(), &Utc), Ok(time));
            }
            for format in ["%F", "%-d %B %Y", "%b %-d, %Y"] {
                prop_assert_eq!(parse_time(&time.format(format).to_string(), &Utc).map(|day| day.date_naive()), Ok(time.date_naive()));
            }
            prop_assert!(parse_time(&time.format("%d/%m/%Y").to_string(), &Utc).is_err());
            prop_assert!(parse_past_time(&noise).ok().is_none_or(|time| time >= DateTime::UNIX_EPOCH));
        }
    }
}
