//! An index that finds the resources that overlap a given one, without looking at the rest.
//!
//! Each resource has a prefix that all its paths begin with, and a suffix that all its files end in. Two resources can
//! overlap only if one's prefix begins with the other's, and one's suffix ends with the other's. Suffixes are stored
//! reversed, so that both tests are range searches in a sorted map.
//!
//! A path is looked up by its prefix. A glob such as `**/*.md` has almost no prefix, so it is looked up both ways at
//! once, and the search that ends first gives the answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    ops::Bound,
    sync::Arc,
};

use super::Resource;

type ByText<T> = BTreeMap<Arc<str>, T>;
/// An indexed resource and its owners.
type Match<'a, Id> = (&'a Resource, &'a BTreeSet<Id>);

/// Maps resources to their owners. An `Id` identifies an owner, such as a lease or a task.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceIndex<Id> {
    /// The resources that have no wildcards, by prefix.
    paths: ByText<PathEntry<Id>>,
    /// The owners of each glob, by its prefix and then by its reversed suffix.
    globs: ByText<ByText<BTreeMap<Resource, BTreeSet<Id>>>>,
    /// Every file resource, by [`suffix_key`].
    by_suffix: BTreeMap<String, Resource>,
}

#[derive(Clone, Debug, PartialEq)]
struct PathEntry<Id> {
    resource: Resource,
    owners: BTreeSet<Id>,
}

impl<Id> Default for ResourceIndex<Id> {
    fn default() -> Self {
        Self { paths: BTreeMap::new(), globs: BTreeMap::new(), by_suffix: BTreeMap::new() }
    }
}

/// A file's reversed suffix, a NUL and its key. Other resources have none.
fn suffix_key(resource: &Resource) -> Option<String> {
    resource.is_file().then(|| [&resource.reversed_suffix(), "\0", resource.key()].concat())
}

