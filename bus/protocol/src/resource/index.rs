//! Finds the resources that overlap a given one without looking at the rest.
//!
//! Two can overlap only if one's stem begins the other's, and one's tail ends the other's. A path is looked up by its
//! stem. A glob such as `**/*.md` has next to no stem, so it is looked up by both, and the shorter search decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    ops::Bound,
    sync::Arc,
};

use super::Resource;

type ByText<T> = BTreeMap<Arc<str>, T>;
type Owned<'a, Id> = (&'a Resource, &'a BTreeSet<Id>);

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceIndex<Id> {
    /// By stem.
    paths: ByText<(Resource, BTreeSet<Id>)>,
    /// By stem, and then by tail.
    globs: ByText<ByText<BTreeMap<Resource, BTreeSet<Id>>>>,
    /// Every file, by its tail, a NUL and its key.
    tails: BTreeMap<String, Resource>,
}

impl<Id> Default for ResourceIndex<Id> {
    fn default() -> Self {
        Self { paths: BTreeMap::new(), globs: BTreeMap::new(), tails: BTreeMap::new() }
    }
}

fn tail_key(resource: &Resource) -> Option<String> {
    resource.place().map(|_| [&resource.tail(), "\0", resource.key()].concat())
}

impl<Id: Ord + Clone> ResourceIndex<Id> {
    pub fn insert(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            let owners = match resource.glob {
                None => &mut self.paths.entry(resource.closed.clone()).or_insert((resource.clone(), BTreeSet::new())).1,
                Some(_) => {
                    let by_tail = self.globs.entry(resource.stem().into()).or_default();
                    by_tail.entry(resource.tail().into()).or_default().entry(resource.clone()).or_default()
                }
            };
            if owners.is_empty() {
                self.tails.extend(tail_key(resource).map(|key| (key, resource.clone())));
            }
            owners.insert(id.clone());
        }
    }

    pub fn remove(&mut self, id: &Id, resources: &[Resource]) {
        for resource in resources {
            let was_last = |owners: &mut BTreeSet<Id>| owners.remove(id) && owners.is_empty();
            let is_gone = match resource.glob {
                None => prune(&mut self.paths, resource.stem(), |(_, owners)| was_last(owners)),
                Some(_) => {
                    let mut is_gone = false;
                    prune(&mut self.globs, resource.stem(), |by_tail| {
                        prune(by_tail, &resource.tail(), |globs| {
                            is_gone = globs.get_mut(resource).is_some_and(was_last) && globs.remove(resource).is_some();
                            globs.is_empty()
                        }) && by_tail.is_empty()
                    });
                    is_gone
                }
            };
            if is_gone && let Some(key) = tail_key(resource) {
                self.tails.remove(&key);
            }
        }
    }

    /// Each entry that overlaps one of `wanted`, perhaps more than once.
    pub fn overlapping<'a>(&'a self, wanted: &'a [Resource]) -> impl Iterator<Item = (&'a Id, &'a Resource)> {
        self.owners_of(wanted).flat_map(|(held, owners)| owners.iter().map(move |id| (id, held)))
    }

    /// Each resource that overlaps one of `wanted`, perhaps more than once, with all its owners.
    pub fn owners_of<'a>(&'a self, wanted: &'a [Resource]) -> impl Iterator<Item = Owned<'a, Id>> {
        let wanted = if self.paths.is_empty() && self.globs.is_empty() { &[] } else { wanted };
        wanted
            .iter()
            .flat_map(|resource| self.candidates(resource).flatten().filter(|(held, _)| held.overlaps(resource)))
    }

    /// A `None` is a step that found nothing.
    fn candidates<'a>(&'a self, wanted: &'a Resource) -> Box<dyn Iterator<Item = Option<Owned<'a, Id>>> + 'a> {
        let paths = near(&self.paths, wanted.stem()).map(|(path, owners)| Some((path, owners)));
        let globs = near(&self.globs, wanted.stem())
            .flat_map(|by_tail| near(by_tail, wanted.tail()).flatten().map(Some).chain([None]));
        let Some(tail) = wanted.glob.as_ref().map(|_| wanted.tail()).filter(|tail| !tail.is_empty()) else {
            return Box::new(paths.chain(globs));
        };
        let shorter = tail.char_indices().map(|(end, _)| [&tail[..end], "\0"].concat());
        let by_tail =
            shorter.chain([tail.clone()]).collect::<Vec<_>>().into_iter().flat_map(|start| {
                self.tails.range(start.clone()..).take_while(move |(key, _)| key.starts_with(&start))
            });
        // Either search finds them all, so they go in step until one has ended.
        let both = iter::zip(paths.chain(globs), by_tail.map(|(_, held)| Some((held, self.owners(held)))));
        Box::new(both.flat_map(<[_; 2]>::from))
    }

    fn owners(&self, held: &Resource) -> &BTreeSet<Id> {
        match held.glob {
            None => &self.paths[held.stem()].1,
            Some(_) => &self.globs[held.stem()][held.tail().as_str()][held],
        }
    }
}

/// Changes a value, and drops it if `change` says that it is now empty.
fn prune<T>(map: &mut ByText<T>, key: &str, change: impl FnOnce(&mut T) -> bool) -> bool {
    map.get_mut(key).is_some_and(change) && map.remove(key).is_some()
}

/// The values whose keys begin `text`, or begin with it.
fn near<T>(map: &ByText<T>, text: impl AsRef<str>) -> impl Iterator<Item = &T> {
    // The greatest key below `bound` either begins it or shows how much of it any such key can share.
    let (mut above, own) = (Vec::new(), text.as_ref());
    let mut bound = Bound::Excluded(own);
    while let Some((key, value)) = map.range::<str, _>((Bound::Unbounded, bound)).next_back() {
        if own.starts_with(&**key) {
            above.push(value);
            bound = Bound::Excluded(key);
        } else {
            let shared = key.bytes().zip(own.bytes()).take_while(|(a, b)| a == b).count();
            bound = Bound::Included(&own[..own.floor_char_boundary(shared)]);
        }
    }
    let below = map.range::<str, _>((Bound::Included(own), Bound::Unbounded));
    above.into_iter().chain(below.take_while(move |(key, _)| key.starts_with(text.as_ref())).map(|(_, value)| value))
}
