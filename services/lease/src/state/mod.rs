//! The service's saved state: who holds what and who waits, and the ways to look that up.

mod apply;
mod entities;
mod indexes;
mod unmerged;

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Fence, Name, Resource, TaskId,
    lease::{Lease, Waiter},
};
use serde::{Deserialize, Serialize};

use self::{entities::Entities, indexes::Indexes, unmerged::UnmergedChanges};

/// A waiter's number in the queue. Lower numbers are served first, and no number is used twice.
pub(crate) type QueuePosition = u64;

/// The state of the `lease` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leases {
    pub(crate) held: BTreeMap<Fence, Lease>,
    pub(crate) queue: BTreeMap<QueuePosition, QueuedRequest>,
    pub(crate) last_fence: Fence,
    #[serde(rename = "last_place")]
    pub(crate) last_queue_position: QueuePosition,
    /// The tasks that could not get their files because of each lease. `delegation` is notified when it is released.
    #[serde(rename = "wanted_leases")]
    pub(crate) tasks_blocked_by_lease: BTreeMap<Fence, BTreeSet<TaskId>>,
    /// The same for each waiter. `delegation` is notified when it leaves the queue.
    #[serde(rename = "wanted_places")]
    pub(crate) tasks_blocked_by_waiter: BTreeMap<QueuePosition, BTreeSet<TaskId>>,
    pub(crate) entities: Entities,
    pub(crate) unmerged: UnmergedChanges,
    #[serde(skip)]
    indexes: Indexes,
}

/// An `acquire` request that waits in the queue.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueuedRequest {
    #[serde(rename = "ticket")]
    pub request_key: String,
    pub waiter: Waiter,
}

/// The timers of the `lease` service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The lease with this fence has not been renewed within its TTL.
    LeaseExpiry(Fence),
    /// The waiter at this position has not repeated its request since a takeover.
    WaiterReturn(QueuePosition),
}

/// How a lease holds its resources, or how a request wants them.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
}

impl Mode {
    /// Converts the `shared` field of a request, a lease or a waiter.
    pub fn from_shared(shared: bool) -> Self {
        if shared { Self::Shared } else { Self::Exclusive }
    }
}

/// A lease that overlaps some resources, with the one of its own resources that does.
#[derive(Clone, Copy)]
pub(crate) struct LeaseOverlap<'a> {
    pub lease: &'a Lease,
    pub resource: &'a Resource,
}

/// What keeps a request from being granted.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle<'a> {
    Lease(LeaseOverlap<'a>),
    /// An earlier request that waits for a conflicting `resource`.
    Waiter {
        position: QueuePosition,
        waiter: &'a Waiter,
        resource: &'a Resource,
    },
}

impl<'a> Obstacle<'a> {
    /// The agent that holds the resource, or waits for it.
    pub fn agent(&self) -> &'a Name {
        match self {
            Self::Lease(overlap) => &overlap.lease.holder,
            Self::Waiter { waiter, .. } => &waiter.agent,
        }
    }

    /// The resource, as that agent named it.
    pub fn resource(&self) -> &'a Resource {
        match self {
            Self::Lease(overlap) => overlap.resource,
            Self::Waiter { resource, .. } => resource,
        }
    }
}

/// The resources in their order, without repeats.
pub(crate) fn distinct(resources: &[Resource]) -> Vec<Resource> {
    let mut unique = Vec::with_capacity(resources.len());
    for resource in resources {
        if !unique.contains(resource) {
            unique.push(resource.clone());
        }
    }
    unique
}

/// Looking up leases.
impl Leases {
    /// The leases that conflict with a request for `wanted` in this mode. A lease may come more than once.
    pub(crate) fn conflicting_leases<'a>(
        &'a self,
        wanted: &'a [Resource],
        mode: Mode,
    ) -> impl Iterator<Item = LeaseOverlap<'a>> {
        let conflicts = self.indexes.leases.conflicts(wanted, mode);
        conflicts.map(|(fence, resource)| LeaseOverlap { lease: &self.held[&fence], resource })
    }

    /// The leases of either mode that overlap the resources. A lease may come more than once.
    pub(crate) fn overlapping_leases<'a>(
        &'a self,
        resources: &'a [Resource],
    ) -> impl Iterator<Item = LeaseOverlap<'a>> {
        self.conflicting_leases(resources, Mode::Exclusive)
    }

    /// The fences of the leases that overlap the resources.
    pub(crate) fn overlapping_fences(&self, resources: &[Resource]) -> BTreeSet<Fence> {
        self.overlapping_leases(resources).map(|overlap| overlap.lease.fence).collect()
    }

    /// The lease with this fence, if `holder` has it.
    pub(crate) fn lease_of(&self, holder: &Name, fence: Fence) -> Option<&Lease> {
        self.held.get(&fence).filter(|lease| lease.holder == *holder)
    }

    pub(crate) fn held_by(&self, holder: &Name) -> impl Iterator<Item = &Lease> {
        let fences = self.indexes.fences_by_holder.get(holder).into_iter().flatten();
        fences.map(|fence| &self.held[fence])
    }

    pub(crate) fn count_held_by(&self, holder: &Name) -> usize {
        self.indexes.fences_by_holder.get(holder).map_or(0, BTreeSet::len)
    }

    /// The lease on a task's files.
    pub(crate) fn task_lease(&self, task_id: &TaskId) -> Option<&Lease> {
        self.indexes.fence_by_task.get(task_id).map(|fence| &self.held[fence])
    }
}

/// Looking up waiters.
impl Leases {
    /// The positions of the waiters of either mode that overlap the resources.
    pub(crate) fn overlapping_positions(&self, resources: &[Resource]) -> BTreeSet<QueuePosition> {
        self.indexes.waiters.conflicts(resources, Mode::Exclusive).map(|(position, _)| position).collect()
    }

    /// An agent's requests in the queue, oldest first.
    pub(crate) fn queued_by(&self, agent: &Name) -> impl Iterator<Item = (QueuePosition, &QueuedRequest)> {
        let all_positions = (agent.clone(), 0)..=(agent.clone(), QueuePosition::MAX);
        self.indexes.positions_by_agent.range(all_positions).map(|(_, position)| (*position, &self.queue[position]))
    }

    pub(crate) fn queue_position(&self, request_key: &str) -> Option<QueuePosition> {
        self.indexes.position_by_request_key.get(request_key).copied()
    }

    /// All that blocks a request: the conflicting leases, and then the conflicting waiters that are ahead of it.
    /// A request that is not in the queue has no `own_position`, and every waiter is ahead of it.
    pub(crate) fn obstacles<'a>(
        &'a self,
        wanted: &'a [Resource],
        mode: Mode,
        own_position: Option<QueuePosition>,
    ) -> impl Iterator<Item = Obstacle<'a>> {
        let leases = self.conflicting_leases(wanted, mode).map(Obstacle::Lease);

        let conflicts = self.indexes.waiters.conflicts(wanted, mode);
        let ahead = conflicts.filter(move |(position, _)| own_position.is_none_or(|own| *position < own));
        let waiters = ahead.map(|(position, resource)| {
            let waiter = &self.queue[&position].waiter;
            Obstacle::Waiter { position, waiter, resource }
        });
        leases.chain(waiters)
    }
}
