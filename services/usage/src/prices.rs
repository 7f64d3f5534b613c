//! The table of prices.

use crewbus_protocol::{
    Code, Refusal,
    usage::{Event, Price, PriceTable, SetPrices, Totals, Unit},
};
use crewbus_replica::Reply;

use crate::{Cx, Decided, Usage, budgets::is_from_definition};

const ENTRIES: usize = 1_000;

pub(crate) fn price_of(model: &str, table: &PriceTable) -> Option<Price> {
    let fit = |name: &str| match name.strip_suffix('*') {
        Some(start) => model.starts_with(start).then_some(start.len()),
        None => (name == model).then_some(usize::MAX),
    };
    let fitting = table.models.iter().filter_map(|(name, price)| Some((fit(name.as_str())?, *price)));
    fitting.max_by_key(|(length, _)| *length).map(|(_, price)| price)
}

/// Gives a cost to the tokens that have none, if the table knows their model.
pub(crate) fn fill_in(totals: Totals, model: &str, table: &PriceTable) -> Totals {
    let Some(price) = (totals.unpriced_tokens() > 0).then(|| price_of(model, table)).flatten() else { return totals };
    let (priced_in, priced_out) =
        (totals.tokens_in.saturating_sub(totals.priced_in), totals.tokens_out.saturating_sub(totals.priced_out));
    let micro_usd = (priced_in as f64 * price.input + priced_out as f64 * price.output).round() as u64;
    totals.combine(Totals { micro_usd, priced_in, priced_out, ..Totals::default() }, u64::saturating_add)
}

impl Usage {
    pub(crate) fn set_prices(&self, SetPrices { models, currencies }: &SetPrices, cx: Cx) -> Decided {
        if currencies.values().flatten().any(|rate| !(*rate > 0.0 && *rate <= 1e6)) {
            return Err(Refusal::invalid("currencies", "give the US dollars that one of it is worth"));
        }
        let mut prices = self.prices.clone();
        prices.models.retain(|name, _| !models.contains_key(name));
        prices.models.extend(models.iter().filter_map(|(name, price)| Some((name.clone(), (*price)?))));
        prices.currencies.retain(|name, _| !currencies.contains_key(name));
        prices.currencies.extend(currencies.iter().filter_map(|(name, rate)| Some((name.clone(), (*rate)?))));
        if prices.models.len() + prices.currencies.len() > ENTRIES {
            return Err(Code::TooLarge.because(format!("the table has at most {ENTRIES} entries; end a name with *")));
        }
        for budget in self.budgets.values().filter(|budget| budget.unit == Unit::Usd) {
            match budget.agent_id.as_ref().filter(|_| is_from_definition(budget)) {
                Some(name) => self.follow_definition(name, &prices, cx)?,
                None => self.restate(budget.clone(), &prices, cx)?,
            }
        }
        cx.record(Event::PricesSet { prices: prices.clone() });
        Reply::success(&prices).into()
    }
}
