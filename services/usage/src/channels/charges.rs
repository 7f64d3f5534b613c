//! Adds up reports into charges, and finds what has changed between two such sums.

use std::collections::BTreeMap;

use crewbus_protocol::usage::{Charge, Pricing, Totals, Unpriced, UsageLabels, UsageReport};

/// What some reports amount to, with one total for each row that they are stored in.
#[derive(Default)]
pub struct Bill(BTreeMap<(UsageLabels, Option<Unpriced>), Totals>);

/// What turns one bill into another.
#[derive(Default)]
pub struct Correction {
    pub charges: Vec<Charge>,
    pub refunds: Vec<Charge>,
}

impl Bill {
    pub fn of(reports: impl IntoIterator<Item = UsageReport>) -> Self {
        let mut bill = Self::default();
        for report in reports {
            let totals = totals_of(&report);
            let unpriced = match report.pricing {
                Pricing::Unknown { prices_version } => {
                    Some(Unpriced { prices_version, subscription: report.subscription })
                }
                _ => None,
            };
            if totals != Totals::default() {
                *bill.0.entry((report.labels, unpriced)).or_default() += &totals;
            }
        }
        bill
    }

    /// A total that has simply grown is charged its increase. Any other that has changed is refunded and charged anew,
    /// so that every amount has parts that fit in their whole, and can be priced later.
    pub fn since(self, mut earlier: Self) -> Correction {
        let mut correction = Correction::default();
        for (key, totals) in self.0 {
            let old = earlier.0.get(&key).copied().unwrap_or_default();
            let increase = totals.combine(old, u64::saturating_sub);
            let has_grown =
                totals.combine(old, u64::max) == totals && increase.tokens == increase.tokens.with_parts_capped();
            if has_grown {
                earlier.0.remove(&key);
            }

            let (labels, unpriced) = key;
            let totals = if has_grown { increase } else { totals };
            if totals != Totals::default() {
                correction.charges.push(Charge { labels, totals, unpriced });
            }
        }
        for ((labels, unpriced), totals) in earlier.0 {
            correction.refunds.push(Charge { labels, totals, unpriced });
        }
        correction
    }
}

/// In millionths of a dollar. `None` if its tokens have no price.
pub fn cost_of(report: &UsageReport) -> Option<u64> {
    match report.pricing {
        Pricing::Unknown { .. } => None,
        Pricing::Reported { micro_usd } => Some(micro_usd),
        Pricing::BuiltIn(price) | Pricing::Owner(price) => {
            Some(price.micro_usd(report.tokens.with_parts_capped()).round() as u64)
        }
    }
}

fn totals_of(report: &UsageReport) -> Totals {
    let tokens = report.tokens.with_parts_capped();
    let Some(micro_usd) = cost_of(report) else { return Totals { tokens, ..Totals::default() } };
    Totals {
        tokens,
        micro_usd,
        priced_in: tokens.tokens_in,
        priced_out: tokens.tokens_out,
        running_ms: 0,
        estimated_micro_usd: if report.subscription { micro_usd } else { 0 },
    }
}
