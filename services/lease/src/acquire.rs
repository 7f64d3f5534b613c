//! Granting, the fair queue, and waits that could never end.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Code, Name, Refusal, Resource, ServiceName, format_duration,
    lease::{Acquire, DEFAULT_TTL_MS, EditLocation, Event, Lease, LeaseReply, Waiter},
    service_message::ServiceMessage,
};
use crewbus_replica::{Outcome, Reply};

use crate::{Cx, Decided, Leases, Timer, table::Obstacle};

impl Obstacle<'_> {
    pub fn agent_and_resource(&self) -> (&Name, &Resource) {
        match self {
            Self::Lease(lease, resource) => (&lease.holder, resource),
            Self::Waiter(_, waiter, resource) => (&waiter.agent, resource),
        }
    }

    pub fn refusal(&self, cx: Cx) -> Refusal {
        let (holder, resource) = self.agent_and_resource();
        let message = match self {
            Self::Waiter(..) => format!("{holder} is next in line for {resource}; wait your turn or pick other work"),
            Self::Lease(Lease { task_id: Some(task), .. }, _) => {
                format!(
                    "{resource} is leased to {holder} for task {task}, until that has a verdict; wait or pick other \
                     work"
                )
            }
            Self::Lease(lease, _) => {
                let left = format_duration(cx.time_left(&Timer::Lease(lease.fence)).unwrap_or_default());
                let advice =
                    if holder == cx.caller_name() { "renew or release that lease" } else { "wait or pick other work" };
                format!("{resource} is leased to {holder} for {left} more; {advice}")
            }
        };
        Code::LeaseHeld.because(message).with_detail("holder", holder).with_detail("resource", resource)
    }
}

pub(crate) fn distinct(resources: &[Resource]) -> Vec<Resource> {
    let is_first = |(at, resource): &(usize, &Resource)| !resources[..*at].contains(resource);
    resources.iter().enumerate().filter(is_first).map(|(_, resource)| resource.clone()).collect()
}

impl Leases {
    pub(crate) fn acquire(&self, request: &Acquire, made_in: Option<EditLocation>, cx: Cx) -> Decided {
        let run = cx.require_may_start()?;
        if request.resources.iter().any(|resource| resource.is_file()) && !request.shared {
            cx.require_permission(
                crewbus_protocol::definition::Permission::CommitToRepo,
                "change the repository's files",
            )?;
        }
        cx.require_within_quota(
            self.count_held_by(cx.caller_name()),
            |quotas| quotas.leases,
            "leases",
            "release some, or lease a directory",
        )?;
        for entity in request.resources.iter().filter(|resource| !request.shared && !resource.is_file()) {
            self.admit_writer(entity, &cx)?;
        }
        let place = self.place_of(cx.request_key);
        if place
            .is_some_and(|place| self.queue[&place].waiter.run.as_ref().is_some_and(|then| Some(then) != run.as_ref()))
        {
            return Err(Code::StaleFence.because("the run that began this wait is over; ask again"));
        }
        let (resources, shared) = (distinct(&request.resources), request.shared);
        let (agent, since) = (cx.caller_name().clone(), cx.now.wall);
        let Some(obstacle) = self.obstacles(&request.resources, shared, place).next() else {
            let (fence, ttl_ms) = (self.last_fence.next(), Some(request.ttl_ms.unwrap_or(DEFAULT_TTL_MS)));
            let lease = Lease {
                holder: agent,
                resources,
                fence,
                ttl_ms,
                shared,
                since,
                run,
                task_id: None,
                revoked: false,
                place: made_in,
            };
            cx.record(Event::LeaseGranted { lease: lease.clone() });
            place.into_iter().for_each(|place| self.leave_queue(place, true, cx));
            return Reply::success(&LeaseReply { lease }).with_grant(fence).into();
        };
        if !cx.can_wait {
            return Err(obstacle.refusal(cx));
        }
        if let Some(place) = place {
            cx.effects().cancel_timer(Timer::Place(place));
        } else {
            let waiter = Waiter { agent, resources, shared, since, run };
            self.refuse_deadlock(&waiter)?;
            cx.record(Event::LeaseWaitBegan {
                queue_position: self.last_place + 1,
                request_key: cx.request_key.to_owned(),
                waiter,
            });
        }
        Ok(Outcome::Wait(cx.request_key.to_owned()))
    }

