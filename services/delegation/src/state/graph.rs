//! The dependency graph: finding everything that waits for a task, and refusing cycles.
//!
//! A task's *blockers* are the tasks that it waits for, and it is their *dependent*. A parent waits for its children.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    iter,
};

use crewbus_protocol::{Code, Refusal, TaskId};

use super::{Tasks, entry::Entry};

/// A refusal lists only this many tasks of a long cycle.
const MAX_CYCLE_IDS_SHOWN: usize = 20;
/// A count of what waits for a task stops here.
const MAX_COUNTED_TASKS: usize = 1_000;

/// Some tasks, each with all the tasks that it would wait for.
pub(crate) type BlockersByTask = BTreeMap<TaskId, BTreeSet<TaskId>>;

/// How far the search for a cycle has got with a task.
enum Visit {
    OnCurrentPath,
    Finished,
}

impl Tasks {
    /// Counts these tasks and all that wait for them, directly or not. Finished tasks do not count.
    pub(crate) fn count_with_dependents<'a>(&'a self, ids: impl IntoIterator<Item = &'a TaskId>) -> usize {
        let dependents = |entry: &'a Entry| self.index.dependents_of(&entry.task.id).take(MAX_COUNTED_TASKS);
        self.breadth_first(ids, dependents).take(MAX_COUNTED_TASKS).count()
    }

    /// These tasks, and all that could not be done without them. That leaves out parents, because a parent continues
    /// when a child is canceled.
    pub(crate) fn with_dependents<'a>(&'a self, entries: &[&'a Entry]) -> Vec<&'a Entry> {
        let ids = entries.iter().map(|entry| &entry.task.id);
        let dependents =
            |entry: &'a Entry| self.index.dependents_of(&entry.task.id).filter(|id| !entry.task.parents.contains(id));
        self.breadth_first(ids, dependents).collect()
    }

    /// Yields each unfinished task that can be reached from `start` through `neighbours`, once.
    fn breadth_first<'a, Neighbours: Iterator<Item = &'a TaskId>>(
        &'a self,
        start: impl IntoIterator<Item = &'a TaskId>,
        neighbours: impl Fn(&'a Entry) -> Neighbours,
    ) -> impl Iterator<Item = &'a Entry> {
        let mut pending = VecDeque::from_iter(start);
        let mut seen = BTreeSet::new();
        iter::from_fn(move || {
            loop {
                let id = pending.pop_front()?;
                let is_new = seen.insert(id);
                if is_new && let Some(entry) = self.live.get(id) {
                    pending.extend(neighbours(entry));
                    return Some(entry);
                }
            }
        })
    }

    /// Refuses a change that would close a cycle. The tasks that are not in `proposed` keep their blockers.
    pub(crate) fn require_no_cycle(&self, proposed: &BlockersByTask) -> Result<(), Refusal> {
        let blockers_of = |id: &TaskId| {
            let current = self.live.get(id).map(|entry| &entry.task.waits_for);
            proposed.get(id).or(current).into_iter().flatten()
        };

        // This is a depth-first search. It does not recurse, because a chain may be as long as the graph is large.
        let mut visits: BTreeMap<&TaskId, Visit> = BTreeMap::new();
        for start in proposed.keys() {
            if visits.contains_key(start) {
                continue;
            }
            visits.insert(start, Visit::OnCurrentPath);
            let mut path = vec![(start, blockers_of(start))];

            while let Some((id, remaining_blockers)) = path.last_mut() {
                let Some(blocker) = remaining_blockers.next() else {
                    visits.insert(id, Visit::Finished);
                    path.pop();
                    continue;
                };
                match visits.get(blocker) {
                    None => {
                        visits.insert(blocker, Visit::OnCurrentPath);
                        path.push((blocker, blockers_of(blocker)));
                    }
                    Some(Visit::OnCurrentPath) => return Err(cycle_refusal(path.iter().map(|(id, _)| *id), blocker)),
                    Some(Visit::Finished) => {}
                }
            }
        }
        Ok(())
    }
}

/// The refusal for a `path` whose last task waits for `repeated`, which is on the path already.
fn cycle_refusal<'a>(path: impl Iterator<Item = &'a TaskId>, repeated: &'a TaskId) -> Refusal {
    let in_cycle = path.skip_while(|id| *id != repeated);
    let mut cycle: Vec<&str> = in_cycle.take(MAX_CYCLE_IDS_SHOWN).map(TaskId::as_str).collect();
    cycle.push(repeated.as_str());

    let message = format!(
        "these tasks would wait for each other for ever: {}; drop one of the links (a parent waits for its children)",
        cycle.join(" → ")
    );
    Code::DelegationCycle.because(message).with_detail("cycle", cycle)
}
