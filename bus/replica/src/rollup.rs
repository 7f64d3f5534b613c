//! Running totals by day and by label, such as tokens by agent and model.
//!
//! A query reads these totals and never the records, so its cost does not grow with the number of records.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;
use crewbus_protocol::{
    Code, Refusal,
    usage::{Dimension, Group},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{archive::ArchiveIndex, service::Effects};

/// Beyond this many rows, the earliest days are archived until at most half as many are left.
const MAX_ROWS_IN_MEMORY: usize = 5_000;
/// A query may give this many groups, so that its result fits in a reply.
const MAX_GROUPS: usize = 2_000;
/// Joins a row's labels into its key. No label has a control character.
const LABEL_SEPARATOR: &str = "\t";

/// Describes a rollup.
pub struct Series {
    /// Begins the keys of its archived days, so it must never change.
    pub name: &'static str,
    /// The dimension of each of a row's labels, in order.
    pub dimensions: &'static [Dimension],
}

impl Series {
    /// A row's label in one dimension. The day is the only dimension that is not among `labels`.
    fn label<'a>(&self, dimension: Dimension, day: &'a str, labels: &[&'a str]) -> &'a str {
        match self.dimensions.iter().position(|own| *own == dimension) {
            Some(position) => labels[position],
            None => day,
        }
    }
}

/// Which rows to add up, and how to group them.
#[derive(Default)]
pub struct RollupQuery<'a> {
    /// The first day.
    pub from: Option<NaiveDate>,
    /// The last day, which is included.
    pub to: Option<NaiveDate>,
    /// A row must have each of these labels. A filter whose label is `None` is ignored.
    pub filters: &'a [(Dimension, Option<&'a str>)],
    pub group_by: &'a [Dimension],
}

impl RollupQuery<'_> {
    fn validate(&self, series: &Series) -> Result<(), Refusal> {
        for dimension in self.group_by {
            if *dimension != Dimension::Day && !series.dimensions.contains(dimension) {
                let known: Vec<_> = series.dimensions.iter().map(|own| own.as_str()).collect();
                let message = format!("these have no {dimension}; choose from day, {}", known.join(", "));
                return Err(Refusal::invalid("by", message));
            }
        }
        if let Some(from) = self.from
            && let Some(to) = self.to
            && from > to
        {
            return Err(Refusal::invalid("from", "it is after the last day; swap the two"));
        }
        Ok(())
    }

    fn includes_day(&self, day: NaiveDate) -> bool {
        self.from.is_none_or(|from| from <= day) && self.to.is_none_or(|to| day <= to)
    }

    fn includes_row(&self, series: &Series, day: &str, labels: &[&str]) -> bool {
        self.filters
            .iter()
            .all(|(dimension, wanted)| wanted.is_none_or(|wanted| wanted == series.label(*dimension, day, labels)))
    }

    /// The labels of the group that a row belongs to.
    fn group_labels(&self, series: &Series, day: &str, labels: &[&str]) -> Vec<String> {
        self.group_by.iter().map(|dimension| series.label(*dimension, day, labels).to_owned()).collect()
    }

    fn to_group(&self, group_labels: Vec<String>) -> Group {
        let mut group = Group::default();
        for (dimension, label) in self.group_by.iter().zip(group_labels) {
            *group.field_mut(*dimension) = Some(label);
        }
        group
    }
}

/// The start of the archive keys for a day's rows, or with no day for all of the series.
fn archive_key_prefix(series: &Series, day: Option<NaiveDate>) -> String {
    match day {
        Some(day) => format!("{} {day}", series.name),
        None => format!("{} ", series.name),
    }
}

/// One day's totals, by their joined labels.
type Rows<T> = BTreeMap<String, T>;

/// Totals of type `T`, with one row for each day and combination of labels.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollup<T> {
    /// The days that have not been archived.
    #[serde(rename = "open")]
    days: BTreeMap<NaiveDate, Rows<T>>,
    #[serde(rename = "rows")]
    row_count: usize,
    /// How often a day has been archived. It is part of the key, since a late record brings its day back into memory,
    /// and that day is then archived a second time.
    #[serde(rename = "closings")]
    archived_count: u64,
}

impl<T: Default + Serialize + DeserializeOwned + for<'a> AddAssign<&'a T>> Rollup<T> {
    /// Adds `value` to one row. `labels` has one label for each dimension of the series. Any further labels keep
    /// rows apart, and no query can select or group by them.
    pub fn add<Timer>(
        &mut self,
        series: &Series,
        day: NaiveDate,
        labels: &[&str],
        value: &T,
        effects: &mut Effects<Timer>,
    ) {
        let rows = self.days.entry(day).or_default();
        let rows_before = rows.len();
        *rows.entry(labels.join(LABEL_SEPARATOR)).or_default() += value;
        self.row_count += rows.len() - rows_before;

        if self.row_count > MAX_ROWS_IN_MEMORY {
            self.archive_earliest_days(series, effects);
        }
    }

    fn archive_earliest_days<Timer>(&mut self, series: &Series, effects: &mut Effects<Timer>) {
        while self.row_count > MAX_ROWS_IN_MEMORY / 2
            && let Some((day, rows)) = self.days.pop_first()
        {
            self.row_count -= rows.len();
            self.archived_count += 1;
            effects.archive(format!("{} {:012}", archive_key_prefix(series, Some(day)), self.archived_count), &rows);
        }
    }

