//! Reading what people type and save.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result};
use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use crewbus_protocol::{Code, Refusal, Timestamp};
use serde_json::Value;

/// Bytes as text. A byte-order mark is dropped, and chooses UTF-16 if it says so.
pub fn decode(bytes: &[u8], name: &str) -> Result<String, Refusal> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => Err(at_line(
            name,
            1 + text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count(),
            "this is not UTF-8; save the file as UTF-8",
        )),
    }
}

/// A file's text, or with `-` that of standard input.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let source = if path == "-" {
        Ok(Box::new(std::io::stdin()) as Box<dyn Read>)
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    source
        .and_then(|source| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    if bytes.len() > max_bytes {
        return Err(Code::TooLarge
            .because(format!("{name} is over the limit of {max_bytes} bytes; split it or shorten it"))
            .into());
    }
    Ok(decode(&bytes, &name)?)
}

/// A file that holds one message. UTF-16 and indentation make a file larger than the message in it.
pub fn read_message(path: &Path) -> Result<Value> {
    let text = read_text(path, crewbus_protocol::limits::MIB)?;
    let name = path.display().to_string();
    match serde_json::from_str(&text) {
        Ok(message @ Value::Object(_)) => Ok(message),
        Ok(_) => Err(at_line(&name, 1, "it must hold one JSON object").into()),
        Err(error) => {
            Err(at_line(&name, error.line(), format!("this is not valid JSON: {}", json_problem(&error))).into())
        }
    }
}

/// The error without the position that serde adds to it.
pub fn json_problem(error: &serde_json::Error) -> String {
    error.to_string().replace(&format!(" at line {} column", error.line()), " at column")
}

pub fn read_toml<T: serde::de::DeserializeOwned>(text: &str, file: &str) -> Result<T, Refusal> {
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        at_line(file, 1 + before.iter().filter(|byte| **byte == b'\n').count(), error.message())
    })
}

pub fn at_line(file: &str, line: usize, problem: impl std::fmt::Display) -> Refusal {
    Code::Invalid.because(format!("{file}, line {line}: {problem}")).with("file", file).with("line", line)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 500ms, 30s or 2h".to_owned())
}

pub fn millis(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}

/// A date, or a date and a time. One with no zone is in `zone`, and one with no time is at `time_of_day`.
fn calendar(text: &str, zone: &impl TimeZone, time_of_day: NaiveTime) -> Result<Timestamp, String> {
    let text = text.trim().to_uppercase().replace('/', "-");
    // With the year last, the day and the month could be either way round.
    let is_year_first = text.find('-') == Some(4);
    let local = || {
        let timed = ["%F %T%.f", "%FT%T%.f", "%F %R", "%FT%R"]
            .iter()
            .find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
        let dated =
            || ["%F", "%d %B %Y", "%B %d, %Y"].iter().find_map(|format| NaiveDate::parse_from_str(&text, format).ok());
        let naive =
            timed.or_else(|| Some(dated()?.and_time(time_of_day))).filter(|_| is_year_first || !text.contains('-'))?;
        Some(zone.from_local_datetime(&naive).earliest()?.to_utc())
    };
    let time = text.parse::<DateTime<Utc>>().ok().or_else(local);
    time.ok_or_else(|| {
        "write the year first, as in 2027-01-05, \"2027-01-05 09:00\" or 2027-01-05T09:00:00Z".to_owned()
    })
}

pub fn time_in(text: &str, zone: &impl TimeZone) -> Result<Timestamp, String> {
    calendar(text, zone, NaiveTime::MIN)
}

/// A date alone lasts until the end of that day.
pub fn due_date(text: &str) -> Result<Timestamp, String> {
    calendar(text, &Local, NaiveTime::MIN - TimeDelta::minutes(1))
}

/// A while ago, or a time. One with no zone is local, as the times that we print are.
pub fn past_time(text: &str) -> Result<Timestamp, String> {
    let ago = || Utc::now().checked_sub_signed(TimeDelta::from_std(duration(text).ok()?).ok()?);
    let time =
        ago().map_or_else(|| time_in(text, &Local), Ok).map_err(|how| format!("{how}, or a while ago, as in 2h"))?;
    Ok(time.max(DateTime::UNIX_EPOCH))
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
                time_in(text, &Utc).map(|time| time.to_rfc3339()).as_deref(),
                Ok("2027-01-05T00:00:00+00:00"),
                "{text}"
            );
        }
        for text in ["05/01/2027", "05-01-27", "2027-02-30"] {
            assert!(time_in(text, &Utc).unwrap_err().contains("year first"), "{text}");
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
                prop_assert_eq!(time_in(&time.format(format).to_string(), &Utc), Ok(time));
            }
            for format in ["%F", "%-d %B %Y", "%b %-d, %Y"] {
                prop_assert_eq!(time_in(&time.format(format).to_string(), &Utc).map(|day| day.date_naive()), Ok(time.date_naive()));
            }
            prop_assert!(time_in(&time.format("%d/%m/%Y").to_string(), &Utc).is_err());
            prop_assert!(past_time(&noise).ok().is_none_or(|time| time >= DateTime::UNIX_EPOCH));
        }
    }
}
