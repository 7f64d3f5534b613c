//! Formats the results as Markdown.

use std::{collections::BTreeMap, fmt};

use crate::{measure::Measurements, statistics::Summary};

/// The results of one row of the benchmark.
pub struct Section {
    pub title: &'static str,
    table: String,
    /// The bars for the chart. Only a row that measures throughput has any.
    pub bars: Vec<Bar>,
    targets: Vec<TargetResult>,
}

/// A contender's median rate, in operations a second.
pub struct Bar {
    pub name: String,
    pub rate: f64,
}

/// A performance target, and how the measurement compares with it.
pub struct TargetResult {
    pub target: String,
    pub result: String,
    pub is_met: bool,
}

impl TargetResult {
    /// `ratio` is our figure divided by the one that `baseline` describes.
    pub fn at_least(minimum: f64, ratio: f64, baseline: &str) -> Self {
        let target = format!("at least {minimum}x {baseline}");
        Self { target, result: format!("{ratio:.2}x"), is_met: ratio >= minimum }
    }

    /// `ratio` is our figure divided by the one that `baseline` describes.
    pub fn at_most(maximum: f64, ratio: f64, baseline: &str) -> Self {
        let target = format!("at most {maximum}x {baseline}");
        Self { target, result: format!("{ratio:.2}x"), is_met: ratio <= maximum }
    }
}

impl Section {
    pub fn new(title: &'static str, table: String, targets: Vec<TargetResult>) -> Self {
        Self { title, table, bars: Vec::new(), targets }
    }

    /// A section with each contender's rate, latency and processor time.
    pub fn of_rates(title: &'static str, contenders: &[Measurements], targets: Vec<TargetResult>) -> Self {
        let mut rows = Vec::new();
        let mut bars = Vec::new();
        for measured in contenders {
            rows.push([
                measured.name.clone(),
                format_median_and_range(&measured.rates),
                format_number(measured.median_ms()),
                format_number(measured.p99_ms()),
                format_by_program(&cpu_micros_per_operation(measured)),
            ]);
            bars.push(Bar { name: measured.name.clone(), rate: measured.median_rate() });
        }
        let table = format_table(["", "A second", "Median ms", "p99 ms", "Processor µs for each"], rows);
        Self { title, table, bars, targets }
    }

    /// A section with only each contender's latency.
    pub fn of_latencies(title: &'static str, contenders: &[Measurements], targets: Vec<TargetResult>) -> Self {
        let rows = contenders.iter().map(|measured| {
            [measured.name.clone(), format_median_and_range(&measured.medians_ms), format_number(measured.p99_ms())]
        });
        Self::new(title, format_table(["", "Median ms", "p99 ms"], rows), targets)
    }
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "### {}\n\n{}", self.title, self.table)
    }
}

fn cpu_micros_per_operation(measured: &Measurements) -> BTreeMap<String, f64> {
    let operations = measured.latencies.count() as f64;
    measured.cpu_time.iter().map(|(program, time)| (program.clone(), time.as_micros() as f64 / operations)).collect()
}

/// The last section of the report, which lists every target and whether it was met.
pub fn target_summary(sections: &[Section]) -> String {
    let mut rows = Vec::new();
    for section in sections {
        for TargetResult { target, result, is_met } in &section.targets {
            let met = if *is_met { "yes" } else { "**no**" };
            rows.push([section.title, target, result, met].map(str::to_owned));
        }
    }
    format!("### Targets\n\n{}", format_table(["Work", "Target", "Result", "Met"], rows))
}

pub fn format_table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut lines = vec![header.join(" | "), ["---"; COLUMNS].join(" | ")];
    lines.extend(rows.into_iter().map(|cells| cells.join(" | ")));
    lines.iter().map(|line| format!("| {line} |\n")).collect()
}

/// Rounds to three significant digits or two decimals, whichever is fewer, and puts commas between the thousands.
pub fn format_number(value: f64) -> String {
    if value < 9.995 {
        return format!("{value:.2}");
    }
    if value < 99.95 {
        return format!("{value:.1}");
    }

    let rounding_unit = 10f64.powi((value.log10() as i32 - 2).max(0));
    let mut text = format!("{:.0}", (value / rounding_unit).round() * rounding_unit);
    let mut digits_before_comma = text.len();
    while digits_before_comma > 3 {
        digits_before_comma -= 3;
        text.insert(digits_before_comma, ',');
    }
    text
}

/// For example, "4.00 (1.00–9.00)".
pub fn format_median_and_range(values: &[f64]) -> String {
    let Summary { min, median, max } = Summary::of(values);
    format!("{} ({}–{})", format_number(median), format_number(min), format_number(max))
}

/// For example, "crewbus 20.5, nats-server 13.6". A value that would be shown as zero is left out.
pub fn format_by_program(values: &BTreeMap<String, f64>) -> String {
    let shown = values.iter().filter(|(_, value)| **value >= 0.005);
    let parts: Vec<_> = shown.map(|(program, value)| format!("{program} {}", format_number(*value))).collect();
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_shown_with_three_significant_digits() {
        let shown = [0.456, 12.34, 99.99, 456.7, 4_567.0, 123_456.0, 1_234_567.0].map(format_number);
        assert_eq!(shown, ["0.46", "12.3", "100", "457", "4,570", "123,000", "1,230,000"]);
    }
}