    /// Adds up the rows that a query selects, and returns each group's total. Each row first passes through `adjust`,
    /// which gets the row's labels and its value.
    pub fn sum(
        &self,
        series: &Series,
        query: &RollupQuery,
        archive: &ArchiveIndex,
        adjust: impl Fn(&[&str], &T) -> T,
    ) -> Result<Vec<(Group, T)>, Refusal> {
        let mut totals = BTreeMap::<Vec<String>, T>::new();
        self.for_each_row(series, query, archive, |day, labels, value| {
            *totals.entry(query.group_labels(series, day, labels)).or_default() += &adjust(labels, value);
            if totals.len() > MAX_GROUPS {
                let message = format!("that makes over {MAX_GROUPS} rows; ask for fewer days, or for one agent");
                return Err(Code::TooLarge.because(message));
            }
            Ok(())
        })?;
        Ok(totals.into_iter().map(|(labels, total)| (query.to_group(labels), total)).collect())
    }

    /// Calls `visit` with the day, the labels and the value of each row that a query selects. A day that was archived
    /// more than once can have several rows with the same labels.
    pub fn for_each_row(
        &self,
        series: &Series,
        query: &RollupQuery,
        archive: &ArchiveIndex,
        mut visit: impl FnMut(&str, &[&str], &T) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        query.validate(series)?;
        let mut visit_day = |day: &str, rows: &Rows<T>| -> Result<(), Refusal> {
            for (joined_labels, value) in rows {
                let labels: Vec<_> = joined_labels.split(LABEL_SEPARATOR).collect();
                if query.includes_row(series, day, &labels) {
                    visit(day, &labels, value)?;
                }
            }
            Ok(())
        };

        for (day, rows) in &self.days {
            if query.includes_day(*day) {
                visit_day(&day.to_string(), rows)?;
            }
        }

        // Archived days are read one at a time, since each may be large. `~` sorts after any key with the same prefix.
        let mut after = archive_key_prefix(series, query.from);
        let before = archive_key_prefix(series, query.to) + "~";
        while let Some((key, rows)) = archive.between::<Rows<T>>(&after, &before, 1)?.pop() {
            visit_day(key.split(' ').nth(1).unwrap_or_default(), &rows)?;
            after = key;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::archive::MemoryIndex;

    const SERIES: Series = Series { name: "test", dimensions: &[Dimension::Agent, Dimension::Task] };

    fn day(days_after_first: usize) -> NaiveDate {
        NaiveDate::from_ymd_opt(2027, 1, 1 + days_after_first as u32).unwrap()
    }

    /// Counts records that are spread evenly over 30 days, two agents and the tasks. Also returns what was archived.
    fn filled_rollup(records: usize, tasks: usize) -> (Rollup<u64>, MemoryIndex) {
        let mut rollup = Rollup::default();
        let mut effects = Effects::<()>::default();
        for number in 0..records {
            let agent = ["ana", "bo"][number % 2];
            let task = (number % tasks).to_string();
            rollup.add(&SERIES, day(number * 30 / records), &[agent, &task], &1, &mut effects);
        }
        (rollup, effects.archived.into_iter().collect())
    }

    #[test]
    fn rows_that_have_left_memory_count_like_the_rest() {
        let (mut rollup, index) = filled_rollup(30_000, 30_000);
        assert!(rollup.row_count <= MAX_ROWS_IN_MEMORY && !index.is_empty());
        rollup.add(&SERIES, day(1), &["ana", "late"], &7, &mut Effects::<()>::default());
        let archive = ArchiveIndex { store: &index, unstored: &MemoryIndex::new() };

        let only_ana = [(Dimension::Agent, Some("ana"))];
        let by_day =
            RollupQuery { from: Some(day(1)), to: Some(day(28)), filters: &only_ana, group_by: &[Dimension::Day] };
        let days = rollup.sum(&SERIES, &by_day, &archive, |_, count| *count).unwrap();
        assert_eq!(days.len(), 28);
        let (first_group, first_total) = &days[0];
        assert_eq!(first_group.day.as_deref(), Some("2027-01-02"));
        assert_eq!(*first_total, 507);
        assert_eq!(days[27].1, 500);

        let by_task = RollupQuery { group_by: &[Dimension::Task], ..RollupQuery::default() };
        let refusal = rollup.sum(&SERIES, &by_task, &archive, |_, count| *count).unwrap_err();
        assert_eq!(refusal.code, Code::TooLarge);
    }

    fn rows_read_to_sum(records: usize) -> usize {
        let (rollup, index) = filled_rollup(records, 400);
        let archive = ArchiveIndex { store: &index, unstored: &MemoryIndex::new() };
        let rows_read = Cell::new(0);
        let count_row = |_: &[&str], count: &u64| {
            rows_read.set(rows_read.get() + 1);
            *count
        };
        let groups = rollup.sum(&SERIES, &RollupQuery::default(), &archive, count_row).unwrap();
        assert_eq!(groups[0].1, records as u64);
        rows_read.get()
    }

    #[test]
    fn ten_times_the_records_leave_no_more_to_read() {
        assert_eq!(rows_read_to_sum(100_000), rows_read_to_sum(1_000_000));
    }
}
