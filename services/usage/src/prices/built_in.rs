//! The table of prices that is built into the program. `scripts/update_prices.py` makes it.

use std::{collections::BTreeMap, sync::LazyLock};

use chrono::NaiveDate;
use crewbus_protocol::usage::{BuiltInTable, Price};
use serde::Deserialize;

use super::names::spellings;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../prices/table.json")).expect("the tests read the same table")
});

static MODELS_BY_NAME: LazyLock<BTreeMap<&str, &Model>> = LazyLock::new(|| {
    TABLE.models.iter().flat_map(|model| model.names.iter().map(move |name| (name.as_str(), model))).collect()
});

#[derive(Deserialize)]
struct Table {
    source: String,
    date: NaiveDate,
    models: Vec<Model>,
}

#[derive(Deserialize)]
pub struct Model {
    pub id: String,
    names: Vec<String>,
    /// Oldest first. There is at least one.
    periods: Vec<Period>,
}

/// A model's prices from one day on.
#[derive(Clone, Copy, Deserialize)]
pub struct Period {
    pub from: Option<NaiveDate>,
    pub rates: Rates,
    pub long_context: Option<LongContext>,
}

/// The rates for all the tokens of a call with more input than `above_tokens`.
#[derive(Clone, Copy, Deserialize)]
pub struct LongContext {
    pub above_tokens: u64,
    pub rates: Rates,
}

/// US dollars for a million tokens of each kind. Cached input with no rate costs as much as other input.
#[derive(Clone, Copy, Deserialize)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    pub cache_write_1h: Option<f64>,
}

impl Rates {
    pub fn price(&self) -> Price {
        Price {
            input: self.input,
            output: self.output,
            cache_read: Some(self.cache_read.unwrap_or(self.input)),
            cache_write: Some(self.cache_write.unwrap_or(self.input)),
        }
    }

    /// The price if the writes to the cache are kept for an hour.
    pub fn price_with_hour_cache(&self) -> Price {
        Self { cache_write: self.cache_write_1h.or(self.cache_write), ..*self }.price()
    }
}

impl Model {
    pub fn period_on(&self, day: NaiveDate) -> &Period {
        let has_begun = |period: &&Period| period.from.is_none_or(|from| from <= day);
        self.periods.iter().rfind(has_begun).unwrap_or(&self.periods[0])
    }
}

pub fn find(model: &str) -> Option<&'static Model> {
    spellings(model).iter().find_map(|name| MODELS_BY_NAME.get(name.as_str()).copied())
}

pub fn describe() -> BuiltInTable {
    BuiltInTable { source: TABLE.source.clone(), date: TABLE.date, model_count: TABLE.models.len() }
}
