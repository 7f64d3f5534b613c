//! The prices of models, and the values of currencies.

use std::collections::BTreeMap;

use chrono::NaiveDate;

use super::TokenCounts;
use crate::Label;

string_enum! {
    /// Where a model's price is from: the owner has set it, or it is in the built-in table.
    PriceSource {
        Owner = "owner",
        BuiltIn = "built_in",
    }
}

requests! {
    /// Changes the owner's prices. A value of `null` removes an entry.
    #[derive(Default)]
    #[serde(default)]
    pub struct SetPrices {
        /// The price of each model. A name that ends in `*` covers every model with that prefix, unless a longer name
        /// matches.
        pub models: BTreeMap<Label, Option<Price>>,
        /// The value of each currency in US dollars, for the budgets in manifests.
        pub currencies: BTreeMap<Label, Option<f64>>,
    }

    /// A model's price, in US dollars for a million tokens.
    #[derive(Copy)]
    pub struct Price {
        /// Input that is not cached.
        #[schemars(range(min = 0, max = 1_000_000))]
        pub input: f64,
        /// Output, with any reasoning.
        #[schemars(range(min = 0, max = 1_000_000))]
        pub output: f64,
        /// Input that is read from a cache. If absent, it is the same share of `input` as in the built-in price of
        /// the model, or else `input` itself.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = 1_000_000))]
        pub cache_read: Option<f64>,
        /// Input that is written to a cache. If absent, it is found in the same way.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = 1_000_000))]
        pub cache_write: Option<f64>,
    }

    /// Shows the owner's prices, and describes the built-in table.
    #[derive(Default)]
    pub struct ShowPrices {
        /// Also show the price that this model gets today.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<Label>,
    }
}

data! {
    /// The owner's price of each model, and the value of each currency in US dollars.
    #[derive(Default)]
    pub struct PriceTable {
        pub models: BTreeMap<Label, Price>,
        pub currencies: BTreeMap<Label, f64>,
    }

    /// The owner's prices, and what is known of the built-in ones.
    pub struct Prices {
        #[serde(flatten)]
        pub owners: PriceTable,
        pub built_in: BuiltInTable,
        /// The price of the model that was asked about. Absent if it has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<ModelPrice>,
    }

    /// Describes the table of prices that is built into the program.
    pub struct BuiltInTable {
        /// The data set that it was made from, with its version.
        pub source: String,
        /// The day on which it was made.
        pub date: NaiveDate,
        pub model_count: usize,
    }

    /// The price that a model gets.
    pub struct ModelPrice {
        pub source: PriceSource,
        /// The name of the entry that matched.
        pub entry: String,
        pub price: Price,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub long_context: Option<LongContextPrice>,
    }

    /// The price of all the tokens of a call whose input is long.
    pub struct LongContextPrice {
        /// It applies to a call with more input tokens than this.
        pub above_tokens: u64,
        pub price: Price,
    }
}

impl Price {
    /// What the tokens cost, in millionths of a dollar. Dollars for a million tokens are millionths for one token.
    pub fn micro_usd(&self, tokens: TokenCounts) -> f64 {
        tokens.uncached_input() as f64 * self.input
            + tokens.tokens_cache_read as f64 * self.cache_read.unwrap_or(self.input)
            + tokens.tokens_cache_write as f64 * self.cache_write.unwrap_or(self.input)
            + tokens.tokens_out as f64 * self.output
    }
}
