//! Looks up a model's price, and estimates the cost of tokens for which none was reported.

use crewbus_protocol::usage::{Price, PriceTable, Totals};

/// The price of the entry that matches the model best: its exact name, or else the longest prefix that ends in `*`.
pub fn price_of(model: &str, table: &PriceTable) -> Option<Price> {
    let matches = table.models.iter().filter_map(|(name, price)| Some((match_length(name.as_str(), model)?, *price)));
    let (_length, price) = matches.max_by_key(|(length, _price)| *length)?;
    Some(price)
}

/// How closely an entry's name matches the model, if it does. An exact name beats any prefix.
fn match_length(entry_name: &str, model: &str) -> Option<usize> {
    match entry_name.strip_suffix('*') {
        Some(prefix) => model.starts_with(prefix).then_some(prefix.len()),
        None => (entry_name == model).then_some(usize::MAX),
    }
}

/// Gives a cost to the tokens that have none, if the table has a price for their model.
pub fn with_estimated_cost(totals: Totals, model: &str, table: &PriceTable) -> Totals {
    if totals.unpriced_tokens() == 0 {
        return totals;
    }
    let Some(price) = price_of(model, table) else { return totals };

    let unpriced_in = totals.tokens_in.saturating_sub(totals.priced_in);
    let unpriced_out = totals.tokens_out.saturating_sub(totals.priced_out);
    // A price is in dollars for a million tokens, which is the same as millionths of a dollar for one token.
    let micro_usd = (unpriced_in as f64 * price.input + unpriced_out as f64 * price.output).round() as u64;

    let estimate = Totals { micro_usd, priced_in: unpriced_in, priced_out: unpriced_out, ..Totals::default() };
    totals.combine(estimate, u64::saturating_add)
}
