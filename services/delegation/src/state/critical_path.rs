//! The lengths of chains of dependent tasks.
//!
//! A task's *critical path* is the longest chain that begins with it. Within a priority, the task with the longest one
//! starts first. A task's *lead time* is the work left in the longest chain that ends with it, and shows whether a due
//! date can still be met.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{TaskId, Timestamp, task::TaskState};

use super::{Tasks, entry::Entry};

/// Longer chains count as this long, which is 50 hours, or 100 tasks with no estimate. The cap limits how often a
/// task's critical path can grow, so that building a graph costs at most a fixed multiple of its links.
const MAX_CRITICAL_PATH: u64 = 200;
/// A task with more dependents than this keeps its critical path when it loses one, to save looking at them all.
const MAX_DEPENDENTS_TO_RECOMPUTE: usize = 64;

/// For some tasks, the least time in which each could be done, with as many workers as it could use.
pub(crate) type LeadTimes<'a> = BTreeMap<&'a TaskId, TimeDelta>;

/// The two visits that the computation of lead times makes to a task.
enum Step {
    VisitBlockers,
    Compute,
}

impl Entry {
    /// The task's critical path, given the longest one among its dependents.
    fn critical_path_given(&self, longest_of_dependents: u64) -> u64 {
        MAX_CRITICAL_PATH.min(longest_of_dependents + self.task.critical_path_weight())
    }

    /// The work that is left by the task's estimate. With no estimate it is zero, so that no alarm rests on a guess.
    fn work_left(&self, now: Timestamp) -> TimeDelta {
        let estimate = TimeDelta::milliseconds(self.task.estimate_ms.unwrap_or(0) as i64);
        match (self.task.state, self.claimed_at) {
            (TaskState::Verifying, _) => TimeDelta::zero(),
            (TaskState::Claimed, Some(claimed_at)) => {
                let elapsed = now - claimed_at;
                (estimate - elapsed).clamp(TimeDelta::zero(), estimate)
            }
            _ => estimate,
        }
    }
}

impl Tasks {
    /// Lengthens the critical paths of everything that this task waits for, directly or not. Call it when the task has
    /// gained blockers, or its own critical path may have grown.
    pub(super) fn lengthen_critical_paths_of_blockers(&mut self, id: &TaskId) {
        let entry = &self.live[id];
        // Each task to look at, with the critical path of the dependent that led to it.
        let mut pending: Vec<(TaskId, u64)> =
            entry.task.waits_for.iter().map(|blocker| (blocker.clone(), entry.critical_path)).collect();

        while let Some((id, dependents_path)) = pending.pop() {
            let Some(entry) = self.live.get(&id) else { continue };
            let length = entry.critical_path_given(dependents_path);
            if length > entry.critical_path {
                pending.extend(entry.task.waits_for.iter().map(|blocker| (blocker.clone(), length)));
                self.set_critical_path(&id, length);
            }
        }
    }

    /// Recomputes the critical path of a task that is new or has a new description, and passes the change on.
    pub(super) fn recompute_critical_path(&mut self, id: &TaskId) {
        let affected_blockers = self.recompute_from_dependents(id);
        self.shorten_critical_paths(affected_blockers);
        self.lengthen_critical_paths_of_blockers(id);
    }

    /// Recomputes the critical path of a task that has lost a dependent, and passes the change on.
    pub(super) fn shorten_critical_path(&mut self, id: &TaskId) {
        self.shorten_critical_paths(vec![id.clone()]);
    }

    fn shorten_critical_paths(&mut self, mut pending: Vec<TaskId>) {
        while let Some(id) = pending.pop() {
            let dependent_count = self.index.dependents.get(&id).map_or(0, |dependents| dependents.len());
            if dependent_count <= MAX_DEPENDENTS_TO_RECOMPUTE {
                let affected_blockers = self.recompute_from_dependents(&id);
                pending.extend(affected_blockers);
            }
        }
    }

    /// Sets one task's critical path from those of its dependents. If that shortens it, this returns the task's
    /// blockers, whose own may now be shorter too.
    fn recompute_from_dependents(&mut self, id: &TaskId) -> Vec<TaskId> {
        let Some(entry) = self.live.get(id) else { return Vec::new() };
        let dependents = self.index.dependents_of(id).filter_map(|dependent| self.live.get(dependent));
        let longest = dependents.map(|dependent| dependent.critical_path).max().unwrap_or(0);
        let old_length = entry.critical_path;
        let new_length = entry.critical_path_given(longest);

        let affected_blockers =
            if new_length < old_length { entry.task.waits_for.iter().cloned().collect() } else { Vec::new() };
        if new_length != old_length {
            self.set_critical_path(id, new_length);
        }
        affected_blockers
    }

    fn set_critical_path(&mut self, id: &TaskId, length: u64) {
        let entry = self.live.get_mut(id).expect("only an unfinished task has a critical path");
        self.index.dequeue(entry);
        entry.critical_path = length;
        self.index.enqueue(entry);
    }

    /// The lead times of the tasks that have a due date, and of everything that those wait for.
    pub(crate) fn lead_times(&self, now: Timestamp) -> LeadTimes<'_> {
        let mut lead_times = LeadTimes::new();
        let mut pending: Vec<_> = self.index.by_due_date.iter().map(|(_, id)| (id, Step::VisitBlockers)).collect();

        while let Some((id, step)) = pending.pop() {
            if lead_times.contains_key(id) {
                continue;
            }
            let Some(entry) = self.live.get(id) else { continue };
            let blockers = entry.task.waits_for.iter();
            match step {
                Step::VisitBlockers => {
                    pending.push((id, Step::Compute));
                    pending.extend(blockers.map(|blocker| (blocker, Step::VisitBlockers)));
                }
                Step::Compute => {
                    let longest = blockers.filter_map(|blocker| lead_times.get(blocker).copied()).max();
                    lead_times.insert(id, entry.work_left(now) + longest.unwrap_or_default());
                }
            }
        }
        lead_times
    }
}
