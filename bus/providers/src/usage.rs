//! Vendors' counts as our usage, within the bounds that the bus accepts.

use crewbus_protocol::usage::{MAX_TOKENS, MAX_USD, Used};
use serde_json::Value;

pub fn bounded(tokens_in: u64, tokens_out: u64, cost_usd: Option<f64>) -> Used {
    // Programs say zero when they do not know the price, and that would overrule the table of prices.
    let cost_usd = cost_usd.filter(|cost| *cost > 0.0).map(|cost| cost.min(MAX_USD));
    Used { tokens_in: tokens_in.min(MAX_TOKENS), tokens_out: tokens_out.min(MAX_TOKENS), cost_usd }
}

/// The sums of the counts at these JSON pointers, or `None` if there is no figure at all.
pub fn read(counts: &Value, inputs: &[&str], outputs: &[&str], cost: &Value) -> Option<Used> {
    let total =
        |fields: &[&str]| fields.iter().filter_map(|field| counts.pointer(field)?.as_u64()).reduce(u64::saturating_add);
    let (input, output) = (total(inputs), total(outputs));
    let used = bounded(input.unwrap_or(0), output.unwrap_or(0), cost.as_f64());
    (input.or(output).is_some() || used.cost_usd.is_some()).then_some(used)
}

pub fn sum(one: Option<Used>, other: Option<Used>) -> Option<Used> {
    one.into_iter().chain(other).reduce(|one, other| {
        let cost = one.cost_usd.into_iter().chain(other.cost_usd).reduce(|one, other| one + other);
        bounded(one.tokens_in + other.tokens_in, one.tokens_out + other.tokens_out, cost)
    })
}
