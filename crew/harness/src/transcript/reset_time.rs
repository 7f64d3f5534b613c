//! Finds the time at which a rate limit ends, in a vendor's error message.

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use crewbus_protocol::Timestamp;

/// The phrases that a duration may follow, such as `2h13m`.
const PHRASES_BEFORE_DELAY: [&str; 4] = ["retry in ", "retry after ", "try again in ", "reset after "];
/// The phrases that a time may follow, such as `5pm`.
const PHRASES_BEFORE_TIME: [&str; 4] = ["try again at ", "resets at ", "resets ", "until "];
/// How many words a duration or a time may have.
const MAX_WORDS: usize = 6;

/// The time at which `message` says that the limit ends. Harnesses write times in the machine's zone, so `now` must be
/// in that zone.
pub fn find<Zone: TimeZone>(message: &str, now: &DateTime<Zone>) -> Option<Timestamp> {
    let message = message.to_lowercase();
    parse_after(&message, &PHRASES_BEFORE_DELAY, |text| parse_delay(text, now))
        .or_else(|| parse_after(&message, &PHRASES_BEFORE_TIME, |text| parse_time(text, now)))
}

/// Parses the longest run of words after one of `phrases` that `parse` accepts.
fn parse_after(message: &str, phrases: &[&str], parse: impl Fn(&str) -> Option<Timestamp>) -> Option<Timestamp> {
    for phrase in phrases {
        let Some((_, rest)) = message.split_once(phrase) else { continue };
        let words: Vec<_> =
            rest.split_whitespace().take(MAX_WORDS).map(|word| word.trim_end_matches(['.', ',', ']', ')'])).collect();

        for count in (1..=words.len()).rev() {
            if let Some(time) = parse(&words[..count].join(" ")) {
                return Some(time);
            }
        }
    }
    None
}

fn parse_delay<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Option<Timestamp> {
    let delay = humantime::parse_duration(text).ok()?;
    now.to_utc().checked_add_signed(TimeDelta::from_std(delay).ok()?)
}

fn parse_time<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Option<Timestamp> {
    let local_time = parse_date_and_time(text).or_else(|| parse_time_of_day(text, now.naive_local()))?;
    let start_of_minute = now.timezone().from_local_datetime(&local_time).latest()?;
    // The time is given to the minute, so the limit may last until the end of that minute.
    start_of_minute.to_utc().checked_add_signed(TimeDelta::minutes(1))
}

/// Parses a text such as `jan 9th 2027 8:15 am`.
fn parse_date_and_time(text: &str) -> Option<NaiveDateTime> {
    let formats = ["st", "nd", "rd", "th"].map(|suffix| format!("%b %d{suffix} %Y %I:%M %p"));
    formats.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
}

/// Parses a text such as `5pm`, `4:00 pm` or `17:00`, as the next such time.
fn parse_time_of_day(text: &str, now: NaiveDateTime) -> Option<NaiveDateTime> {
    let with_minutes =
        if text.contains(':') { text.to_owned() } else { text.replace("am", ":00am").replace("pm", ":00pm") };
    let time = ["%I:%M %p", "%H:%M"].iter().find_map(|format| NaiveTime::parse_from_str(&with_minutes, format).ok())?;

    let today = now.date().and_time(time);
    let has_passed = today + TimeDelta::minutes(1) < now;
    Some(if has_passed { today + TimeDelta::days(1) } else { today })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_in_any_spelling_and_zone_is_the_next_such_time() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let zone = chrono::FixedOffset::east_opt(random.i32(-48..=48) * 900).unwrap();
            let now = zone.timestamp_opt(random.i64(30_000_000..31_000_000) * 60, 0).unwrap();
            let end = now + TimeDelta::minutes(random.i64(0..1_438));
            let spelling = random.choice(["%H:%M", "%-I:%M%P", "%-I:%M %p", "%b %-dth, %Y %-I:%M %p"]).unwrap();
            let phrase = random.choice(PHRASES_BEFORE_TIME).unwrap();
            let message = format!("Limit reached; {phrase}{}. Sorry.", end.format(spelling));
            assert_eq!(find(&message, &now), Some(end.to_utc() + TimeDelta::minutes(1)), "{message} at {now}");
        }
    }

    #[test]
    fn each_harness_s_wording_is_read() {
        let now = DateTime::parse_from_rfc3339("2027-01-05T16:00:00+02:00").unwrap();
        for (message, expected) in [
            ("rate limited until 17:00", Some("01-05 15:01:00")),
            ("You've hit your 5-hour limit · resets 11:40am (Europe/Athens)", Some("01-06 09:41:00")),
            ("You've hit your limit · resets 5pm", Some("01-05 15:01:00")),
            ("… or try again at 4:00 PM.", Some("01-05 14:01:00")),
            ("… or try again at Jan 9th, 2027 8:15 AM.", Some("01-09 06:16:00")),
            ("Please retry in 3564s.\nSuggested retry after 3564s.]", Some("01-05 14:59:24")),
            ("Your quota will reset after 2h13m5s.", Some("01-05 16:13:05")),
            ("Please wait and try again later, until é", None),
        ] {
            let found = find(message, &now).map(|time| time.format("%m-%d %T").to_string());
            assert_eq!(found.as_deref(), expected, "{message}");
        }
    }
}
