//! Counts by key.

use std::hash::Hash;

use foldhash::HashMap;

/// A key whose count falls to zero is forgotten, so two tallies of the same things are equal.
#[derive(Debug, PartialEq)]
pub struct Tally<K: Eq + Hash>(HashMap<K, usize>);

impl<K: Eq + Hash> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash + Clone> Tally<K> {
    pub fn of(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn add(&mut self, key: &K) {
        *self.0.entry(key.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.0.remove(key),
        }
    }
}
