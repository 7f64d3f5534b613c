//! A small histogram of latencies. Histograms can be added together, which percentiles cannot.

use std::ops::AddAssign;

/// Each bucket is this many times as wide as the one before, so a percentile is accurate to about 10%.
const BUCKET_GROWTH: f64 = 1.2;

data! {
    /// Pairs of a bucket's number and how many latencies fell in it, in the order of the buckets.
    #[derive(Default)]
    pub struct LatencyHistogram(Vec<(u8, u64)>);
}

impl LatencyHistogram {
    /// A histogram of one latency, or an empty one.
    pub fn from_latency(latency_ms: Option<u64>) -> Self {
        match latency_ms {
            Some(latency_ms) => Self(vec![(bucket_of(latency_ms), 1)]),
            None => Self::default(),
        }
    }

    /// The latency in milliseconds that `percent` of the samples do not exceed. `None` if there are no samples.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let total: u64 = self.0.iter().map(|(_bucket, count)| count).sum();
        let rank = (total * percent).div_ceil(100);

        let mut seen = 0;
        for &(bucket, count) in &self.0 {
            seen += count;
            if seen >= rank {
                return Some(typical_latency_ms(bucket));
            }
        }
        None
    }
}

/// The latency is shifted by one, since zero has no logarithm.
fn bucket_of(latency_ms: u64) -> u8 {
    ((latency_ms + 1) as f64).log(BUCKET_GROWTH).round() as u8
}

fn typical_latency_ms(bucket: u8) -> u64 {
    BUCKET_GROWTH.powi(bucket.into()).round() as u64 - 1
}

impl AddAssign<&Self> for LatencyHistogram {
    fn add_assign(&mut self, other: &Self) {
        for &(bucket, count) in &other.0 {
            match self.0.binary_search_by_key(&bucket, |(bucket, _count)| *bucket) {
                Ok(index) => self.0[index].1 += count,
                Err(index) => self.0.insert(index, (bucket, count)),
            }
        }
    }
}
