//! When a provider's message says that its limit ends.

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use crewbus_protocol::Timestamp;

const AFTER: [&str; 4] = ["retry in ", "retry after ", "try again in ", "reset after "];
const AT: [&str; 4] = ["try again at ", "resets at ", "resets ", "until "];

/// The longest run of words at the start of `text` that `read` accepts.
fn parse_prefix<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    let words: Vec<_> =
        text.split_whitespace().take(6).map(|word| word.trim_end_matches(['.', ',', ']', ')'])).collect();
    (1..=words.len()).rev().find_map(|count| read(&words[..count].join(" ")))
}

/// A time of day means the next one. It is given to the minute, so the limit may last to the end of that.
fn parse_time<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Option<Timestamp> {
    let dated = ["st", "nd", "rd", "th"]
        .iter()
        .find_map(|end| NaiveDateTime::parse_from_str(text, &format!("%b %d{end} %Y %I:%M %p")).ok());
    let clock = || {
        let whole =
            if text.contains(':') { text.to_owned() } else { text.replace("am", ":00am").replace("pm", ":00pm") };
        let time = ["%I:%M %p", "%H:%M"].iter().find_map(|format| NaiveTime::parse_from_str(&whole, format).ok())?;
        let today = now.date_naive().and_time(time);
        Some(if today + TimeDelta::minutes(1) < now.naive_local() { today + TimeDelta::days(1) } else { today })
    };
    let start = now.timezone().from_local_datetime(&dated.or_else(clock)?).latest()?;
    start.to_utc().checked_add_signed(TimeDelta::minutes(1))
}

/// Harnesses write times in the machine's zone, which `now` is in.
pub fn find<Zone: TimeZone>(message: &str, now: &DateTime<Zone>) -> Option<Timestamp> {
    let message = message.to_lowercase();
    let following =
        |phrases: [&'static str; 4]| phrases.into_iter().filter_map(|phrase| Some(message.split_once(phrase)?.1));
    let later =
        |text: &str| now.to_utc().checked_add_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let after_delay = following(AFTER).find_map(|text| parse_prefix(text, later));
    after_delay.or_else(|| following(AT).find_map(|text| parse_prefix(text, |text| parse_time(text, now))))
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
            let message = format!("Limit reached; {}{}. Sorry.", random.choice(AT).unwrap(), end.format(spelling));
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
            assert_eq!(
                find(message, &now).map(|time| time.format("%m-%d %T").to_string()).as_deref(),
                expected,
                "{message}"
            );
        }
    }
}
