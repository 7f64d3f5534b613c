//! The verbs by which a holder renews its leases, or checks that it still has them.

use std::slice;

use crewbus_protocol::{
    Fence, Refusal, Resource,
    lease::{Check, Event, Lease, LeaseReply, Renew},
    subject::RUN_HEADER,
};
use crewbus_replica::{Context, Deadline, Outcome, Reply};

use crate::{
    list::first_page,
    refusals::{lease_held, not_held},
    state::{Leases, Obstacle, Timer},
};

impl Leases {
    pub(crate) fn renew(&self, request: &Renew, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let mut lease = self.covering_lease_by_fence(request.fence, &request.resources, cx)?.clone();
        if let Some(recorded_ttl_ms) = lease.ttl_ms {
            // The TTL never shrinks. That is not worth a record, and the lease could end sooner than an earlier renewal
            // promised.
            let ttl_ms = request.ttl_ms.unwrap_or(recorded_ttl_ms).max(recorded_ttl_ms);
            if ttl_ms > recorded_ttl_ms {
                cx.record(Event::LeaseExtended { fence: lease.fence, ttl_ms });
            }
            cx.effects().start_timer(Timer::LeaseExpiry(lease.fence), Deadline::after_ms(ttl_ms));
            lease.ttl_ms = Some(ttl_ms);
        }
        Reply::success(&LeaseReply { lease }).into()
    }

    /// Renews every lease of the caller's run.
    pub(crate) fn renew_all(&self, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let Some(run) = &cx.caller.run else {
            return Err(Refusal::invalid(RUN_HEADER, "this header must name the run whose leases are to be renewed"));
        };
        let is_renewable = |lease: &&Lease| lease.run.as_ref() == Some(run) && !lease.revoked;
        let leases: Vec<_> = self.held_by(cx.caller_name()).filter(is_renewable).collect();

        for lease in &leases {
            if let Some(ttl_ms) = lease.ttl_ms {
                cx.effects().start_timer(Timer::LeaseExpiry(lease.fence), Deadline::after_ms(ttl_ms));
            }
        }
        Reply::success(&first_page(&leases)).into()
    }

    /// Confirms that the caller holds every resource. The reply has the lease that covers the first.
    pub(crate) fn check(&self, request: &Check, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let lease = match request.fence {
            Some(fence) => self.covering_lease_by_fence(fence, &request.resources, cx)?,
            None => {
                let (first, rest) = request.resources.split_first().expect("a request names at least one resource");
                let lease = self.covering_lease(first, cx)?;
                for resource in rest {
                    self.covering_lease(resource, cx)?;
                }
                lease
            }
        };
        Reply::success(&LeaseReply { lease: lease.clone() }).into()
    }

    /// The caller's lease with this fence, which must cover all of the resources.
    fn covering_lease_by_fence(
        &self,
        fence: Fence,
        resources: &[Resource],
        cx: &Context<Self>,
    ) -> Result<&Lease, Refusal> {
        match self.lease_of(cx.caller_name(), fence) {
            Some(lease) if resources.iter().all(|resource| covers(lease, resource)) => Ok(lease),
            _ => Err(not_held(resources)),
        }
    }

    /// Any lease of the caller's that covers the resource. If there is none, the refusal says who else holds it.
    fn covering_lease<'a>(&'a self, resource: &'a Resource, cx: &Context<Self>) -> Result<&'a Lease, Refusal> {
        let resources = slice::from_ref(resource);
        let mut held_by_other = None;
        for overlap in self.overlapping_leases(resources) {
            if overlap.lease.holder != *cx.caller_name() {
                held_by_other = held_by_other.or(Some(overlap));
            } else if covers(overlap.lease, resource) {
                return Ok(overlap.lease);
            }
        }
        match held_by_other {
            Some(overlap) => Err(lease_held(Obstacle::Lease(overlap), cx)),
            None => Err(not_held(resources)),
        }
    }
}

/// Whether the lease gives its holder all of the resource. A revoked lease gives it nothing.
fn covers(lease: &Lease, resource: &Resource) -> bool {
    !lease.revoked && lease.resources.iter().any(|held| held.covers(resource))
}
