//! What a holder does with a lease: renew it, check it, release it. And the list of them.

use std::{collections::BTreeSet, ops::Bound};

use crewbus_protocol::{
    Code, Fence, Refusal, Resource, ServiceName,
    lease::{self, Check, EndReason, Event, ForceRelease, Lease, LeaseReply, List, Release, Renew, Waiter},
    limits,
    resource::summarize_resources,
    service_message::ServiceMessage,
};
use crewbus_replica::{Deadline, Reply, paginate};

use crate::{Cx, Decided, Leases, Timer, table::Obstacle};

fn not_held(resources: &[Resource]) -> Refusal {
    Code::StaleFence
        .because(format!("you do not hold {}; stop writing to it and acquire it again", summarize_resources(resources)))
}

pub(crate) fn belongs_to_task(lease: &Lease) -> Result<(), Refusal> {
    let Some(task) = &lease.task_id else { return Ok(()) };
    Err(Code::Forbidden.because(format!(
        "{} is leased to task {task} for as long as its attempt lasts; submit, fail or cancel the task",
        summarize_resources(&lease.resources)
    )))
}

fn covers(lease: &Lease, resource: &Resource) -> bool {
    !lease.revoked && lease.resources.iter().any(|held| held.covers(resource))
}

impl Leases {
    pub(crate) fn own(&self, fence: Fence, cx: &Cx) -> Option<&Lease> {
        self.held.get(&fence).filter(|lease| lease.holder == *cx.caller_name())
    }

    fn covering(&self, fence: Fence, resources: &[Resource], cx: &Cx) -> Result<&Lease, Refusal> {
        let lease = self.own(fence, cx).filter(|lease| resources.iter().all(|resource| covers(lease, resource)));
        lease.ok_or_else(|| not_held(resources))
    }

    pub(crate) fn renew(&self, request: &Renew, cx: Cx) -> Decided {
        let mut lease = self.covering(request.fence, &request.resources, &cx)?.clone();
        if let Some(recorded) = lease.ttl_ms {
            // A shorter countdown is not worth a record, and could end before an earlier renewal said it would.
            let ttl_ms = request.ttl_ms.unwrap_or(recorded).max(recorded);
            if ttl_ms > recorded {
                cx.record(Event::LeaseExtended { fence: lease.fence, ttl_ms });
            }
            cx.effects().start_timer(Timer::Lease(lease.fence), Deadline::after_ms(ttl_ms));
            lease.ttl_ms = Some(ttl_ms);
        }
        Reply::success(&LeaseReply { lease }).into()
    }

    pub(crate) fn keep(&self, cx: Cx) -> Decided {
        let Some(run) = cx.caller.run.clone() else {
            return Err(Refusal::invalid("Crewbus-Run", "this header must name the run whose leases are to be kept"));
        };
        let live = |lease: &&Lease| lease.run.as_ref() == Some(&run) && !lease.revoked;
        let leases: Vec<_> = self.held_by(cx.caller_name()).filter(live).collect();
        for (fence, ttl_ms) in leases.iter().filter_map(|lease| Some((lease.fence, lease.ttl_ms?))) {
            cx.effects().start_timer(Timer::Lease(fence), Deadline::after_ms(ttl_ms));
        }
        let crewbus_replica::Page { items: leases, .. } =
            paginate(leases.into_iter().map(|lease| (lease.fence, lease.clone())));
        Reply::success(&lease::Leases { leases, waiters: Vec::new(), cursor: None }).into()
    }

    pub(crate) fn check(&self, request: &Check, cx: Cx) -> Decided {
        let mut found = request.fence.map(|fence| self.covering(fence, &request.resources, &cx)).transpose()?;
        for one in request.resources.chunks(1).filter(|_| request.fence.is_none()) {
            let against = || self.leases_against(one, false);
            let own = against().find(|(lease, _)| lease.holder == *cx.caller_name() && covers(lease, &one[0]));
            match (own, against().find(|(lease, _)| lease.holder != *cx.caller_name())) {
                (Some((lease, _)), _) => found = found.or(Some(lease)),
                (None, Some((lease, resource))) => return Err(Obstacle::Lease(lease, resource).refusal(cx)),
                (None, None) => return Err(not_held(one)),
            }
        }
        Reply::success(&LeaseReply { lease: found.expect("a request names at least one resource").clone() }).into()
    }

