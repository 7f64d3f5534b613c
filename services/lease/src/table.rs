//! Who holds what and who waits, and how each event changes that.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Fence, Name, Resource, TaskId,
    lease::{Event, Lease, Waiter},
    resource::ResourceIndex,
};
use crewbus_replica::{Deadline, Effects};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Timer, edits::Changes, entities::Entities};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leases {
    pub(crate) held: BTreeMap<Fence, Lease>,
    /// Waiters by their place, which gives the order of service.
    pub(crate) queue: BTreeMap<u64, Queued>,
    pub(crate) last_fence: Fence,
    pub(crate) last_place: u64,
    /// The tasks to tell when a lease, or a waiter, is out of their way.
    pub(crate) wanted_leases: BTreeMap<Fence, BTreeSet<TaskId>>,
    pub(crate) wanted_places: BTreeMap<u64, BTreeSet<TaskId>>,
    pub(crate) entities: Entities,
    pub(crate) unmerged: Changes,
    #[serde(skip)]
    index: Indexes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queued {
    pub ticket: String,
    pub waiter: Waiter,
}

#[derive(Debug, Default, PartialEq)]
struct Indexes {
    leases: ByMode<Fence>,
    waiters: ByMode<u64>,
    by_holder: HashMap<Name, BTreeSet<Fence>>,
    by_waiter: BTreeSet<(Name, u64)>,
    by_task: BTreeMap<TaskId, Fence>,
    by_ticket: BTreeMap<String, u64>,
}

/// Kept apart so that a shared request never looks at the other shared ones.
#[derive(Debug, Default, PartialEq)]
struct ByMode<Id> {
    exclusive: ResourceIndex<Id>,
    shared: ResourceIndex<Id>,
}

impl<Id: Ord + Copy> ByMode<Id> {
    fn mode(&mut self, shared: bool) -> &mut ResourceIndex<Id> {
        if shared { &mut self.shared } else { &mut self.exclusive }
    }

    fn conflicts<'a>(&'a self, wanted: &'a [Resource], shared: bool) -> impl Iterator<Item = (Id, &'a Resource)> {
        let also_shared = self.shared.overlapping(if shared { &[] } else { wanted });
        self.exclusive.overlapping(wanted).chain(also_shared).map(|(id, resource)| (*id, resource))
    }
}

/// What stands between a request and its grant.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle<'a> {
    Lease(&'a Lease, &'a Resource),
    Waiter(u64, &'a Waiter, &'a Resource),
}

