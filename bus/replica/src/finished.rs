//! Things that have left memory, and lists that come in pages.

use std::{collections::BTreeMap, ops::Bound};

use crewbus_protocol::{Code, Refusal, limits};
use serde::{Serialize, de::DeserializeOwned};

use crate::record::to_json;

const PAGE_ITEMS: usize = 1_000;

/// The driver's store of finished things. It can always be rebuilt by replaying the ledger.
pub trait Index {
    fn get(&self, key: &str) -> Result<Option<String>, String>;

    /// Up to `limit` entries whose keys follow `key`, in order.
    fn after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String>;
}

pub type MemoryIndex = BTreeMap<String, String>;

impl Index for MemoryIndex {
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        Ok(self.get(key).cloned())
    }

    fn after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String> {
        let entries = self.range::<str, _>((Bound::Excluded(key), Bound::Unbounded));
        Ok(entries.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

/// The index, with what this leader has finished and not yet stored.
#[derive(Clone, Copy)]
pub struct Finished<'a> {
    pub(crate) index: &'a dyn Index,
    pub(crate) unstored: &'a MemoryIndex,
}

fn unreadable(why: impl ToString) -> Refusal {
    let why = why.to_string();
    Code::Unavailable.because(format!(
        "the index of finished work cannot be read ({why}); stop the bus and delete `index` in CREWBUS_HOME to \
         rebuild it"
    ))
}

impl Finished<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Refusal> {
        let text = match self.unstored.get(key) {
            Some(text) => Some(text.clone()),
            None => self.index.get(key).map_err(unreadable)?,
        };
        text.map(|text| serde_json::from_str(&text).map_err(unreadable)).transpose()
    }

    /// Up to `limit` things whose keys begin with `prefix`.
    pub fn starting_with<T: DeserializeOwned>(&self, prefix: &str, limit: usize) -> Result<Vec<T>, Refusal> {
        if let Some(exact) = self.get(prefix)? {
            return Ok(vec![exact]);
        }
        let mut found = MemoryIndex::new();
        for source in [self.index, self.unstored] {
            found.extend(
                source.after(prefix, limit).map_err(unreadable)?.into_iter().filter(|(key, _)| key.starts_with(prefix)),
            );
        }
        found.values().take(limit).map(|text| serde_json::from_str(text).map_err(unreadable)).collect()
    }

    /// Up to `limit` things whose keys follow `after` and come before `before`, in order.
    pub fn between<T: DeserializeOwned>(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<(String, T)>, Refusal> {
        let mut found = MemoryIndex::new();
        for source in [self.index, self.unstored] {
            found.extend(
                source.after(after, limit).map_err(unreadable)?.into_iter().filter(|(key, _)| key.as_str() < before),
            );
        }
        let read = |(key, text): (String, String)| Ok((key, serde_json::from_str(&text).map_err(unreadable)?));
        found.into_iter().take(limit).map(read).collect()
    }

    /// One page of finished and `live` things together. `live` is in order of its keys, from after `cursor`.
    pub fn page_with<T: Serialize + DeserializeOwned>(
        &self,
        cursor: Option<&str>,
        live: impl Iterator<Item = (String, T)>,
    ) -> Result<(Vec<T>, Option<String>), Refusal> {
        let mut all: BTreeMap<String, T> = live.take(PAGE_ITEMS + 1).collect();
        for source in [self.index, self.unstored] {
            for (key, text) in source.after(cursor.unwrap_or_default(), PAGE_ITEMS + 1).map_err(unreadable)? {
                all.insert(key, serde_json::from_str(&text).map_err(unreadable)?);
            }
        }
        Ok(page(all.into_iter()))
    }
}

/// As many items as fit in a reply, and the key of the last one if there are more.
pub fn page<K: ToString, T: Serialize>(items: impl Iterator<Item = (K, T)>) -> (Vec<T>, Option<String>) {
    let (mut page, mut bytes, mut last) = (Vec::new(), 0, None::<K>);
    for (key, item) in items {
        bytes += to_json(&item).len();
        if last.is_some() && (bytes > limits::PART_BYTES || page.len() == PAGE_ITEMS) {
            return (page, last.map(|key| key.to_string()));
        }
        page.push(item);
        last = Some(key);
    }
    (page, None)
}
