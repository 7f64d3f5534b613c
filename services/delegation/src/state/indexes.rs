//! Indexes over the unfinished tasks, so that a request need not look at them all. They are rebuilt, and never stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use crewbus_protocol::{
    AssumptionId, Branch, Fence, Name, Repository, TaskId, Timestamp,
    delegation::NamedCheck,
    resource::ResourceIndex,
    task::{MaintenanceCause, NO_CHECK, Task, TaskState},
};
use crewbus_replica::Counter;

use super::{
    entry::{Entry, Grant},
    ready_queue::{QueueKey, ReadyQueue},
};

/// To change a task, remove it from the indexes, change it, and add it again.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Indexes {
    // `add_description` and `remove_description` keep these.
    /// The tasks that wait for each task.
    pub dependents: BTreeMap<TaskId, BTreeSet<TaskId>>,
    /// The files that each task names, whether or not it has started.
    pub named_files: ResourceIndex<TaskId>,
    pub by_assumption: BTreeMap<AssumptionId, BTreeSet<TaskId>>,
    pub by_due_date: BTreeSet<(Timestamp, TaskId)>,

    // `add_status` and `remove_status` keep the rest.
    pub ready_queues: BTreeMap<QueueKey, ReadyQueue>,
    by_state: BTreeMap<StateKey, TaskId>,
    pub count_by_state: Counter<TaskState>,
    pub count_by_delegator: Counter<Name>,
    /// By repository and base branch. Deferred tasks do not count.
    pub count_by_branch: Counter<(Repository, Option<Branch>)>,
    /// The files of attempts and reservations. A task that overlaps them is skipped without asking `lease`.
    pub held_files: ResourceIndex<TaskId>,
    /// The resource of each blocking lease, under the task that ran into it. Other tasks that overlap it are skipped
    /// too, without asking `lease`.
    pub blocking_leases: ResourceIndex<TaskId>,
    /// The tasks that have run into a blocking lease.
    pub blocked_by_lease: BTreeSet<TaskId>,
    /// The tasks that have an attempt or a reservation.
    pub by_fence: BTreeMap<Fence, TaskId>,
    /// The same attempts and reservations.
    pub by_holder: BTreeSet<(Name, Fence)>,
    pub reserved: BTreeSet<TaskId>,
    /// The tasks that wait for a canceled task.
    pub stranded: BTreeSet<TaskId>,
    pub held_by_assumption: BTreeSet<TaskId>,
    /// The tasks whose open question is for the Chief.
    pub asking_chief: BTreeSet<TaskId>,
    pub kept_for_author: BTreeSet<TaskId>,
    /// The tasks that name each check.
    pub by_check: BTreeMap<CheckKey, BTreeSet<TaskId>>,
    /// The maintenance tasks that repair a base. There is at most one for each key.
    pub base_repairs: BTreeMap<RepairKey, TaskId>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RepairKey {
    pub repository: Repository,
    pub base: Option<Branch>,
    pub cause: MaintenanceCause,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckKey {
    repository: Option<Repository>,
    pub check: NamedCheck,
}

impl CheckKey {
    pub fn of(task: &Task) -> Option<Self> {
        let name = task.check.clone().filter(|name| !name.eq_ignore_ascii_case(NO_CHECK))?;
        Some(Self { repository: task.repository.clone(), check: NamedCheck { base: task.base.clone(), name } })
    }

    /// Whether its tasks may be done in this repository. `None` stands for any.
    pub fn is_in(&self, repository: Option<&Repository>) -> bool {
        self.repository.as_ref().zip(repository).is_none_or(|(own, other)| own == other)
    }
}

/// Sorts tasks by state, and then by when they entered it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct StateKey {
    state: TaskState,
    state_version: u64,
    /// Breaks the tie when one event moves several tasks.
    added_version: u64,
}

impl StateKey {
    fn of(entry: &Entry) -> Self {
        Self { state: entry.task.state, state_version: entry.state_version, added_version: entry.added_version }
    }
}

impl Indexes {
    pub fn ids_in_state(&self, state: TaskState) -> impl Iterator<Item = &TaskId> {
        let first = StateKey { state, state_version: 0, added_version: 0 };
        let last = StateKey { state, state_version: u64::MAX, added_version: u64::MAX };
        self.by_state.range(first..=last).map(|(_, id)| id)
    }

    /// Indexes the parts of a task that seldom change: its files, due date, assumptions and blockers.
    pub fn add_description(&mut self, task: &Task) {
        let id = &task.id;
        self.named_files.insert(id, &task.files);
        if let Some(due) = task.due {
            self.by_due_date.insert((due, id.clone()));
        }
        for assumption_id in &task.assumes {
            self.add_assumption(id, assumption_id);
        }
        for blocker in &task.waits_for {
            self.link(id, blocker);
        }
    }

    pub fn remove_description(&mut self, task: &Task) {
        let id = &task.id;
        self.named_files.remove(id, &task.files);
        if let Some(due) = task.due {
            self.by_due_date.remove(&(due, id.clone()));
        }
        for assumption_id in &task.assumes {
            remove_from_group(&mut self.by_assumption, assumption_id, id);
        }
        for blocker in &task.waits_for {
            self.unlink(id, blocker);
        }
    }

