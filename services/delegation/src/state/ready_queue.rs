//! Ready tasks in order of urgency.
//!
//! Many ready tasks may need the same file, and a claim should not look at each of them while that file is taken. So
//! when a claim skips a task, the task joins a group under the resource that was taken. Only the most urgent task of
//! each group is in the queue's `front`. While the resource is still taken, skipping that task skips its whole group.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, btree_map},
    iter::Peekable,
    ops::Bound,
};

use crewbus_protocol::{Branch, Capability, Name, Priority, Repository, Resource, TaskId, definition::Scope};
use serde::{Deserialize, Serialize};

/// The properties of a task that decide who may claim it. Tasks with the same key share a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    /// The only agent that is offered these tasks. It comes first, so that one agent's queues sort together.
    pub to: Option<Name>,
    pub repository: Option<Repository>,
    pub base: Option<Branch>,
    pub needs: Vec<Capability>,
    pub scope: Option<Scope>,
    pub names_files: bool,
    pub accepts_report: bool,
    pub has_been_rejected: bool,
}

/// A task's place in a queue. The highest priority sorts first, then the longest critical path, and then the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Urgency {
    pub priority: Reverse<Priority>,
    pub critical_path: Reverse<u64>,
    pub added_version: u64,
}

/// The resource under which skipped tasks are grouped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum ContendedResource {
    /// One of each task's own files. The group cannot start while anyone holds any part of it.
    #[serde(rename = "own")]
    OwnFile(Resource),
    /// A resource that covers one of each task's files. The group cannot start while anyone holds all of it.
    #[serde(rename = "above")]
    Covering(Resource),
}

impl ContendedResource {
    /// Chooses between `taken` and the task's file that overlaps it. It takes the wider one, since more tasks will
    /// share that.
    pub fn choose(files: &[Resource], taken: &Resource) -> Option<Self> {
        let own = files.iter().find(|own| own.overlaps(taken))?;
        if taken.covers(own) { Some(Self::Covering(taken.clone())) } else { Some(Self::OwnFile(own.clone())) }
    }
}

type TasksByUrgency = BTreeMap<Urgency, TaskId>;

/// The ready tasks that have one [`QueueKey`].
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ReadyQueue {
    /// The tasks that have not been skipped, and the first task of each group.
    front: TasksByUrgency,
    /// The tasks that have been skipped. No group is empty.
    groups: BTreeMap<ContendedResource, TasksByUrgency>,
}

impl ReadyQueue {
    pub fn is_empty(&self) -> bool {
        self.front.is_empty()
    }

    pub fn insert(&mut self, urgency: Urgency, id: &TaskId, skipped_for: Option<&ContendedResource>) {
        self.edit(skipped_for, |tasks| {
            tasks.insert(urgency, id.clone());
        });
    }

    pub fn remove(&mut self, urgency: Urgency, skipped_for: Option<&ContendedResource>) {
        self.edit(skipped_for, |tasks| {
            tasks.remove(&urgency);
        });
    }

    /// Changes a resource's group, and keeps its first task in `front`. With no resource, it changes `front` itself.
    fn edit(&mut self, resource: Option<&ContendedResource>, change: impl FnOnce(&mut TasksByUrgency)) {
        let Some(resource) = resource else {
            change(&mut self.front);
            return;
        };

        let group = self.groups.entry(resource.clone()).or_default();
        if let Some((old_first, _)) = group.first_key_value() {
            self.front.remove(old_first);
        }
        change(group);
        if let Some((new_first, id)) = group.first_key_value() {
            self.front.insert(*new_first, id.clone());
        } else {
            self.groups.remove(resource);
        }
    }

    pub fn cursor(&self) -> QueueCursor<'_> {
        QueueCursor { queue: self, front: self.front.iter().peekable(), from_groups: BTreeMap::new() }
    }
}

/// Yields a queue's tasks in order of urgency. Of each group it yields only the first task, unless
/// [`Self::include_next_in_group`] asks for more.
pub(crate) struct QueueCursor<'a> {
    queue: &'a ReadyQueue,
    front: Peekable<btree_map::Iter<'a, Urgency, TaskId>>,
    /// The further tasks that have been asked for, and not yet yielded.
    from_groups: BTreeMap<&'a Urgency, &'a TaskId>,
}

impl QueueCursor<'_> {
    /// Has the cursor also yield, in its turn, the task that follows `after` in this resource's group.
    pub fn include_next_in_group(&mut self, resource: &ContendedResource, after: Urgency) {
        let mut rest = self.queue.groups[resource].range((Bound::Excluded(after), Bound::Unbounded));
        if let Some((urgency, id)) = rest.next() {
            self.from_groups.insert(urgency, id);
        }
    }
}

impl<'a> Iterator for QueueCursor<'a> {
    type Item = &'a TaskId;

    fn next(&mut self) -> Option<&'a TaskId> {
        let first_from_groups = self.from_groups.keys().next();
        let from_front = self.front.next_if(|(urgency, _)| first_from_groups.is_none_or(|other| urgency < other));
        let (_, id) = from_front.or_else(|| self.from_groups.pop_first())?;
        Some(id)
    }
}
