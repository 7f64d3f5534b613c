//! The `list` verb, which shows the leases in pages, and the front of the queue.

use std::ops::Bound;

use crewbus_protocol::{
    Fence, Name, Refusal,
    lease::{self, Lease, List, Waiter},
    limits,
};
use crewbus_replica::{Outcome, Page, Reply, paginate};

use crate::state::{Leases, QueuePosition};

/// The room for waiters in a reply. Those that do not fit are not listed.
const MAX_LISTED_WAITER_BYTES: usize = 256 * limits::KIB;
/// An upper estimate of a waiter's JSON, without its resources.
const WAITER_OVERHEAD_BYTES: usize = 512;

impl Leases {
    /// Only the first page has waiters.
    pub(crate) fn list(&self, request: &List) -> Result<Outcome<Self>, Refusal> {
        let after = parse_cursor(request.cursor.as_deref())?;
        let page = self.page_of_leases(request, after);
        let waiters = if request.cursor.is_none() { self.first_waiters(request) } else { Vec::new() };
        Reply::success(&lease::Leases { leases: page.items, waiters, cursor: page.cursor }).into()
    }

    fn page_of_leases(&self, request: &List, after: Fence) -> Page<Lease> {
        let fences: Box<dyn Iterator<Item = Fence>> = if request.resources.is_empty() {
            Box::new(self.held.range((Bound::Excluded(after), Bound::Unbounded)).map(|(fence, _)| *fence))
        } else {
            Box::new(self.overlapping_fences(&request.resources).into_iter().filter(|fence| *fence > after))
        };
        let leases = fences.map(|fence| &self.held[&fence]).filter(|lease| matches_holder(request, &lease.holder));
        paginate(leases.map(|lease| (lease.fence, lease.clone())))
    }

    fn first_waiters(&self, request: &List) -> Vec<Waiter> {
        let positions: Box<dyn Iterator<Item = QueuePosition>> = if request.resources.is_empty() {
            Box::new(self.queue.keys().copied())
        } else {
            Box::new(self.overlapping_positions(&request.resources).into_iter())
        };

        let mut waiters = Vec::new();
        let mut total_bytes = 0;
        for position in positions {
            let waiter = &self.queue[&position].waiter;
            if !matches_holder(request, &waiter.agent) {
                continue;
            }
            total_bytes += estimated_bytes(waiter);
            if total_bytes >= MAX_LISTED_WAITER_BYTES {
                break;
            }
            waiters.push(waiter.clone());
        }
        waiters
    }
}

/// A reply with as many of the leases as fit. It has no cursor, since the verbs that use it cannot be continued.
pub(crate) fn first_page(leases: &[&Lease]) -> lease::Leases {
    let page = paginate(leases.iter().map(|&lease| (lease.fence, lease.clone())));
    lease::Leases { leases: page.items, waiters: Vec::new(), cursor: None }
}

/// A cursor is the fence of the last lease on the previous page.
fn parse_cursor(cursor: Option<&str>) -> Result<Fence, Refusal> {
    let Some(cursor) = cursor else { return Ok(Fence(0)) };
    cursor.parse().map(Fence).map_err(|_| Refusal::invalid("cursor", "send back the one that the last page gave"))
}

fn matches_holder(request: &List, agent: &Name) -> bool {
    request.holder.as_ref().is_none_or(|holder| holder == agent)
}

fn estimated_bytes(waiter: &Waiter) -> usize {
    let resource_bytes: usize = waiter.resources.iter().map(|resource| resource.key().len()).sum();
    // Escapes can make a resource longer in JSON.
    WAITER_OVERHEAD_BYTES + 2 * resource_bytes
}
