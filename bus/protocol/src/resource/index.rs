//! Finds the resources that overlap a given one without looking at the rest.

use std::{collections::BTreeMap, ops::Bound};

use super::Resource;

/// Resources by their stem. Two can overlap only if one's stem begins the other's.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceIndex<Id> {
    by_stem: BTreeMap<String, BTreeMap<Id, Vec<Resource>>>,
}

impl<Id> Default for ResourceIndex<Id> {
    fn default() -> Self {
        Self { by_stem: BTreeMap::new() }
    }
}

impl<Id: Ord + Clone> ResourceIndex<Id> {
    pub fn insert(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            self.by_stem.entry(resource.stem()).or_default().entry(id.clone()).or_default().push(resource.clone());
        }
    }

    pub fn remove(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            let stem = resource.stem();
            let Some(owners) = self.by_stem.get_mut(&stem) else { continue };
            if let Some(held) = owners.get_mut(id) {
                held.retain(|other| other != resource);
                if held.is_empty() {
                    owners.remove(id);
                }
            }
            if owners.is_empty() {
                self.by_stem.remove(&stem);
            }
        }
    }

    /// Each entry that overlaps one of `wanted`, perhaps more than once.
    pub fn overlapping<'a>(&'a self, wanted: &'a [Resource]) -> impl Iterator<Item = (&'a Id, &'a Resource)> {
        wanted.iter().flat_map(|resource| {
            let entries = self.near(resource.stem()).flatten();
            let entries = entries.flat_map(|(id, held)| held.iter().map(move |held| (id, held)));
            entries.filter(|(_, held)| held.overlaps(resource))
        })
    }

    fn near(&self, stem: String) -> impl Iterator<Item = &BTreeMap<Id, Vec<Resource>>> {
        // The greatest key below `bound` either begins it or shows how much of it any such key can share.
        let mut above = Vec::new();
        let mut bound = Bound::Excluded(stem.as_str());
        while let Some((key, owners)) = self.by_stem.range::<str, _>((Bound::Unbounded, bound)).next_back() {
            if stem.starts_with(key.as_str()) {
                above.push(owners);
                bound = Bound::Excluded(key);
            } else {
                let shared = key.chars().zip(stem.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8());
                bound = Bound::Included(&stem[..shared.sum()]);
            }
        }
        let from_stem = self.by_stem.range::<str, _>((Bound::Included(stem.as_str()), Bound::Unbounded));
        let below = from_stem.take_while(move |(key, _)| key.starts_with(&stem)).map(|(_, owners)| owners);
        above.into_iter().chain(below)
    }
}
