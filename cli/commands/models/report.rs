//! What the commands that give figures share: a stretch of days, and a table or CSV.

use anyhow::Result;
use chrono::{Datelike, Days, Months, NaiveDate, Utc};
use crewbus_local::time::{parse_duration, parse_time};
use crewbus_protocol::{
    Name,
    usage::{Dimension, Unit},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    output::{self, grid},
    session::Session,
};

#[derive(clap::Args)]
pub struct Options {
    /// A calendar month in UTC: this, last, or one such as 2027-01
    #[arg(long, value_parser = month, conflicts_with_all = ["since", "until"])]
    month: Option<NaiveDate>,
    /// The first day, or a while ago such as 30d
    #[arg(long, value_name = "DATE", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day
    #[arg(long, value_name = "DATE", value_parser = day)]
    until: Option<NaiveDate>,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    pub agent: Option<Name>,
    /// What each row is of, such as agent,day
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    by: Vec<Dimension>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn today() -> NaiveDate {
    Utc::now().date_naive()
}

pub fn this_month() -> NaiveDate {
    today().with_day(1).expect("every month has a first")
}

pub fn last_30_days() -> NaiveDate {
    today() - Days::new(29)
}

fn month(text: &str) -> Result<NaiveDate, String> {
    match text.trim().to_lowercase().as_str() {
        "this" => Ok(this_month()),
        "last" => Ok(this_month() - Months::new(1)),
        text => [format!("{text}-01"), format!("1 {text}")]
            .iter()
            .find_map(|first| parse_time(first, &Utc).ok())
            .map(|time| time.date_naive())
            .ok_or_else(|| "write this, last, or the year first as in 2027-01".to_owned()),
    }
}

fn day(text: &str) -> Result<NaiveDate, String> {
    let ago = || today().checked_sub_days(Days::new(parse_duration(text).ok()?.as_secs() / 86_400));
    ago().map_or_else(|| parse_time(text, &Utc).map(|time| time.date_naive()), Ok)
}

/// A spreadsheet would run a text that begins like a formula.
fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{}", output::sanitize_line(text))
        }
        Value::String(text) => output::sanitize_line(text),
        other => other.to_string(),
    }
}

fn table_cell(column: &str, value: &Value) -> String {
    match value.as_f64() {
        Some(amount) if column.ends_with("_usd") => Unit::Usd.format_amount(amount),
        Some(amount) if column.ends_with("_ms") => Unit::Milliseconds.format_amount(amount),
        Some(share) if column.ends_with("_rate") => format!("{:.0}%", share * 100.0),
        Some(_) => value.to_string(),
        None if column.ends_with("_usd") => "unknown".to_owned(),
        None => value.as_str().filter(|text| !text.is_empty()).unwrap_or("-").to_owned(),
    }
}

impl Options {
    /// The first day and the last. `usual` is the first, unless any was given.
    pub fn days(&self, usual: Option<NaiveDate>) -> (Option<NaiveDate>, Option<NaiveDate>) {
        match (self.month, self.since, self.until) {
            (Some(first), ..) => (Some(first), (first + Months::new(1)).pred_opt()),
            (None, None, None) => (usual, None),
            (None, since, until) => (since, until),
        }
    }

    pub fn by(&self, usual: &[Dimension]) -> Vec<Dimension> {
        if self.by.is_empty() { usual.to_vec() } else { self.by.clone() }
    }

    /// Prints a reply whose `rows` all have the same fields. A table is followed by the remark.
    pub fn show(&self, reply: &impl Serialize, remark: String, session: &Session) -> Result<()> {
        let reply = serde_json::to_value(reply)?;
        let rows: Vec<_> = reply["rows"].as_array().into_iter().flatten().filter_map(Value::as_object).collect();
        let columns: Vec<_> = rows.first().into_iter().flat_map(|row| row.keys()).collect();
        if self.csv && !session.json {
            let mut writer = csv::Writer::from_writer(std::io::stdout().lock());
            rows.first().map_or(Ok(()), |_| writer.write_record(&columns))?;
            rows.iter().try_for_each(|row| writer.write_record(row.values().map(csv_cell)))?;
            return Ok(writer.flush()?);
        }
        session.show(&reply, |_| {
            let heading = |column: &&String| {
                ["_id", "_usd", "_ms"]
                    .iter()
                    .fold(column.as_str(), |name, end| name.trim_end_matches(end))
                    .replace('_', " ")
                    .to_uppercase()
            };
            let cells = rows.iter().map(|row| row.iter().map(|(column, value)| table_cell(column, value)).collect());
            let table = if rows.is_empty() {
                "Nothing was recorded on those days.".to_owned()
            } else {
                grid(columns.iter().map(heading).collect(), cells)
            };
            format!("{table}\n{remark}").trim_end().to_owned()
        })
    }
}

pub fn stretch((from, to): (Option<NaiveDate>, Option<NaiveDate>)) -> String {
    match from {
        Some(from) => format!("From {from} to {} (UTC)", to.unwrap_or_else(today)),
        None => format!("Up to {} (UTC)", to.unwrap_or_else(today)),
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn no_text_becomes_a_formula(text in "[=+@\t\r\n a-]{0,3}.{0,9}") {
            prop_assert!(!csv_cell(&text.into()).starts_with(['=', '+', '-', '@', '\t', '\r']));
        }
    }
}
