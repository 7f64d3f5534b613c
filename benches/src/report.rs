//! The figures as Markdown.

use std::{collections::BTreeMap, fmt, process::Command};

use anyhow::Result;
use procfs::{CpuInfo, Current, Meminfo};

use crate::{
    load::{Figures, Plan, spread},
    server::output,
    systems::{bus, etcd::ETCD, postgres::POSTGRES, valkey::VALKEY},
};

/// One row of the benchmark.
pub struct Section {
    pub title: &'static str,
    pub table: String,
    /// The median rates, for the chart.
    pub bars: Vec<(String, f64)>,
    pub verdicts: Vec<Verdict>,
}

pub struct Verdict {
    pub target: String,
    pub result: String,
    pub is_met: bool,
}

impl Verdict {
    pub fn at_least(wanted: f64, ratio: f64, of: &str) -> Self {
        Self { target: format!("at least {wanted}x {of}"), result: format!("{ratio:.2}x"), is_met: ratio >= wanted }
    }

    pub fn at_most(wanted: f64, ratio: f64, of: &str) -> Self {
        Self { target: format!("at most {wanted}x {of}"), result: format!("{ratio:.2}x"), is_met: ratio <= wanted }
    }
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = [head.map(str::to_owned), ["---"; N].map(str::to_owned)].into_iter().chain(rows);
    rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

/// Three significant digits, with commas.
pub fn number(value: f64) -> String {
    if value < 99.95 {
        return format!("{value:.*}", if value < 9.995 { 2 } else { 1 });
    }
    let unit = 10f64.powi((value.log10() as i32 - 2).max(0));
    let mut digits = format!("{:.0}", (value / unit).round() * unit);
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

/// The median, and then the lowest and the highest.
pub fn with_spread(values: &[f64]) -> String {
    let [low, median, high] = spread(values).map(number);
    format!("{median} ({low}–{high})")
}

pub fn by_program(values: BTreeMap<String, f64>) -> String {
    values
        .into_iter()
        .filter(|(_, value)| *value >= 0.005)
        .map(|(program, value)| format!("{program} {}", number(value)))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Section {
    pub fn new(title: &'static str, table: String, verdicts: Vec<Verdict>) -> Self {
        Self { title, table, bars: Vec::new(), verdicts }
    }

    pub fn of_rates(title: &'static str, figures: &[Figures], verdicts: Vec<Verdict>) -> Self {
        let row = |one: &Figures| {
            let each = one.cpu.iter().map(|(program, cpu)| (program.clone(), cpu.as_micros() as f64));
            let cpu = by_program(each.map(|(program, cpu)| (program, cpu / one.latencies.len() as f64)).collect());
            [one.name.clone(), with_spread(&one.rates), number(one.median_ms()), number(one.p99_ms()), cpu]
        };
        let table = table(["", "A second", "Median ms", "p99 ms", "Processor µs for each"], figures.iter().map(row));
        Self { title, table, bars: figures.iter().map(|one| (one.name.clone(), one.rate())).collect(), verdicts }
    }

    pub fn of_latencies(title: &'static str, figures: &[Figures], verdicts: Vec<Verdict>) -> Self {
        let row = |one: &Figures| [one.name.clone(), with_spread(&one.medians_ms), number(one.p99_ms())];
        Self::new(title, table(["", "Median ms", "p99 ms"], figures.iter().map(row)), verdicts)
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "### {}\n\n{}", self.title, self.table)
    }
}

pub fn summary(sections: &[Section]) -> String {
    let rows = sections.iter().flat_map(|section| {
        section.verdicts.iter().map(|Verdict { target, result, is_met }| {
            [section.title, target, result, if *is_met { "yes" } else { "**no**" }].map(str::to_owned)
        })
    });
    format!("### Targets\n\n{}", table(["Work", "Target", "Result", "Met"], rows))
}

/// The machine and the versions.
pub fn setting(plan: &Plan) -> Result<String> {
    let (cpu, memory) = (CpuInfo::current()?, Meminfo::current()?.mem_total >> 30);
    let mut lines = vec![format!("{} cores of {}, {memory} GiB", cpu.num_cores(), cpu.model_name(0).unwrap_or("?"))];
    let peers = [ETCD, VALKEY, POSTGRES].into_iter().filter(|_| plan.peers).map(Into::into);
    for program in [bus::PROGRAM.into(), bus::nats_server()?].into_iter().chain(peers) {
        lines.extend(output(Command::new(program).arg("--version"))?.lines().next().map(str::to_owned));
    }
    Ok(format!("- {}", lines.join("\n- ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_three_digits_that_count() {
        let shown = [0.456, 12.34, 99.99, 456.7, 4_567.0, 123_456.0, 1_234_567.0].map(number);
        assert_eq!(shown, ["0.46", "12.3", "100", "457", "4,570", "123,000", "1,230,000"]);
    }
}
