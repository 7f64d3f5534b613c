//! Totals by day and by label. A query reads these and never the records, so it costs the same however many there were.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;
use crewbus_protocol::{
    Code, Refusal,
    usage::{Dimension, Group},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Effects, Finished};

/// Past this many rows, those of earlier days leave memory for the index.
const OPEN_ROWS: usize = 5_000;
/// So that an answer fits in a reply.
const GROUPS: usize = 2_000;
/// No label has a control character.
const BETWEEN: &str = "\t";

/// The name of a set of totals, and what their labels are.
pub struct Series(pub &'static str, pub &'static [Dimension]);

#[derive(Default)]
pub struct Query<'a> {
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
    /// A row must have each of these labels that is given.
    pub only: &'a [(Dimension, Option<&'a str>)],
    pub by: &'a [Dimension],
}

type Rows<T> = BTreeMap<String, T>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollup<T> {
    open: BTreeMap<NaiveDate, Rows<T>>,
    rows: usize,
    /// Counts the times that a day's rows have left. A late record opens its day again.
    closings: u64,
}

impl<T: Default + Serialize + DeserializeOwned + for<'a> AddAssign<&'a T>> Rollup<T> {
    pub fn add<Timer>(
        &mut self,
        series: &Series,
        day: NaiveDate,
        labels: &[&str],
        value: &T,
        effects: &mut Effects<Timer>,
    ) {
        let row = self.open.entry(day).or_default().entry(labels.join(BETWEEN));
        *row.or_insert_with(|| {
            self.rows += 1;
            T::default()
        }) += value;
        if self.rows > OPEN_ROWS {
            while self.rows > OPEN_ROWS / 2
                && let Some((day, rows)) = self.open.pop_first()
            {
                (self.rows, self.closings) = (self.rows - rows.len(), self.closings + 1);
                effects.finish(format!("{} {day} {:012}", series.0, self.closings), &rows);
            }
        }
    }

    /// Adds up the rows that a query wants, after `adjust` has seen each with its labels.
    pub fn sum(
        &self,
        Series(name, dimensions): &Series,
        query: &Query,
        finished: &Finished,
        adjust: impl Fn(&[&str], &T) -> T,
    ) -> Result<Vec<(Group, T)>, Refusal> {
        let place = |wanted: Dimension| dimensions.iter().position(|own| *own == wanted);
        if let Some(other) = query.by.iter().find(|by| **by != Dimension::Day && place(**by).is_none()) {
            let known: Vec<_> = dimensions.iter().map(|own| own.as_str()).collect();
            return Err(Refusal::invalid(
                "by",
                format!("these have no {other}; choose from day, {}", known.join(", ")),
            ));
        }
        if query.from.zip(query.to).is_some_and(|(from, to)| from > to) {
            return Err(Refusal::invalid("from", "it is after the last day; swap the two"));
        }
        let mut groups = BTreeMap::<Vec<String>, T>::new();
        let mut take = |day: &str, rows: &Rows<T>| {
            for (labels, value) in rows {
                let labels: Vec<_> = labels.split(BETWEEN).collect();
                let label = |dimension| place(dimension).map_or(day, |at| labels[at]);
                if query.only.iter().all(|(dimension, wanted)| wanted.is_none_or(|wanted| wanted == label(*dimension)))
                {
                    let key = query.by.iter().map(|by| label(*by).to_owned()).collect();
                    *groups.entry(key).or_default() += &adjust(&labels, value);
                }
            }
            let too_many = format!("that makes over {GROUPS} rows; ask for fewer days, or for one agent");
            if groups.len() > GROUPS { Err(Code::TooLarge.because(too_many)) } else { Ok(()) }
        };
        let is_wanted =
            |day: &NaiveDate| query.from.is_none_or(|from| from <= *day) && query.to.is_none_or(|to| *day <= to);
        self.open.iter().filter(|(day, _)| is_wanted(day)).try_for_each(|(day, rows)| take(&day.to_string(), rows))?;
        let [mut after, before] = [(query.from, ""), (query.to, "~")]
            .map(|(day, end)| format!("{name} {}{end}", day.map(|day| day.to_string()).unwrap_or_default()));
        while let Some((key, rows)) = finished.between::<Rows<T>>(&after, &before, 1)?.pop() {
            take(key.split(' ').nth(1).unwrap_or_default(), &rows)?;
            after = key;
        }
        let named = |(labels, total): (Vec<String>, T)| {
            let mut group = Group::default();
            query.by.iter().zip(labels).for_each(|(by, label)| *group.field(*by) = Some(label));
            (group, total)
        };
        Ok(groups.into_iter().map(named).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryIndex;

    const SERIES: Series = Series("test", &[Dimension::Agent, Dimension::Task]);

    fn day(n: usize) -> NaiveDate {
        NaiveDate::from_ymd_opt(2027, 1, 1 + n as u32).unwrap()
    }

    fn filled(records: usize, tasks: usize) -> (Rollup<u64>, MemoryIndex) {
        let (mut rollup, mut effects) = (Rollup::default(), Effects::<()>::default());
        for n in 0..records {
            rollup.add(
                &SERIES,
                day(n * 30 / records),
                &[["ana", "bo"][n % 2], &(n % tasks).to_string()],
                &1,
                &mut effects,
            );
        }
        (rollup, effects.finished.into_iter().collect())
    }

    #[test]
    fn rows_that_have_left_memory_count_like_the_rest() {
        let (mut rollup, index) = filled(30_000, 30_000);
        assert!(rollup.rows <= OPEN_ROWS && !index.is_empty());
        rollup.add(&SERIES, day(1), &["ana", "late"], &7, &mut Effects::<()>::default());
        let finished = Finished { index: &index, unstored: &MemoryIndex::new() };
        let only = [(Dimension::Agent, Some("ana"))];
        let query = Query { from: Some(day(1)), to: Some(day(28)), only: &only, by: &[Dimension::Day] };
        let days = rollup.sum(&SERIES, &query, &finished, |_, n| *n).unwrap();
        assert_eq!((days.len(), days[0].0.day.as_deref(), days[0].1, days[27].1), (28, Some("2027-01-02"), 507, 500));
        let all = Query { by: &[Dimension::Task], ..Query::default() };
        assert_eq!(rollup.sum(&SERIES, &all, &finished, |_, n| *n).unwrap_err().code, Code::TooLarge);
    }

    #[test]
    fn ten_times_the_records_leave_no_more_to_read() {
        let [few, many] = [100_000, 1_000_000].map(|records| {
            let (rollup, index) = filled(records, 400);
            let (finished, read) = (Finished { index: &index, unstored: &MemoryIndex::new() }, std::cell::Cell::new(0));
            let count = |_: &[&str], n: &u64| {
                read.set(read.get() + 1);
                *n
            };
            assert_eq!(rollup.sum(&SERIES, &Query::default(), &finished, count).unwrap()[0].1, records as u64);
            read.get()
        });
        assert_eq!(few, many);
    }
}
