//! The graph of who waits for whom: what lies beyond a task, and keeping it free of cycles.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crewbus_protocol::{Code, Refusal, TaskId};

use crate::{Tasks, tasks::Entry};

/// A long cycle is cut to this many ids in the message.
const SHOWN: usize = 20;

/// A count of what waits for a task stops here.
const COUNTED: usize = 1_000;

impl Tasks {
    /// These unfinished tasks, and all that waits for them. With `parents` false, it does not go from child to parent.
    fn reach<'a>(
        &'a self,
        ids: impl IntoIterator<Item = &'a TaskId>,
        parents: bool,
    ) -> impl Iterator<Item = &'a Entry> {
        let (mut open, mut seen) = (VecDeque::from_iter(ids), BTreeSet::new());
        std::iter::from_fn(move || {
            let entry = std::iter::from_fn(|| open.pop_front())
                .filter(|id| seen.insert(*id))
                .find_map(|id| self.live.get(id))?;
            let dependents = self.index.dependents.get(&entry.task.id).into_iter().flatten();
            open.extend(dependents.filter(|id| parents || !entry.task.parents.contains(id)).take(if parents {
                COUNTED
            } else {
                usize::MAX
            }));
            Some(entry)
        })
    }

    /// How many unfinished tasks these are or hold up.
    pub(crate) fn downstream<'a>(&'a self, ids: impl IntoIterator<Item = &'a TaskId>) -> usize {
        self.reach(ids, true).take(COUNTED).count()
    }

    /// These, and all that could not be done without them. A parent goes on when a child is canceled.
    pub(crate) fn with_dependents<'a>(&'a self, entries: &[&'a Entry]) -> Vec<&'a Entry> {
        self.reach(entries.iter().map(|entry| &entry.task.id), false).collect()
    }

    /// Refuses `edges`, from some tasks to all that they would wait for, if they close a cycle.
    pub(crate) fn refuse_cycle(&self, edges: &BTreeMap<TaskId, BTreeSet<TaskId>>) -> Result<(), Refusal> {
        let blockers = |id: &TaskId| {
            let existing = self.live.get(id).map(|entry| &entry.task.waits_for);
            edges.get(id).or(existing).into_iter().flatten()
        };
        // Depth first without recursion, since a chain may be as long as the graph is large.
        let mut on_path: BTreeMap<&TaskId, bool> = BTreeMap::new();
        for start in edges.keys() {
            if on_path.contains_key(start) {
                continue;
            }
            on_path.insert(start, true);
            let mut path = vec![(start, blockers(start))];
            while let Some((id, rest)) = path.last_mut() {
                match rest.next().map(|next| (next, on_path.get(next))) {
                    None => {
                        on_path.insert(id, false);
                        path.pop();
                    }
                    Some((next, None)) => {
                        on_path.insert(next, true);
                        path.push((next, blockers(next)));
                    }
                    Some((next, Some(true))) => {
                        let ids = path.iter().map(|(id, _)| *id).skip_while(|id| *id != next);
                        return Err(refusal(ids.take(SHOWN).chain([next]).map(TaskId::as_str).collect()));
                    }
                    Some((_, Some(false))) => {}
                }
            }
        }
        Ok(())
    }
}

fn refusal(cycle: Vec<&str>) -> Refusal {
    let message = format!(
        "these tasks would wait for each other for ever: {}; drop one of the links (a parent waits for its children)",
        cycle.join(" → ")
    );
    Code::DelegationCycle.because(message).with_detail("cycle", cycle)
}
