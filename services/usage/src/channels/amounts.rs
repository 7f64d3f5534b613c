//! Adds reports together and divides them, without losing a token or a millionth of a dollar.

use crewbus_protocol::usage::{Price, Pricing, TokenCounts, UsageReport};

/// The usual proportions between a model's rates. A reported cost is divided among tokens by them.
const TYPICAL_PRICE: Price = Price { input: 1.0, output: 5.0, cache_read: Some(0.1), cache_write: Some(1.25) };

pub fn weight(tokens: TokenCounts) -> f64 {
    TYPICAL_PRICE.micro_usd(tokens.with_parts_capped())
}

/// `part / whole` of the amount, and never more than all of it.
pub fn share(amount: u64, part: f64, whole: f64) -> u64 {
    if part >= whole { amount } else { ((amount as f64 * part / whole).round() as u64).min(amount) }
}

/// Removes tokens from a report, and returns them as a report of their own, with their share of a reported cost.
pub fn take(report: &mut UsageReport, tokens: TokenCounts) -> UsageReport {
    let mut taken = UsageReport { tokens, ..report.clone() };
    let rest = report.tokens.since(tokens);
    if let Pricing::Reported { micro_usd } = report.pricing {
        let kept = share(micro_usd, weight(rest), weight(report.tokens).max(f64::MIN_POSITIVE));
        report.pricing = Pricing::Reported { micro_usd: kept };
        taken.pricing = Pricing::Reported { micro_usd: micro_usd - kept };
    }
    report.tokens = rest;
    taken
}

/// Adds `new` to `sum` if the two have the same labels and the same price, and returns whether it did.
pub fn try_add(sum: &mut UsageReport, new: &UsageReport) -> bool {
    if sum.labels != new.labels || sum.names_model != new.names_model || sum.subscription != new.subscription {
        return false;
    }
    match (&mut sum.pricing, new.pricing) {
        (Pricing::Reported { micro_usd }, Pricing::Reported { micro_usd: more }) => {
            *micro_usd = micro_usd.saturating_add(more);
        }
        (pricing, new_pricing) if *pricing == new_pricing => {}
        _ => return false,
    }
    sum.tokens += new.tokens;
    true
}