    pub(crate) fn release(&self, request: &Release, cx: Cx) -> Decided {
        let lease = self.own(request.fence, &cx).ok_or_else(|| not_held(&request.resources))?;
        belongs_to_task(lease)?;
        let is_among = |resource: &Resource, among: &[Resource]| among.iter().any(|other| other.is_same(resource));
        if let Some(stranger) = request.resources.iter().find(|named| !is_among(named, &lease.resources)) {
            let (fence, held) = (lease.fence, summarize_resources(&lease.resources));
            return Err(Code::StaleFence
                .because(format!("lease {fence} is on {held}, not {stranger}; release it as it was acquired")));
        }
        let resources: Vec<_> =
            lease.resources.iter().filter(|held| is_among(held, &request.resources)).cloned().collect();
        self.end(lease, resources.clone(), EndReason::Released, cx);
        Reply::success(&LeaseReply { lease: Lease { resources, ..lease.clone() } }).into()
    }

    pub(crate) fn force(&self, request: &ForceRelease, cx: Cx) -> Decided {
        let leases: Vec<_> = self.overlapping(&request.resources).iter().map(|fence| &self.held[fence]).collect();
        for lease in &leases {
            belongs_to_task(lease)?;
            self.end(lease, lease.resources.clone(), EndReason::Forced, cx);
        }
        let crewbus_replica::Page { items: leases, .. } =
            paginate(leases.into_iter().map(|lease| (lease.fence, lease.clone())));
        Reply::success(&lease::Leases { leases, waiters: Vec::new(), cursor: None }).into()
    }

    pub(crate) fn end(&self, lease: &Lease, resources: Vec<Resource>, how: EndReason, cx: Cx) {
        let fence = lease.fence;
        for task_id in self.wanted_leases.get(&fence).into_iter().flatten() {
            cx.send_message(ServiceName::Delegation, ServiceMessage::FilesFreed { task_id: task_id.clone() });
        }
        let event = match how {
            EndReason::Expired => Event::LeaseExpired { fence, resources },
            how => Event::LeaseReleased { fence, resources, how },
        };
        cx.record_for(&lease.holder, event);
    }

    pub(crate) fn overlapping(&self, resources: &[Resource]) -> BTreeSet<Fence> {
        self.leases_against(resources, false).map(|(lease, _)| lease.fence).collect()
    }

    /// The first page also has the head of the queue.
    pub(crate) fn list(&self, request: &List) -> Decided {
        const WAITERS_BYTES: usize = 256 * limits::KIB;
        let after = request.cursor.as_deref().map_or(Ok(0), str::parse).map(Fence);
        let after = after.map_err(|_| Refusal::invalid("cursor", "send back the one that the last page gave"))?;
        let (fences, places): (Box<dyn Iterator<Item = Fence>>, Box<dyn Iterator<Item = u64>>) =
            match &request.resources[..] {
                [] => (
                    Box::new(self.held.range((Bound::Excluded(after), Bound::Unbounded)).map(|(fence, _)| *fence)),
                    Box::new(self.queue.keys().copied()),
                ),
                some => (
                    Box::new(self.overlapping(some).into_iter().filter(|fence| *fence > after)),
                    Box::new(self.places_overlapping(some).into_iter()),
                ),
            };
        let is_asked_for = |name: &_| request.holder.as_ref().is_none_or(|holder| holder == name);
        let leases = fences.map(|fence| &self.held[&fence]).filter(|lease| is_asked_for(&lease.holder));
        let crewbus_replica::Page { items: leases, cursor } =
            paginate(leases.map(|lease| (lease.fence, lease.clone())));
        let waiters = places.map(|place| &self.queue[&place].waiter).filter(|waiter| is_asked_for(&waiter.agent));
        let mut bytes = if request.cursor.is_none() { 0 } else { WAITERS_BYTES };
        let fits = |waiter: &&Waiter| {
            bytes += 512 + waiter.resources.iter().map(|resource| 2 * resource.key().len()).sum::<usize>();
            bytes < WAITERS_BYTES
        };
        let waiters = waiters.take_while(fits).cloned().collect();
        Reply::success(&lease::Leases { leases, waiters, cursor }).into()
    }
}
