//! Converts vendors' token counts and costs to the bus's usage type, within the bounds that the bus accepts.

use crewbus_protocol::usage::{MAX_TOKENS, MAX_USD, TokenCounts, TokenUsage};
use serde_json::Value;

pub fn bounded(tokens_in: u64, tokens_out: u64, cost_usd: Option<f64>) -> TokenUsage {
    // Programs report a cost of zero when they do not know the price, and that would override our own table of prices.
    let cost_usd = cost_usd.filter(|cost| *cost > 0.0).map(|cost| cost.min(MAX_USD));
    TokenUsage { tokens: TokenCounts::in_and_out(tokens_in.min(MAX_TOKENS), tokens_out.min(MAX_TOKENS)), cost_usd }
}

/// Adds up the input and the output counts that lie at these JSON pointers. Returns `None` if there is no figure at
/// all.
pub fn read(counts: &Value, input_pointers: &[&str], output_pointers: &[&str], cost: &Value) -> Option<TokenUsage> {
    let tokens_in = total_at(counts, input_pointers);
    let tokens_out = total_at(counts, output_pointers);
    let usage = bounded(tokens_in.unwrap_or(0), tokens_out.unwrap_or(0), cost.as_f64());
    let is_known = tokens_in.is_some() || tokens_out.is_some() || usage.cost_usd.is_some();
    is_known.then_some(usage)
}

fn total_at(counts: &Value, pointers: &[&str]) -> Option<u64> {
    pointers.iter().filter_map(|pointer| counts.pointer(pointer)?.as_u64()).reduce(u64::saturating_add)
}

/// Adds two usages. The result, or its cost, is unknown only if it is unknown in both.
pub fn sum(first: Option<TokenUsage>, second: Option<TokenUsage>) -> Option<TokenUsage> {
    let Some(first) = first else { return second };
    let Some(second) = second else { return Some(first) };
    let cost_usd = first.cost_usd.unwrap_or(0.0) + second.cost_usd.unwrap_or(0.0);
    Some(bounded(
        first.tokens.tokens_in + second.tokens.tokens_in,
        first.tokens.tokens_out + second.tokens.tokens_out,
        Some(cost_usd),
    ))
}
