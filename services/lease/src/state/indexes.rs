//! Indexes of the leases and the waiters. They are not saved, since the rest of the state can rebuild them.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Fence, Name, Resource, TaskId, lease::Lease, resource::ResourceIndex};
use foldhash::HashMap;

use super::{Mode, QueuePosition, QueuedRequest};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Indexes {
    pub leases: IndexByMode<Fence>,
    pub waiters: IndexByMode<QueuePosition>,
    pub fences_by_holder: HashMap<Name, BTreeSet<Fence>>,
    pub fence_by_task: BTreeMap<TaskId, Fence>,
    pub positions_by_agent: BTreeSet<(Name, QueuePosition)>,
    pub position_by_request_key: BTreeMap<String, QueuePosition>,
}

/// Finds leases or waiters by resource. Each mode has its own index, so that a shared request never has to look at the
/// other shared ones.
#[derive(Debug, Default, PartialEq)]
pub(super) struct IndexByMode<Id> {
    pub exclusive: ResourceIndex<Id>,
    pub shared: ResourceIndex<Id>,
}

impl<Id: Ord + Copy> IndexByMode<Id> {
    /// Each entry that conflicts with a request for `wanted` in this mode, with the resource of its own that does.
    pub fn conflicts<'a>(&'a self, wanted: &'a [Resource], mode: Mode) -> impl Iterator<Item = (Id, &'a Resource)> {
        let wanted_exclusively = match mode {
            Mode::Exclusive => wanted,
            Mode::Shared => &[],
        };
        let exclusive = self.exclusive.overlapping(wanted);
        let shared = self.shared.overlapping(wanted_exclusively);
        exclusive.chain(shared).map(|(id, resource)| (*id, resource))
    }

    fn for_mode(&mut self, mode: Mode) -> &mut ResourceIndex<Id> {
        match mode {
            Mode::Exclusive => &mut self.exclusive,
            Mode::Shared => &mut self.shared,
        }
    }
}

impl Indexes {
    pub fn add_lease(&mut self, lease: &Lease) {
        self.leases.for_mode(Mode::from_shared(lease.shared)).insert(&lease.fence, &lease.resources);
        self.fences_by_holder.entry(lease.holder.clone()).or_default().insert(lease.fence);
        if let Some(task_id) = &lease.task_id {
            self.fence_by_task.insert(task_id.clone(), lease.fence);
        }
    }

    pub fn remove_lease(&mut self, lease: &Lease) {
        self.leases.for_mode(Mode::from_shared(lease.shared)).remove(&lease.fence, &lease.resources);
        if let Some(fences) = self.fences_by_holder.get_mut(&lease.holder) {
            fences.remove(&lease.fence);
            if fences.is_empty() {
                self.fences_by_holder.remove(&lease.holder);
            }
        }
        if let Some(task_id) = &lease.task_id {
            self.fence_by_task.remove(task_id);
        }
    }

    pub fn add_waiter(&mut self, position: QueuePosition, queued: &QueuedRequest) {
        let waiter = &queued.waiter;
        self.waiters.for_mode(Mode::from_shared(waiter.shared)).insert(&position, &waiter.resources);
        self.positions_by_agent.insert((waiter.agent.clone(), position));
        self.position_by_request_key.insert(queued.request_key.clone(), position);
    }

    pub fn remove_waiter(&mut self, position: QueuePosition, queued: &QueuedRequest) {
        let waiter = &queued.waiter;
        self.waiters.for_mode(Mode::from_shared(waiter.shared)).remove(&position, &waiter.resources);
        self.positions_by_agent.remove(&(waiter.agent.clone(), position));
        self.position_by_request_key.remove(&queued.request_key);
    }
}
