//! How each event changes the leases and the queue.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Fence, Resource, Timestamp,
    lease::{Event, Lease},
};
use crewbus_replica::{Deadline, Effects};

use super::{Leases, Mode, QueuePosition, QueuedRequest, Timer};

impl Leases {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.entities.apply(event, at);
        // This must see a lease before the event removes it.
        self.unmerged.apply(event, &self.held);

        match event {
            Event::LeaseGranted { lease } => self.add_lease(lease, effects),
            Event::LedgerRestored { last_fence } => self.last_fence = self.last_fence.max(*last_fence),
            Event::LeaseExtended { fence, ttl_ms } => self.lease_mut(*fence).ttl_ms = Some(*ttl_ms),
            Event::LeaseGrew { fence, resources } => self.add_resources(*fence, resources),
            Event::LeasePlaced { fence, place } => self.lease_mut(*fence).place = Some(place.clone()),
            Event::LeaseRevoked { fence, .. } => self.lease_mut(*fence).revoked = true,
            Event::LeaseReleased { fence, resources, .. } | Event::LeaseExpired { fence, resources } => {
                self.remove_resources(*fence, resources, effects);
                self.wake_unblocked_waiters(resources, effects);
            }
            Event::LeaseWaitBegan { queue_position, request_key, waiter } => {
                let queued = QueuedRequest { request_key: request_key.clone(), waiter: waiter.clone() };
                self.enqueue(*queue_position, queued);
            }
            Event::LeaseWaitEnded { queue_position, granted } => {
                let queued = self.dequeue(*queue_position, effects);
                // If it was granted, its lease now blocks everyone who was waiting behind it.
                if !granted {
                    self.wake_unblocked_waiters(&queued.waiter.resources, effects);
                }
            }
            Event::LeaseWanted { task_id, fence, queue_position } => {
                let blocked_tasks = match (fence, queue_position) {
                    (Some(fence), _) => self.tasks_blocked_by_lease.entry(*fence).or_default(),
                    (None, Some(position)) => self.tasks_blocked_by_waiter.entry(*position).or_default(),
                    (None, None) => panic!("a task is blocked by a lease or by a waiter"),
                };
                blocked_tasks.insert(task_id.clone());
            }
            Event::PolicySet { .. }
            | Event::EntityWritten { .. }
            | Event::EntityConflict { .. }
            | Event::EntityProposed { .. }
            | Event::EntityResolved { .. } => {}
        }
    }

    /// Fills the indexes, which a snapshot leaves empty.
    pub(crate) fn index_all(&mut self) {
        for lease in self.held.values() {
            self.indexes.add_lease(lease);
        }
        for (position, queued) in &self.queue {
            self.indexes.add_waiter(*position, queued);
        }
    }

    fn lease_mut(&mut self, fence: Fence) -> &mut Lease {
        self.held.get_mut(&fence).expect("only a held lease changes")
    }

    fn add_lease(&mut self, lease: &Lease, effects: &mut Effects<Timer>) {
        assert!(lease.fence > self.last_fence, "fences only grow");
        self.last_fence = lease.fence;
        self.indexes.add_lease(lease);
        self.held.insert(lease.fence, lease.clone());
        if let Some(ttl_ms) = lease.ttl_ms {
            effects.start_timer(Timer::LeaseExpiry(lease.fence), Deadline::after_ms(ttl_ms));
        }
    }

    fn add_resources(&mut self, fence: Fence, resources: &[Resource]) {
        let lease = self.held.get_mut(&fence).expect("only a held lease grows");
        self.indexes.remove_lease(lease);
        lease.resources.extend_from_slice(resources);
        self.indexes.add_lease(lease);
    }

    /// The lease ends if it has no resources left.
    fn remove_resources(&mut self, fence: Fence, resources: &[Resource], effects: &mut Effects<Timer>) {
        let mut lease = self.held.remove(&fence).expect("only a held lease ends");
        self.indexes.remove_lease(&lease);
        self.tasks_blocked_by_lease.remove(&fence);

        lease.resources.retain(|resource| !resources.contains(resource));
        if lease.resources.is_empty() {
            effects.cancel_timer(Timer::LeaseExpiry(fence));
        } else {
            self.indexes.add_lease(&lease);
            self.held.insert(fence, lease);
        }
    }

    fn enqueue(&mut self, position: QueuePosition, queued: QueuedRequest) {
        self.last_queue_position = position;
        self.indexes.add_waiter(position, &queued);
        self.queue.insert(position, queued);
    }

    fn dequeue(&mut self, position: QueuePosition, effects: &mut Effects<Timer>) -> QueuedRequest {
        let queued = self.queue.remove(&position).expect("only a waiter leaves the queue");
        self.indexes.remove_waiter(position, &queued);
        self.tasks_blocked_by_waiter.remove(&position);
        effects.cancel_timer(Timer::WaiterReturn(position));
        queued
    }

    /// Wakes the waiters that nothing blocks any longer, now that these resources are free.
    fn wake_unblocked_waiters(&self, freed: &[Resource], effects: &mut Effects<Timer>) {
        let mut candidates = BTreeSet::new();
        for (_, positions) in self.indexes.waiters.exclusive.owners_of(freed) {
            // Of the exclusive waiters for the very same resource, the first blocks the rest.
            if let Some(first) = positions.first() {
                candidates.insert(*first);
            }
        }
        for (position, _) in self.indexes.waiters.shared.overlapping(freed) {
            candidates.insert(*position);
        }

        for position in candidates {
            let QueuedRequest { request_key, waiter } = &self.queue[&position];
            let mut obstacles = self.obstacles(&waiter.resources, Mode::from_shared(waiter.shared), Some(position));
            if obstacles.next().is_none() {
                effects.wake_waiters(request_key.clone());
            }
        }
    }
}
