//! Finds a model's price: the owner's if there is one, or else the one in the built-in table.

pub mod built_in;
pub mod names;
mod owner;
#[cfg(test)]
mod tests;

use chrono::NaiveDate;
use crewbus_protocol::usage::{LongContextPrice, ModelPrice, Price, PriceSource};

use self::built_in::{Period, Rates};
pub use self::owner::OwnerPrices;

/// The prices that a model has on one day.
pub struct Tariff {
    pub source: PriceSource,
    /// The name of the entry that matched.
    entry: String,
    period: Period,
}

impl Tariff {
    /// A model that runs on the owner's own server has no built-in price, whatever it is called.
    pub fn find(model: &str, day: NaiveDate, is_local: bool, owners: &OwnerPrices) -> Option<Self> {
        let listed = if is_local { None } else { built_in::find(model) };
        if let Some((name, price)) = owners.current(model) {
            let listed_rates = listed.map(|listed| listed.period_on(day).rates);
            let period = Period { from: None, rates: owners_rates(price, listed_rates), long_context: None };
            return Some(Self { source: PriceSource::Owner, entry: name.to_string(), period });
        }
        let listed = listed?;
        Some(Self { source: PriceSource::BuiltIn, entry: listed.id.clone(), period: *listed.period_on(day) })
    }

    /// The rates for one call with this much input or, with `None`, for a sum of calls.
    pub fn rates(&self, call_input: Option<u64>) -> Rates {
        match self.period.long_context {
            Some(long) if call_input.is_some_and(|input| input > long.above_tokens) => long.rates,
            _ => self.period.rates,
        }
    }

    pub fn describe(self) -> ModelPrice {
        let long_context = self.period.long_context;
        ModelPrice {
            source: self.source,
            entry: self.entry,
            price: self.period.rates.price(),
            long_context: long_context
                .map(|long| LongContextPrice { above_tokens: long.above_tokens, price: long.rates.price() }),
        }
    }
}

/// A cache rate that the owner has left out is the same share of the input's as in the built-in table.
fn owners_rates(price: Price, listed: Option<Rates>) -> Rates {
    let scaled = |rate: fn(&Rates) -> Option<f64>| {
        let listed = listed.filter(|listed| listed.input > 0.0)?;
        let exact = rate(&listed)? * price.input / listed.input;
        // Otherwise a tenth of 3 would be shown as 0.30000000000000004.
        Some((exact * 1e9).round() / 1e9)
    };
    Rates {
        input: price.input,
        output: price.output,
        cache_read: price.cache_read.or_else(|| scaled(|rates| rates.cache_read)),
        cache_write: price.cache_write.or_else(|| scaled(|rates| rates.cache_write)),
        cache_write_1h: price.cache_write.or_else(|| scaled(|rates| rates.cache_write_1h)),
    }
}
