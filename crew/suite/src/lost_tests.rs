//! Finds the tests that no longer run after a change. It goes by their source and, where there are any, by the runner's
//! reports from before and after.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    change::TestChange,
    definitions::Revision,
    results::{Outcome, TestId, TestResults},
};

/// The names of the tests that no longer run.
#[derive(Debug, Default, PartialEq)]
pub struct LostTests {
    pub gone: BTreeSet<String>,
    pub skipped: BTreeSet<String>,
}

/// Counts things, and hands each out once.
struct Stock<K>(HashMap<K, usize>);

impl<K: Eq + std::hash::Hash> Stock<K> {
    fn of(items: impl IntoIterator<Item = K>) -> Self {
        let mut counts = HashMap::new();
        for item in items {
            *counts.entry(item).or_default() += 1;
        }
        Self(counts)
    }

    fn count(&self, item: &K) -> usize {
        self.0.get(item).copied().unwrap_or(0)
    }

    /// Takes one, if one is left.
    fn take(&mut self, item: &K) -> bool {
        let Some(count) = self.0.get_mut(item).filter(|count| **count > 0) else { return false };
        *count -= 1;
        true
    }
}

impl LostTests {
    /// `before` is a run of the old tests and `after` is one of the new tests. Either is empty if it is not known.
    pub fn find(change: &TestChange, before: &TestResults, after: &TestResults) -> Self {
        let mut lost = Self::default();
        let reported_names = lost.add_from_source(change, before, after);
        lost.add_from_reports(change, before, after, &reported_names);
        lost
    }

    pub fn extend(&mut self, other: Self) {
        self.gone.extend(other.gone);
        self.skipped.extend(other.skipped);
    }

    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.skipped.is_empty()
    }

    /// Returns the short names of the tests that it has added.
    fn add_from_source<'a>(
        &mut self,
        change: &'a TestChange,
        before: &TestResults,
        after: &TestResults,
    ) -> HashSet<&'a str> {
        let ran_before = Stock::of(before.ran().map(TestId::short_name));
        let ran_after = Stock::of(after.ran().map(TestId::short_name));
        let mut names = HashSet::new();
        for revision in &change.revisions {
            let list = match &revision.new {
                None => &mut self.gone,
                Some(_) if revision.is_emptied() => &mut self.gone,
                Some(_) if revision.is_newly_skipped() => &mut self.skipped,
                Some(_) => continue,
            };
            // A skip may have a condition that does not hold here, and a test may now be made by a loop or a macro.
            let name = revision.new.as_ref().unwrap_or(&revision.old).name.as_str();
            let still_runs = ran_after.count(&name) >= ran_before.count(&name).max(1);
            if !still_runs || revision.is_emptied() {
                list.insert(revision.old.label());
                names.insert(revision.old.name.as_str());
            }
        }
        names
    }

    fn add_from_reports(
        &mut self,
        change: &TestChange,
        before: &TestResults,
        after: &TestResults,
        known: &HashSet<&str>,
    ) {
        if !before.names_all_tests() || !after.names_all_tests() {
            let missing_count = before.ran_count().saturating_sub(after.ran_count());
            if missing_count > 0 && self.is_empty() {
                self.gone.insert(format!("{missing_count} of the {} that ran before", before.ran_count()));
            }
            return;
        }

        let skipped_after: HashSet<_> = after.with_outcome(Outcome::Skipped).collect();
        let ran_after: HashSet<_> = after.ran().map(TestId::short_name).collect();
        let leaves_tests_alone = change.altered_paths.is_empty();
        for id in without_successors(change, difference(before, after), difference(after, before)) {
            if known.contains(id.short_name()) {
                continue;
            }
            // A test may take its cases from the code, and an example goes with the item that it documents.
            let follows_the_code = leaves_tests_alone && (ran_after.contains(id.short_name()) || id.is_doc_example());
            if skipped_after.contains(id) {
                self.skipped.insert(id.to_string());
            } else if !follows_the_code || after.is_empty() {
                self.gone.insert(id.to_string());
            }
        }
    }
}

/// The tests that ran in `first` and not in `second`.
fn difference<'a>(first: &'a TestResults, second: &TestResults) -> Vec<&'a TestId> {
    let mut in_second = Stock::of(second.ran().cloned());
    first.ran().filter(|id| !in_second.take(id)).collect()
}

/// Those of the `missing` tests that are not among the `added` ones under another id.
fn without_successors<'a>(change: &TestChange, mut missing: Vec<&'a TestId>, added: Vec<&TestId>) -> Vec<&'a TestId> {
    let new_name = |Revision { old, new }: &'_ Revision| Some((old.name.clone(), new.as_ref()?.name.clone()));
    let renames: HashMap<String, String> = change.revisions.iter().filter_map(new_name).collect();
    let mut added_names = Stock::of(added.iter().map(|id| id.short_name()));
    missing.retain(|id| {
        let renamed = renames.get(id.short_name()).map(String::as_str);
        !added_names.take(&id.short_name()) && !renamed.is_some_and(|name| added_names.take(&name))
    });

    // What is left may have titles that are computed, as by `it.each`. A new computed title in the same group then
    // stands for an old one.
    let written_names: HashSet<&str> = change.added.iter().map(|test| test.name.as_str()).collect();
    let computed =
        added.iter().filter(|id| !written_names.contains(id.short_name()) && added_names.take(&id.short_name()));
    let mut groups = Stock::of(computed.map(|id| id.group.as_str()));
    missing.retain(|id| renames.contains_key(id.short_name()) || !groups.take(&id.group.as_str()));
    missing
}