impl<Id: Ord + Clone> ResourceIndex<Id> {
    /// Makes `id` an owner of each resource.
    pub fn insert(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            let owners = self.owners_entry(resource);
            let is_new = owners.is_empty();
            owners.insert(id.clone());
            if is_new && let Some(key) = suffix_key(resource) {
                self.by_suffix.insert(key, resource.clone());
            }
        }
    }

    /// Removes `id` from the owners of each resource. A resource that is left with no owner leaves the index.
    pub fn remove(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            let was_last_owner = match resource.glob {
                None => self.remove_path_owner(id, resource),
                Some(_) => self.remove_glob_owner(id, resource),
            };
            if was_last_owner && let Some(key) = suffix_key(resource) {
                self.by_suffix.remove(&key);
            }
        }
    }

    /// Each owner and resource that overlaps one of `wanted`. A pair may come more than once.
    pub fn overlapping<'a>(&'a self, wanted: &'a [Resource]) -> impl Iterator<Item = (&'a Id, &'a Resource)> {
        self.owners_of(wanted).flat_map(|(held, owners)| owners.iter().map(move |id| (id, held)))
    }

    /// Each resource that overlaps one of `wanted`, with all its owners. A resource may come more than once.
    pub fn owners_of<'a>(&'a self, wanted: &'a [Resource]) -> impl Iterator<Item = Match<'a, Id>> {
        // Setting up a search allocates, so skip it when there is nothing to find.
        let wanted = if self.paths.is_empty() && self.globs.is_empty() { &[] } else { wanted };
        wanted
            .iter()
            .flat_map(|resource| self.candidates(resource).flatten().filter(|(held, _)| held.overlaps(resource)))
    }

    /// The resources that may overlap `wanted`. A `None` is a step of the search that found nothing.
    fn candidates<'a>(&'a self, wanted: &'a Resource) -> Box<dyn Iterator<Item = Option<Match<'a, Id>>> + 'a> {
        let by_prefix = self.search_by_prefix(wanted);
        let suffix = if wanted.glob.is_some() { wanted.reversed_suffix() } else { String::new() };
        if suffix.is_empty() {
            return Box::new(by_prefix);
        }
        // Either search alone finds every overlap, so they take turns until one of them ends.
        let by_suffix = self.search_by_suffix(suffix).map(Some);
        Box::new(iter::zip(by_prefix, by_suffix).flat_map(|(first, second)| [first, second]))
    }

    /// Yields a `None` for each prefix of globs that it visits, so that [`Self::candidates`] can count that work.
    fn search_by_prefix<'a>(&'a self, wanted: &'a Resource) -> impl Iterator<Item = Option<Match<'a, Id>>> {
        let paths = prefix_matches(&self.paths, wanted.prefix()).map(|entry| Some((&entry.resource, &entry.owners)));
        let globs = prefix_matches(&self.globs, wanted.prefix()).flat_map(|by_suffix| {
            let found = prefix_matches(by_suffix, wanted.reversed_suffix()).flatten();
            found.map(Some).chain([None])
        });
        paths.chain(globs)
    }

    /// The files whose reversed suffix is a prefix of `suffix`, or begins with it.
    fn search_by_suffix(&self, suffix: String) -> impl Iterator<Item = Match<'_, Id>> {
        let mut key_starts: Vec<_> = suffix.char_indices().map(|(end, _)| [&suffix[..end], "\0"].concat()).collect();
        key_starts.push(suffix);

        let entries = key_starts.into_iter().flat_map(|start| {
            self.by_suffix.range(start.clone()..).take_while(move |(key, _)| key.starts_with(&start))
        });
        entries.map(|(_, held)| (held, self.owners(held)))
    }

    /// The owners of a resource that is in the index.
    fn owners(&self, held: &Resource) -> &BTreeSet<Id> {
        match held.glob {
            None => &self.paths[held.prefix()].owners,
            Some(_) => &self.globs[held.prefix()][held.reversed_suffix().as_str()][held],
        }
    }

    /// The owners of a resource, which is added with none if it is new.
    fn owners_entry(&mut self, resource: &Resource) -> &mut BTreeSet<Id> {
        if resource.glob.is_none() {
            let new_entry = || PathEntry { resource: resource.clone(), owners: BTreeSet::new() };
            return &mut self.paths.entry(resource.key_with_slash.clone()).or_insert_with(new_entry).owners;
        }
        let by_suffix = self.globs.entry(resource.prefix().into()).or_default();
        let globs = by_suffix.entry(resource.reversed_suffix().into()).or_default();
        globs.entry(resource.clone()).or_default()
    }

    /// Returns whether `id` was the last owner.
    fn remove_path_owner(&mut self, id: &Id, path: &Resource) -> bool {
        let Some(entry) = self.paths.get_mut(path.prefix()) else { return false };
        let was_owner = entry.owners.remove(id);
        if !was_owner || !entry.owners.is_empty() {
            return false;
        }
        self.paths.remove(path.prefix());
        true
    }

    /// Returns whether `id` was the last owner.
    fn remove_glob_owner(&mut self, id: &Id, glob: &Resource) -> bool {
        let Some(by_suffix) = self.globs.get_mut(glob.prefix()) else { return false };
        let suffix = glob.reversed_suffix();
        let Some(globs) = by_suffix.get_mut(suffix.as_str()) else { return false };
        let Some(owners) = globs.get_mut(glob) else { return false };
        let was_owner = owners.remove(id);
        if !was_owner || !owners.is_empty() {
            return false;
        }

        globs.remove(glob);
        if globs.is_empty() {
            by_suffix.remove(suffix.as_str());
        }
        if by_suffix.is_empty() {
            self.globs.remove(glob.prefix());
        }
        true
    }
}

/// The values whose keys are a prefix of `text`, followed by those whose keys begin with `text`.
fn prefix_matches<T>(map: &ByText<T>, text: impl AsRef<str>) -> impl Iterator<Item = &T> {
    let shorter = values_of_prefixes(map, text.as_ref());
    let from_text = map.range::<str, _>((Bound::Included(text.as_ref()), Bound::Unbounded));
    let longer = from_text.take_while(move |(key, _)| key.starts_with(text.as_ref())).map(|(_, value)| value);
    shorter.into_iter().chain(longer)
}

/// The values whose keys are a proper prefix of `text`, longest first.
fn values_of_prefixes<'a, T>(map: &'a ByText<T>, text: &str) -> Vec<&'a T> {
    let mut values = Vec::new();
    let mut bound = Bound::Excluded(text);
    while let Some((key, value)) = map.range::<str, _>((Bound::Unbounded, bound)).next_back() {
        if text.starts_with(&**key) {
            values.push(value);
            bound = Bound::Excluded(key);
        } else {
            // No remaining prefix of `text` is longer than the part that it shares with this key, so skip to there.
            let shared_bytes = key.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
            bound = Bound::Included(&text[..text.floor_char_boundary(shared_bytes)]);
        }
    }
    values
}
