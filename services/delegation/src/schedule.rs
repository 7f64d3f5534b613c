//! The length of chains: which task to start first, and whether a date can still hold.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{TaskId, Timestamp, task::TaskState};

use crate::{Tasks, tasks::Entry};

/// Chains are told apart up to 50 hours, or 100 tasks with no estimate. A task's rank can then rise only so often, and
/// building a graph costs no more than a fixed multiple of its links.
const LONGEST: u64 = 200;
/// A task with more dependents than this keeps its rank when it loses one.
const RECOUNTED: usize = 64;

impl Entry {
    /// The work that it still needs, by its estimate. With none it counts as no time, so that no alarm is a guess.
    fn work_left(&self, now: Timestamp) -> TimeDelta {
        let whole = TimeDelta::milliseconds(self.task.estimate_ms.unwrap_or(0) as i64);
        match (self.task.state, self.claimed_at) {
            (TaskState::Verifying, _) => TimeDelta::zero(),
            (TaskState::Claimed, Some(since)) => (whole - (now - since)).clamp(TimeDelta::zero(), whole),
            _ => whole,
        }
    }
}

impl Tasks {
    fn dependents(&self, id: &TaskId) -> impl Iterator<Item = &Entry> {
        self.index.dependents.get(id).into_iter().flatten().filter_map(|dependent| self.live.get(dependent))
    }

    fn set_rank(&mut self, id: &TaskId, rank: u64) -> Vec<TaskId> {
        let entry = self.live.get_mut(id).expect("only a live task is ranked");
        self.index.unqueue(entry);
        entry.rank = rank;
        self.index.queue(entry);
        Vec::from_iter(entry.task.waits_for.iter().cloned())
    }

    /// A task's rank is the length of the longest chain that it begins. This one may have become longer.
    pub(crate) fn lengthen_from(&mut self, id: &TaskId) {
        let entry = &self.live[id];
        let mut open: Vec<_> = entry.task.waits_for.iter().map(|blocker| (blocker.clone(), entry.rank)).collect();
        while let Some((id, below)) = open.pop() {
            let longer =
                self.live.get(&id).map(|entry| (entry.rank, LONGEST.min(below + entry.task.critical_path_weight())));
            if let Some((_, rank)) = longer.filter(|(old, new)| new > old) {
                open.extend(self.set_rank(&id, rank).into_iter().map(|blocker| (blocker, rank)));
            }
        }
    }

    /// Counts a task's chain afresh, when it is new, has a new estimate, or has lost a dependent.
    pub(crate) fn rerank(&mut self, id: &TaskId, thoroughly: bool) {
        let mut open = vec![(id.clone(), thoroughly)];
        while let Some((id, thoroughly)) = open.pop() {
            let Some(entry) = self.live.get(&id) else { continue };
            if !thoroughly && self.index.dependents.get(&id).is_some_and(|all| all.len() > RECOUNTED) {
                continue;
            }
            let below = self.dependents(&id).map(|dependent| dependent.rank).max().unwrap_or(0);
            let (old, rank) = (entry.rank, LONGEST.min(below + entry.task.critical_path_weight()));
            let blockers = if rank == old { Vec::new() } else { self.set_rank(&id, rank) };
            open.extend(blockers.into_iter().filter(|_| rank < old).map(|blocker| (blocker, false)));
        }
    }

    /// For each task with a date, and each that one of those waits for: the least time in which it could be done, with
    /// as many workers as it could use.
    pub(crate) fn lead_times(&self, now: Timestamp) -> BTreeMap<&TaskId, TimeDelta> {
        let mut leads = BTreeMap::new();
        let mut open: Vec<_> = self.index.due.iter().map(|(_, id)| (id, false)).collect();
        while let Some((id, is_expanded)) = open.pop() {
            let Some(entry) = self.live.get(id).filter(|_| !leads.contains_key(id)) else { continue };
            if is_expanded {
                let longest = entry.task.waits_for.iter().filter_map(|blocker| leads.get(blocker).copied()).max();
                leads.insert(id, entry.work_left(now) + longest.unwrap_or_default());
            } else {
                open.push((id, true));
                open.extend(entry.task.waits_for.iter().map(|blocker| (blocker, false)));
            }
        }
        leads
    }
}
