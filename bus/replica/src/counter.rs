//! Counts by key.

use std::hash::Hash;

use foldhash::HashMap;

/// A count for each key. A key whose count falls to zero is removed, so two counters of the same things are equal.
#[derive(Debug, PartialEq)]
pub struct Counter<K: Eq + Hash> {
    counts: HashMap<K, usize>,
}

impl<K: Eq + Hash> Default for Counter<K> {
    fn default() -> Self {
        Self { counts: HashMap::default() }
    }
}

impl<K: Eq + Hash + Clone> Counter<K> {
    pub fn count(&self, key: &K) -> usize {
        self.counts.get(key).copied().unwrap_or(0)
    }

    pub fn increment(&mut self, key: &K) {
        *self.counts.entry(key.clone()).or_default() += 1;
    }

    /// Subtracts one, unless the count is zero already.
    pub fn decrement(&mut self, key: &K) {
        let Some(count) = self.counts.get_mut(key) else { return };
        *count -= 1;
        if *count == 0 {
            self.counts.remove(key);
        }
    }
}
