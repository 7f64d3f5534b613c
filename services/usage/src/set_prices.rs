//! Changes and shows the owner's prices.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Code, Label, Refusal,
    usage::{Event, PriceTable, Prices, SetPrices, ShowPrices, Unit},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    budget::is_from_definition,
    prices::{Tariff, built_in},
    state::Usage,
};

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

        let mut table = self.prices.table.clone();
        update_entries(&mut table.models, &request.models);
        update_entries(&mut table.currencies, &request.currencies);
        if table.models.len() + table.currencies.len() > MAX_TABLE_ENTRIES {
            let message = format!(
                "the table has at most {MAX_TABLE_ENTRIES} entries; end a name with * to price several models at once"
            );
            return Err(Code::TooLarge.because(message));
        }

        let mut prices = self.prices.clone();
        prices.set(table.clone(), self.prices.version + 1);

        // A new price may be for tokens that a budget could not count, and new rates may change a definition's limit.
        for budget in self.budgets.values().filter(|budget| budget.unit == Unit::Usd) {
            match &budget.agent_id {
                Some(name) if is_from_definition(budget) => self.sync_definition_budget(name, &prices, cx)?,
                _ => self.recount_budget(budget.clone(), &prices, cx)?,
            }
        }

        cx.record(Event::PricesSet { prices: table.clone(), version: prices.version });
        Reply::success(&describe(table)).into()
    }

    pub(crate) fn show_prices(&self, request: &ShowPrices, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let today = cx.now.wall.date_naive();
        let tariff = request.model.as_ref().and_then(|model| Tariff::find(model.as_str(), today, false, &self.prices));
        Reply::success(&Prices { model: tariff.map(Tariff::describe), ..describe(self.prices.table.clone()) }).into()
    }
}

fn describe(owners: PriceTable) -> Prices {
    Prices { owners, built_in: built_in::describe(), model: None }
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
