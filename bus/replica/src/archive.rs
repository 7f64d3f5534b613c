//! The archive index, and lists that come in pages.
//!
//! A service archives an item that it no longer needs in memory, such as a finished task, with
//! [`crate::Effects::archive`]. The item then lives as JSON in an index that the driver keeps on disk.

use std::{
    collections::{BTreeMap, btree_map},
    ops::Bound,
};

use crewbus_protocol::{Code, Refusal, limits};
use serde::{Serialize, de::DeserializeOwned};

use crate::json::to_json;

const MAX_PAGE_ITEMS: usize = 1_000;

/// An archived item's key, and its JSON.
pub(crate) type ArchivedItem = (String, String);

/// The driver's store of archived items. It can always be rebuilt by replaying the ledger.
pub trait IndexStore {
    /// The JSON of the item with this key.
    fn get(&self, key: &str) -> Result<Option<String>, String>;

    /// Up to `limit` keys that follow `key`, in order, each with its item's JSON.
    fn entries_after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String>;
}

/// The JSON of archived items, by key.
pub type MemoryIndex = BTreeMap<String, String>;

impl IndexStore for MemoryIndex {
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        Ok(self.get(key).cloned())
    }

    fn entries_after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String> {
        let entries = self.range::<str, _>((Bound::Excluded(key), Bound::Unbounded));
        Ok(entries.take(limit).map(|(key, json)| (key.clone(), json.clone())).collect())
    }
}

/// A service's view of its archived items.
#[derive(Clone, Copy)]
pub struct ArchiveIndex<'a> {
    pub(crate) store: &'a dyn IndexStore,
    /// The archived items that `store` does not have yet.
    pub(crate) unstored: &'a MemoryIndex,
}

fn unreadable(why: String) -> Refusal {
    Code::Unavailable.because(format!(
        "the index of finished work cannot be read ({why}); stop the bus and delete `index` in CREWBUS_HOME to \
         rebuild it"
    ))
}

fn parse_item<T: DeserializeOwned>(json: &str) -> Result<T, Refusal> {
    serde_json::from_str(json).map_err(|error| unreadable(error.to_string()))
}

impl ArchiveIndex<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Refusal> {
        match self.get_json(key)? {
            Some(json) => Ok(Some(parse_item(&json)?)),
            None => Ok(None),
        }
    }

    /// Up to `limit` items whose keys begin with `prefix`. If `prefix` is itself a key, its item is the only result.
    pub fn starting_with<T: DeserializeOwned>(&self, prefix: &str, limit: usize) -> Result<Vec<T>, Refusal> {
        if let Some(exact_match) = self.get(prefix)? {
            return Ok(vec![exact_match]);
        }
        let mut items = Vec::new();
        for (key, json) in self.json_after(prefix, limit)? {
            if key.starts_with(prefix) {
                items.push(parse_item(&json)?);
            }
        }
        Ok(items)
    }

    /// Up to `limit` keys that follow `after` and come before `before`, in order, each with its item.
    pub fn between<T: DeserializeOwned>(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<(String, T)>, Refusal> {
        let mut items = Vec::new();
        for (key, json) in self.json_after(after, limit)? {
            if key.as_str() < before {
                items.push((key, parse_item(&json)?));
            }
        }
        Ok(items)
    }

    /// One page of the archived and the `live` items together, as [`paginate`] gives it. `live` must be in the order
    /// of its keys, and start after `cursor`.
    pub fn paginate_with<T: Serialize + DeserializeOwned>(
        &self,
        cursor: Option<&str>,
        live: impl Iterator<Item = (String, T)>,
    ) -> Result<Page<T>, Refusal> {
        // One more than fits in a page shows whether there is a next page.
        let limit = MAX_PAGE_ITEMS + 1;
        let mut items: BTreeMap<String, T> = live.take(limit).collect();
        for (key, json) in self.json_after(cursor.unwrap_or_default(), limit)? {
            // An item that has become live again is newer than its archived copy.
            if let btree_map::Entry::Vacant(entry) = items.entry(key) {
                entry.insert(parse_item(&json)?);
            }
        }
        Ok(paginate(items.into_iter()))
    }

    fn get_json(&self, key: &str) -> Result<Option<String>, Refusal> {
        match self.unstored.get(key) {
            Some(json) => Ok(Some(json.clone())),
            None => self.store.get(key).map_err(unreadable),
        }
    }

    /// The first `limit` items after `key`, in order. An item that is not stored yet replaces a stored one.
    fn json_after(&self, key: &str, limit: usize) -> Result<Vec<ArchivedItem>, Refusal> {
        let mut merged = MemoryIndex::new();
        merged.extend(self.store.entries_after(key, limit).map_err(unreadable)?);
        merged.extend(self.unstored.entries_after(key, limit).map_err(unreadable)?);
        Ok(merged.into_iter().take(limit).collect())
    }
}

/// As much of a list as fits in one reply.
pub struct Page<T> {
    pub items: Vec<T>,
    /// If there are more items, this is the key of the last one here.
    pub cursor: Option<String>,
}

/// Takes as many items as fit in a reply. Each comes with its key.
pub fn paginate<K: ToString, T: Serialize>(items: impl Iterator<Item = (K, T)>) -> Page<T> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    let mut last_key: Option<K> = None;
    for (key, item) in items {
        bytes += to_json(&item).len();
        let is_full = bytes > limits::MAX_PART_BYTES || taken.len() == MAX_PAGE_ITEMS;
        // The first item is taken however large it is.
        if is_full && let Some(last_key) = &last_key {
            return Page { items: taken, cursor: Some(last_key.to_string()) };
        }
        taken.push(item);
        last_key = Some(key);
    }
    Page { items: taken, cursor: None }
}
