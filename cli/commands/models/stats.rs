//! What `cost`, `decisions stats` and `tool stats` share: flags that choose the days and the rows, and output as a table
//! or as CSV.

use std::fmt;

use anyhow::Result;
use chrono::{Datelike, Days, Months, NaiveDate, Utc};
use crewbus_local::time::{parse_duration, parse_time};
use crewbus_protocol::{
    Name,
    usage::{Dimension, Unit},
};
use serde_json::{Map, Value};

use crate::{
    output::{grid, sanitize_line},
    session::Session,
};

const SECONDS_PER_DAY: u64 = 86_400;
/// A spreadsheet takes a cell that begins with one of these for a formula, and runs it.
const FORMULA_PREFIXES: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// One row of a report: the value of each column, by the column's name.
pub type Row = Map<String, Value>;

#[derive(clap::Args)]
pub struct StatsArgs {
    /// Show one calendar month, in UTC: this, last, or one such as 2027-01
    #[arg(long, value_parser = parse_month, conflicts_with_all = ["since", "until"])]
    month: Option<NaiveDate>,
    /// The first day to show: a date, or a while ago such as 30d
    #[arg(long, value_name = "DATE", value_parser = parse_day)]
    since: Option<NaiveDate>,
    /// The last day to show: a date, or a while ago such as 7d
    #[arg(long, value_name = "DATE", value_parser = parse_day)]
    until: Option<NaiveDate>,
    /// Show only this agent
    #[arg(long, value_name = "NAME")]
    pub agent: Option<Name>,
    /// What to group the rows by, such as agent,day
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    by: Vec<Dimension>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl StatsArgs {
    /// The days that the flags choose, or `default` if they choose none.
    pub fn days_or(&self, default: DayRange) -> DayRange {
        if let Some(first_day) = self.month {
            DayRange { from: Some(first_day), to: (first_day + Months::new(1)).pred_opt() }
        } else if self.since.is_some() || self.until.is_some() {
            DayRange { from: self.since, to: self.until }
        } else {
            default
        }
    }

    /// What `--by` names, or `default` if it is not given.
    pub fn dimensions_or(&self, default: &[Dimension]) -> Vec<Dimension> {
        if self.by.is_empty() { default.to_vec() } else { self.by.clone() }
    }

    /// Prints a reply whose `rows` all have the same fields. Only a table is followed by `footer`.
    pub fn show(&self, reply: &Value, footer: &str, session: &Session) -> Result<()> {
        let rows = rows_of(&reply["rows"]);
        if self.csv && !session.json {
            return print_csv(&rows);
        }
        session.show(reply, |_| format!("{}\n{footer}", to_table(&rows)))
    }

    pub fn has_grouping(&self) -> bool {
        !self.by.is_empty()
    }

    pub fn is_csv(&self) -> bool {
        self.csv
    }
}

/// The objects in a JSON array.
pub fn rows_of(list: &Value) -> Vec<Row> {
    list.as_array().into_iter().flatten().filter_map(Value::as_object).cloned().collect()
}

/// A range of days in UTC, which includes both ends. An end that is `None` is open.
#[derive(Clone, Copy)]
pub struct DayRange {
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
}

impl DayRange {
    pub const ALL_TIME: Self = Self { from: None, to: None };

    pub fn this_month() -> Self {
        Self { from: Some(first_day_of_this_month()), to: None }
    }

    /// Today, and the 29 days before it.
    pub fn last_30_days() -> Self {
        Self { from: Some(today() - Days::new(29)), to: None }
    }
}

impl fmt::Display for DayRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let to = self.to.unwrap_or_else(today);
        match self.from {
            Some(from) => write!(formatter, "From {from} to {to} (UTC)"),
            None => write!(formatter, "Up to {to} (UTC)"),
        }
    }
}

fn today() -> NaiveDate {
    Utc::now().date_naive()
}

fn first_day_of_this_month() -> NaiveDate {
    today().with_day(1).expect("every month has a first day")
}

/// Returns the month's first day.
fn parse_month(text: &str) -> Result<NaiveDate, String> {
    match text.trim().to_lowercase().as_str() {
        "this" => Ok(first_day_of_this_month()),
        "last" => Ok(first_day_of_this_month() - Months::new(1)),
        // Adding a day turns `2027-01` or `january 2027` into a date.
        month => parse_date(&format!("{month}-01"))
            .or_else(|_| parse_date(&format!("1 {month}")))
            .map_err(|_| "write this, last, or the year first as in 2027-01".to_owned()),
    }
}

/// Reads a date, or a duration that means so many whole days ago.
fn parse_day(text: &str) -> Result<NaiveDate, String> {
    if let Ok(duration) = parse_duration(text)
        && let Some(day) = today().checked_sub_days(Days::new(duration.as_secs() / SECONDS_PER_DAY))
    {
        return Ok(day);
    }
    parse_date(text)
}

fn parse_date(text: &str) -> Result<NaiveDate, String> {
    Ok(parse_time(text, &Utc)?.date_naive())
}

pub fn print_csv(rows: &[Row]) -> Result<()> {
    let mut writer = csv::Writer::from_writer(std::io::stdout().lock());
    if let Some(first_row) = rows.first() {
        writer.write_record(first_row.keys())?;
    }
    for row in rows {
        writer.write_record(row.values().map(csv_cell))?;
    }
    Ok(writer.flush()?)
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.starts_with(FORMULA_PREFIXES) => format!("'{}", sanitize_line(text)),
        Value::String(text) => sanitize_line(text),
        other => other.to_string(),
    }
}

pub fn to_table(rows: &[Row]) -> String {
    let Some(first_row) = rows.first() else { return "Nothing was recorded on those days.".to_owned() };
    let headings = first_row.keys().map(|column| table_heading(column)).collect();
    let cells = rows.iter().map(|row| row.iter().map(|(column, value)| table_cell(column, value)).collect());
    grid(headings, cells)
}

/// For example, the heading of `per_accepted_usd` is `PER ACCEPTED`.
fn table_heading(column: &str) -> String {
    let name = column.trim_end_matches("_id").trim_end_matches("_usd").trim_end_matches("_ms");
    name.replace('_', " ").to_uppercase()
}

/// The end of a column's name gives the unit of its numbers.
fn table_cell(column: &str, value: &Value) -> String {
    match value.as_f64() {
        Some(amount) if column.ends_with("_usd") => Unit::Usd.format_amount(amount),
        Some(amount) if column.ends_with("_ms") => Unit::Milliseconds.format_amount(amount),
        Some(share) if column.ends_with("_rate") => format!("{:.0}%", share * 100.0),
        Some(_) => value.to_string(),
        None if value.is_null() && column.ends_with("_usd") => "unknown".to_owned(),
        None => value.as_str().filter(|text| !text.is_empty()).unwrap_or("-").to_owned(),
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