    /// Indexes the parts of a task that change as work on it goes on.
    pub fn add_status(&mut self, entry: &Entry) {
        let task = &entry.task;
        let id = &task.id;
        self.enqueue(entry);
        self.by_state.insert(StateKey::of(entry), id.clone());
        self.count_by_state.increment(&task.state);
        self.count_by_delegator.increment(&task.delegator);
        if let Some(branch) = counted_branch(task) {
            self.count_by_branch.increment(&branch);
        }

        if let Some(Grant { holder, fence }) = entry.grant() {
            if !task.has_released_files() {
                self.held_files.insert(id, &task.files);
            }
            self.by_fence.insert(fence, id.clone());
            self.by_holder.insert((holder.clone(), fence));
        }
        if let Some(lease) = &entry.blocking_lease {
            self.blocking_leases.insert(id, slice::from_ref(&lease.resource));
            self.blocked_by_lease.insert(id.clone());
        }
        if let Some(key) = base_repair_key(task) {
            self.base_repairs.insert(key, id.clone());
        }
        if let Some(key) = CheckKey::of(task) {
            self.by_check.entry(key).or_default().insert(id.clone());
        }

        if entry.reservation.is_some() {
            self.reserved.insert(id.clone());
        }
        if !entry.canceled_blockers.is_empty() {
            self.stranded.insert(id.clone());
        }
        if !task.held_by.is_empty() {
            self.held_by_assumption.insert(id.clone());
        }
        if task.delegator.is_chief() && task.open_inquiry().is_some() {
            self.asking_chief.insert(id.clone());
        }
        if entry.kept_for.is_some() {
            self.kept_for_author.insert(id.clone());
        }
    }

    pub fn remove_status(&mut self, entry: &Entry) {
        let task = &entry.task;
        let id = &task.id;
        self.dequeue(entry);
        self.by_state.remove(&StateKey::of(entry));
        self.count_by_state.decrement(&task.state);
        self.count_by_delegator.decrement(&task.delegator);
        if let Some(branch) = counted_branch(task) {
            self.count_by_branch.decrement(&branch);
        }

        if let Some(Grant { holder, fence }) = entry.grant() {
            if !task.has_released_files() {
                self.held_files.remove(id, &task.files);
            }
            self.by_fence.remove(&fence);
            self.by_holder.remove(&(holder.clone(), fence));
        }
        if let Some(lease) = &entry.blocking_lease {
            self.blocking_leases.remove(id, slice::from_ref(&lease.resource));
            self.blocked_by_lease.remove(id);
        }
        if let Some(key) = base_repair_key(task) {
            self.base_repairs.remove(&key);
        }
        if let Some(key) = CheckKey::of(task) {
            remove_from_group(&mut self.by_check, &key, id);
        }

        self.reserved.remove(id);
        self.stranded.remove(id);
        self.held_by_assumption.remove(id);
        self.asking_chief.remove(id);
        self.kept_for_author.remove(id);
    }

    /// Puts the task in its ready queue, if it belongs in one.
    pub fn enqueue(&mut self, entry: &Entry) {
        let Some(key) = entry.queue_key() else { return };
        let queue = self.ready_queues.entry(key).or_default();
        queue.insert(entry.urgency(), &entry.task.id, entry.skipped_for.as_ref());
    }

    pub fn dequeue(&mut self, entry: &Entry) {
        let Some(key) = entry.queue_key() else { return };
        let Some(queue) = self.ready_queues.get_mut(&key) else { return };
        queue.remove(entry.urgency(), entry.skipped_for.as_ref());
        if queue.is_empty() {
            self.ready_queues.remove(&key);
        }
    }

    pub fn add_assumption(&mut self, id: &TaskId, assumption_id: &AssumptionId) {
        self.by_assumption.entry(assumption_id.clone()).or_default().insert(id.clone());
    }

    /// Notes that `dependent` waits for `blocker`.
    pub fn link(&mut self, dependent: &TaskId, blocker: &TaskId) {
        self.dependents.entry(blocker.clone()).or_default().insert(dependent.clone());
    }

    pub fn unlink(&mut self, dependent: &TaskId, blocker: &TaskId) {
        remove_from_group(&mut self.dependents, blocker, dependent);
    }

    /// The tasks that wait directly for this one. They include its parents.
    pub fn dependents_of(&self, id: &TaskId) -> impl Iterator<Item = &TaskId> {
        self.dependents.get(id).into_iter().flatten()
    }

    pub fn has_dependents(&self, id: &TaskId) -> bool {
        self.dependents.contains_key(id)
    }
}

fn counted_branch(task: &Task) -> Option<(Repository, Option<Branch>)> {
    if task.deferred {
        return None;
    }
    Some((task.repository.clone()?, task.base.clone()))
}

fn base_repair_key(task: &Task) -> Option<RepairKey> {
    if !task.is_base_repair() {
        return None;
    }
    let cause = task.maintenance.as_ref()?.cause;
    Some(RepairKey { repository: task.repository.clone()?, base: task.base.clone(), cause })
}

/// Removes `id` from the group under `key`, and drops the group if it is then empty.
fn remove_from_group<K: Ord>(groups: &mut BTreeMap<K, BTreeSet<TaskId>>, key: &K, id: &TaskId) {
    let Some(group) = groups.get_mut(key) else { return };
    group.remove(id);
    if group.is_empty() {
        groups.remove(key);
    }
}