    pub(crate) fn leave_queue(&self, place: u64, granted: bool, cx: Cx) {
        let Some(queued) = self.queue.get(&place) else { return };
        for task_id in self.wanted_places.get(&place).into_iter().flatten() {
            cx.send_message(ServiceName::Delegation, ServiceMessage::FilesFreed { task_id: task_id.clone() });
        }
        cx.record_for(&queued.waiter.agent, Event::LeaseWaitEnded { queue_position: place, granted });
    }

    /// A waiter is stuck behind earlier waiters, and behind whatever the holders in its way are waiting for.
    /// If that leads back to a lease of the newcomer's own, nobody in the circle would ever be served.
    fn refuse_deadlock(&self, newcomer: &Waiter) -> Result<(), Refusal> {
        if self.held_by(&newcomer.agent).next().is_none() {
            return Ok(());
        }
        let waiter_at = |place: Option<u64>| place.map_or(newcomer, |place| &self.queue[&place].waiter);
        let mut reached_from: BTreeMap<u64, (Option<u64>, Obstacle)> = BTreeMap::new();
        let mut open = VecDeque::from([None]);
        while let Some(at) = open.pop_front() {
            let waiter = waiter_at(at);
            for obstacle in self.obstacles(&waiter.resources, waiter.shared, at) {
                let next: Vec<u64> = match obstacle {
                    Obstacle::Waiter(place, ..) => vec![place],
                    // A task of one's own may be waiting only for its verdict.
                    Obstacle::Lease(lease, _) if lease.task_id.is_some() && lease.holder == waiter.agent => continue,
                    Obstacle::Lease(lease, _) if waits_while_holding(newcomer, lease) => {
                        let mut steps = vec![(waiter, obstacle)];
                        let mut back = at;
                        while let Some((from, by)) = back.map(|place| reached_from[&place]) {
                            steps.insert(0, (waiter_at(from), by));
                            back = from;
                        }
                        return Err(deadlock(&steps));
                    }
                    Obstacle::Lease(lease, _) => {
                        let stuck = self
                            .places_of(&lease.holder)
                            .filter(|(_, queued)| waits_while_holding(&queued.waiter, lease));
                        stuck.map(|(place, _)| place).collect()
                    }
                };
                for place in next {
                    reached_from.entry(place).or_insert_with(|| {
                        open.push_back(Some(place));
                        (at, obstacle)
                    });
                }
            }
        }
        Ok(())
    }
}

/// A revoked lease ends by itself, and another run's is in other hands.
fn waits_while_holding(waiter: &Waiter, lease: &Lease) -> bool {
    waiter.agent == lease.holder && !lease.revoked && (lease.task_id.is_some() || lease.run == waiter.run)
}

fn deadlock(steps: &[(&Waiter, Obstacle)]) -> Refusal {
    let told = steps.iter().map(|(waiter, obstacle)| {
        let (other, resource) = obstacle.agent_and_resource();
        let how = if matches!(obstacle, Obstacle::Lease(..)) { "held by" } else { "behind" };
        format!("{} waits for {resource} {how} {other}", waiter.agent)
    });
    let cycle: Vec<_> = steps.iter().chain(steps.first()).map(|(waiter, _)| &waiter.agent).collect();
    let told = told.collect::<Vec<_>>().join(", ");
    let message = format!("this wait would deadlock: {told}; release what you hold and ask for it all at once");
    Code::Deadlock.because(message).with_detail("cycle", cycle)
}
