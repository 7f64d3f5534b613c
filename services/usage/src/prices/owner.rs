//! The prices that the owner has set, now and earlier.
//!
//! Tokens are given their cost when they are recorded. Those that have no price then take the first price that the
//! owner sets for their model afterwards, and keep it. So a price is remembered after it has been replaced.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Label,
    usage::{Price, PriceTable},
};
use serde::{Deserialize, Serialize};

/// Beyond this, the oldest is forgotten, and its tokens take the next price that was set for them.
const MAX_REPLACED_PRICES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnerPrices {
    #[serde(flatten)]
    pub table: PriceTable,
    /// It rises with each change.
    #[serde(default)]
    pub version: u64,
    /// The version in which each model in `table` got its price, unless that was 0.
    #[serde(default)]
    set_in: BTreeMap<Label, u64>,
    #[serde(default)]
    replaced: Vec<ReplacedPrice>,
}

/// An entry that was in the table from `first_version` to `last_version`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ReplacedPrice {
    name: Label,
    price: Price,
    first_version: u64,
    last_version: u64,
}

impl OwnerPrices {
    /// Replaces the table. Earlier releases had no versions, and each of their changes applied to the past as well.
    pub fn set(&mut self, table: PriceTable, version: u64) {
        if version > 0 {
            self.remember_replaced(&table, version);
        }
        self.table = table;
        self.version = version;
    }

    fn remember_replaced(&mut self, new: &PriceTable, version: u64) {
        for (name, price) in &self.table.models {
            if new.models.get(name) != Some(price) {
                let first_version = self.set_in.remove(name).unwrap_or(0);
                let name = name.clone();
                self.replaced.push(ReplacedPrice { name, price: *price, first_version, last_version: self.version });
            }
        }
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED_PRICES));

        for (name, price) in &new.models {
            if self.table.models.get(name) != Some(price) {
                self.set_in.insert(name.clone(), version);
            }
        }
    }

    /// The entry that matches the model best: its exact name, or else the longest prefix that ends in `*`.
    pub fn current(&self, model: &str) -> Option<(&Label, Price)> {
        let matches = self.table.models.iter().filter_map(|entry| Some((match_length(entry.0, model)?, entry)));
        let (_length, (name, price)) = matches.max_by_key(|(length, _entry)| *length)?;
        Some((name, *price))
    }

    /// The model's price in the first version, from `version` on, in which it had one.
    pub fn first_price_from(&self, version: u64, model: &str) -> Option<Price> {
        let replaced = self.replaced.iter().filter(|old| old.last_version >= version);
        let replaced = replaced.map(|old| (&old.name, old.price, old.first_version));
        let first_version_of = |name| self.set_in.get(name).copied().unwrap_or(0);
        let current = self.table.models.iter().map(|(name, price)| (name, *price, first_version_of(name)));

        let ranked = replaced.chain(current).filter_map(|(name, price, first_version)| {
            let rank = (first_version.max(version), std::cmp::Reverse(match_length(name, model)?));
            Some((rank, price))
        });
        ranked.min_by_key(|(rank, _price)| *rank).map(|(_rank, price)| price)
    }
}

/// How closely an entry's name matches the model, if it does. An exact name beats any prefix.
fn match_length(entry_name: &Label, model: &str) -> Option<usize> {
    match entry_name.as_str().strip_suffix('*') {
        Some(prefix) => model.starts_with(prefix).then_some(prefix.len()),
        None if entry_name.as_str() == model => Some(usize::MAX),
        // Claude Code adds the size of the context to some of its reports of a model, as in `[1m]`.
        None => model.strip_prefix(entry_name.as_str())?.starts_with('[').then_some(usize::MAX - 1),
    }
}
