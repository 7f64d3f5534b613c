//! Changes the table of prices.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Code, Label, Refusal,
    usage::{Event, SetPrices, Unit},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{budget::is_from_definition, state::Usage};

/// Models and currencies together.
const MAX_TABLE_ENTRIES: usize = 1_000;
/// The most that one unit of a currency may be worth.
const MAX_EXCHANGE_RATE_USD: f64 = 1e6;

impl Usage {
    pub(crate) fn set_prices(&self, request: &SetPrices, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let is_valid_rate = |rate: &f64| *rate > 0.0 && *rate <= MAX_EXCHANGE_RATE_USD;
        if !request.currencies.values().flatten().all(is_valid_rate) {
            return Err(Refusal::invalid("currencies", "give the value of one unit of the currency, in US dollars"));
        }

        let mut prices = self.prices.clone();
        update_entries(&mut prices.models, &request.models);
        update_entries(&mut prices.currencies, &request.currencies);
        if prices.models.len() + prices.currencies.len() > MAX_TABLE_ENTRIES {
            let message = format!(
                "the table has at most {MAX_TABLE_ENTRIES} entries; end a name with * to price several models at once"
            );
            return Err(Code::TooLarge.because(message));
        }

        // New prices change what each budget in money has spent, and new rates may change a definition's limit.
        for budget in self.budgets.values().filter(|budget| budget.unit == Unit::Usd) {
            match &budget.agent_id {
                Some(name) if is_from_definition(budget) => self.sync_definition_budget(name, &prices, cx)?,
                _ => self.recount_budget(budget.clone(), &prices, cx)?,
            }
        }

        cx.record(Event::PricesSet { prices: prices.clone() });
        Reply::success(&prices).into()
    }
}

/// Sets each entry that has a value, and removes each that has none.
fn update_entries<V: Copy>(entries: &mut BTreeMap<Label, V>, changes: &BTreeMap<Label, Option<V>>) {
    for (name, value) in changes {
        if let Some(value) = value {
            entries.insert(name.clone(), *value);
        } else {
            entries.remove(name);
        }
    }
}