impl Leases {
    pub(crate) fn leases_against<'a>(
        &'a self,
        wanted: &'a [Resource],
        shared: bool,
    ) -> impl Iterator<Item = (&'a Lease, &'a Resource)> {
        self.index.leases.conflicts(wanted, shared).map(|(fence, resource)| (&self.held[&fence], resource))
    }

    pub(crate) fn places_overlapping(&self, resources: &[Resource]) -> BTreeSet<u64> {
        self.index.waiters.conflicts(resources, false).map(|(place, _)| place).collect()
    }

    /// The conflicting leases, and then the conflicting waiters who came before `place`.
    pub(crate) fn obstacles<'a>(
        &'a self,
        wanted: &'a [Resource],
        shared: bool,
        place: Option<u64>,
    ) -> impl Iterator<Item = Obstacle<'a>> {
        let earlier =
            self.index.waiters.conflicts(wanted, shared).filter(move |(other, _)| place.is_none_or(|own| *other < own));
        let waiters = earlier.map(|(other, resource)| Obstacle::Waiter(other, &self.queue[&other].waiter, resource));
        self.leases_against(wanted, shared).map(|(lease, resource)| Obstacle::Lease(lease, resource)).chain(waiters)
    }

    pub(crate) fn held_by(&self, name: &Name) -> impl Iterator<Item = &Lease> {
        self.index.by_holder.get(name).into_iter().flatten().map(|fence| &self.held[fence])
    }

    pub(crate) fn count_held_by(&self, name: &Name) -> usize {
        self.index.by_holder.get(name).map_or(0, BTreeSet::len)
    }

    pub(crate) fn places_of(&self, name: &Name) -> impl Iterator<Item = (u64, &Queued)> {
        let places = self.index.by_waiter.range((name.clone(), 0)..=(name.clone(), u64::MAX));
        places.map(|(_, place)| (*place, &self.queue[place]))
    }

    pub(crate) fn place_of(&self, ticket: &str) -> Option<u64> {
        self.index.by_ticket.get(ticket).copied()
    }

    pub(crate) fn of_task(&self, task_id: &TaskId) -> Option<&Lease> {
        self.index.by_task.get(task_id).map(|fence| &self.held[fence])
    }

    pub(crate) fn record(&mut self, event: &Event, effects: &mut Effects<Timer>) {
        match event {
            Event::LeaseGranted { lease } => {
                assert!(lease.fence > self.last_fence, "fences only grow");
                self.last_fence = lease.fence;
                self.index.add_lease(lease);
                self.held.insert(lease.fence, lease.clone());
                if let Some(ttl_ms) = lease.ttl_ms {
                    effects.start_timer(Timer::Lease(lease.fence), Deadline::after_ms(ttl_ms));
                }
            }
            Event::LedgerRestored { last_fence } => self.last_fence = self.last_fence.max(*last_fence),
            Event::LeaseExtended { fence, ttl_ms } => self.lease_mut(fence).ttl_ms = Some(*ttl_ms),
            Event::LeaseGrew { fence, resources } => {
                let lease = self.held.get_mut(fence).expect("only a held lease grows");
                self.index.remove_lease(lease);
                lease.resources.extend(resources.iter().cloned());
                self.index.add_lease(lease);
            }
            Event::LeasePlaced { fence, place } => self.lease_mut(fence).place = Some(place.clone()),
            Event::LeaseRevoked { fence, .. } => self.lease_mut(fence).revoked = true,
            Event::LeaseReleased { fence, resources, .. } | Event::LeaseExpired { fence, resources } => {
                let mut lease = self.held.remove(fence).expect("only a held lease ends");
                self.index.remove_lease(&lease);
                self.wanted_leases.remove(fence);
                lease.resources.retain(|resource| !resources.contains(resource));
                if lease.resources.is_empty() {
                    effects.cancel_timer(Timer::Lease(*fence));
                } else {
                    self.index.add_lease(&lease);
                    self.held.insert(*fence, lease);
                }
                self.wake_next(resources, effects);
            }
            Event::LeaseWaitBegan { queue_position: place, request_key: ticket, waiter } => {
                let queued = Queued { ticket: ticket.clone(), waiter: waiter.clone() };
                self.last_place = *place;
                self.index.add_waiter(*place, &queued);
                self.queue.insert(*place, queued);
            }
            Event::LeaseWaitEnded { queue_position: place, granted } => {
                let Queued { ticket, waiter } = self.queue.remove(place).expect("only a waiter leaves the queue");
                self.index.waiters.mode(waiter.shared).remove(place, &waiter.resources);
                self.index.by_waiter.remove(&(waiter.agent, *place));
                self.index.by_ticket.remove(&ticket);
                self.wanted_places.remove(place);
                effects.cancel_timer(Timer::Place(*place));
                // Its lease stands in the way of all who stood behind it.
                if !granted {
                    self.wake_next(&waiter.resources, effects);
                }
            }
            Event::LeaseWanted { task_id, fence, queue_position: place } => {
                let tasks = fence.map(|fence| self.wanted_leases.entry(fence).or_default());
                let tasks = tasks.or(place.map(|place| self.wanted_places.entry(place).or_default()));
                tasks.expect("a want names its obstacle").insert(task_id.clone());
            }
            Event::PolicySet { .. }
            | Event::EntityWritten { .. }
            | Event::EntityConflict { .. }
            | Event::EntityProposed { .. }
            | Event::EntityResolved { .. } => {}
        }
    }

    fn lease_mut(&mut self, fence: &Fence) -> &mut Lease {
        self.held.get_mut(fence).expect("only a held lease changes")
    }

    /// Wakes the waiters whose turn has come now that `freed` is.
    fn wake_next(&self, freed: &[Resource], effects: &mut Effects<Timer>) {
        // Of those who want the very same resource to themselves, the first stands in the way of the rest.
        let ByMode { exclusive, shared } = &self.index.waiters;
        let firsts = exclusive.owners_of(freed).filter_map(|(_, places)| places.first());
        for place in firsts.chain(shared.overlapping(freed).map(|(place, _)| place)).copied().collect::<BTreeSet<_>>() {
            let Queued { ticket, waiter } = &self.queue[&place];
            if self.obstacles(&waiter.resources, waiter.shared, Some(place)).next().is_none() {
                effects.wake_waiters(ticket.clone());
            }
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.held.values().for_each(|lease| self.index.add_lease(lease));
        self.queue.iter().for_each(|(place, queued)| self.index.add_waiter(*place, queued));
    }
}

impl Indexes {
    fn add_lease(&mut self, lease: &Lease) {
        self.leases.mode(lease.shared).insert(&lease.fence, &lease.resources);
        self.by_holder.entry(lease.holder.clone()).or_default().insert(lease.fence);
        self.by_task.extend(lease.task_id.clone().map(|task_id| (task_id, lease.fence)));
    }

    fn remove_lease(&mut self, lease: &Lease) {
        self.leases.mode(lease.shared).remove(&lease.fence, &lease.resources);
        if self.by_holder.get_mut(&lease.holder).is_some_and(|fences| fences.remove(&lease.fence) && fences.is_empty())
        {
            self.by_holder.remove(&lease.holder);
        }
        if let Some(task_id) = &lease.task_id {
            self.by_task.remove(task_id);
        }
    }

    fn add_waiter(&mut self, place: u64, Queued { ticket, waiter }: &Queued) {
        self.waiters.mode(waiter.shared).insert(&place, &waiter.resources);
        self.by_waiter.insert((waiter.agent.clone(), place));
        self.by_ticket.insert(ticket.clone(), place);
    }
}
