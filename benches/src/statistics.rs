//! Medians, ranges and latency histograms.

use anyhow::Result;
use hdrhistogram::Histogram;

/// The range and the median of some values.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Summary {
    /// There must be at least one value.
    pub fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        // For an odd number of values, these two are the same one.
        let median = f64::midpoint(sorted[last / 2], sorted[sorted.len() / 2]);
        Self { min: sorted[0], median, max: sorted[last] }
    }
}

pub fn median(values: &[f64]) -> f64 {
    Summary::of(values).median
}

/// A histogram of latencies in microseconds, to three significant digits.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within its range"))
    }
}

impl Latencies {
    pub fn record(&mut self, micros: u64) -> Result<()> {
        Ok(self.0.record(micros)?)
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        Ok(self.0.add(&other.0)?)
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn median_ms(&self) -> f64 {
        self.quantile_ms(0.5)
    }

    pub fn p99_ms(&self) -> f64 {
        self.quantile_ms(0.99)
    }

    pub fn max_ms(&self) -> f64 {
        self.quantile_ms(1.0)
    }

    fn quantile_ms(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        assert_eq!(Summary::of(&[9.0, 1.0, 4.0]), Summary { min: 1.0, median: 4.0, max: 9.0 });
        assert_eq!(Summary::of(&[9.0, 1.0, 4.0, 2.0]), Summary { min: 1.0, median: 3.0, max: 9.0 });
    }
}
