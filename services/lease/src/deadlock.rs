//! Refuses a wait that could never end.
//!
//! A waiter depends on the conflicting waiters ahead of it, and on whatever the holders of conflicting leases are
//! waiting for. If those dependencies lead back to a lease of the new waiter's own, nobody in that cycle would ever be
//! served. The search is breadth-first, so the refusal names a shortest cycle.

use std::collections::{BTreeMap, VecDeque, btree_map::Entry};

use crewbus_protocol::{
    Code, Refusal,
    lease::{Lease, Waiter},
};

use crate::state::{LeaseOverlap, Leases, Mode, Obstacle, QueuePosition};

/// One link in a chain of dependencies: `obstacle` blocks `waiter`.
#[derive(Clone, Copy)]
struct Link<'a> {
    waiter: &'a Waiter,
    /// The new waiter has none, since it is not in the queue yet.
    position: Option<QueuePosition>,
    obstacle: Obstacle<'a>,
}

impl Leases {
    pub(crate) fn require_no_deadlock(&self, new_waiter: &Waiter) -> Result<(), Refusal> {
        if self.count_held_by(&new_waiter.agent) == 0 {
            return Ok(());
        }

        // The link by which the search first reached each position.
        let mut reached_by: BTreeMap<QueuePosition, Link> = BTreeMap::new();
        let mut to_visit = VecDeque::from([(new_waiter, None)]);
        while let Some((waiter, position)) = to_visit.pop_front() {
            for obstacle in self.obstacles(&waiter.resources, Mode::from_shared(waiter.shared), position) {
                let link = Link { waiter, position, obstacle };
                let depends_on = match obstacle {
                    Obstacle::Waiter { position, .. } => vec![position],
                    Obstacle::Lease(LeaseOverlap { lease, .. }) => {
                        // The waiter's own task may need only a verdict, which someone else gives.
                        if lease.task_id.is_some() && lease.holder == waiter.agent {
                            continue;
                        }
                        if holds_while_waiting(new_waiter, lease) {
                            return Err(deadlock_refusal(&trace_cycle(link, &reached_by)));
                        }
                        self.waits_that_prolong(lease)
                    }
                };

                for next in depends_on {
                    if let Entry::Vacant(entry) = reached_by.entry(next) {
                        entry.insert(link);
                        to_visit.push_back((&self.queue[&next].waiter, Some(next)));
                    }
                }
            }
        }
        Ok(())
    }

    /// The positions of the requests during which the lease's holder keeps it.
    fn waits_that_prolong(&self, lease: &Lease) -> Vec<QueuePosition> {
        let waits = self.queued_by(&lease.holder).filter(|(_, queued)| holds_while_waiting(&queued.waiter, lease));
        waits.map(|(position, _)| position).collect()
    }
}

/// Whether the lease lasts for as long as this waiter waits. A revoked lease does not, since it will expire. Nor does
/// the lease of another run, since another process can release it.
fn holds_while_waiting(waiter: &Waiter, lease: &Lease) -> bool {
    waiter.agent == lease.holder && !lease.revoked && (lease.task_id.is_some() || lease.run == waiter.run)
}

/// The links from the new waiter to `last`.
fn trace_cycle<'a>(last: Link<'a>, reached_by: &BTreeMap<QueuePosition, Link<'a>>) -> Vec<Link<'a>> {
    let mut cycle = vec![last];
    let mut link = last;
    while let Some(position) = link.position {
        link = reached_by[&position];
        cycle.push(link);
    }
    cycle.reverse();
    cycle
}

fn deadlock_refusal(cycle: &[Link]) -> Refusal {
    let waits = cycle.iter().map(describe_link).collect::<Vec<_>>().join(", ");
    let message = format!("this wait would deadlock: {waits}; release what you hold and ask for it all at once");

    // The list ends with the agent that it begins with.
    let mut agents: Vec<_> = cycle.iter().map(|link| &link.waiter.agent).collect();
    agents.push(&cycle[0].waiter.agent);
    Code::Deadlock.because(message).with_detail("cycle", agents)
}

fn describe_link(link: &Link) -> String {
    let relation = match link.obstacle {
        Obstacle::Lease(_) => "held by",
        Obstacle::Waiter { .. } => "behind",
    };
    format!("{} waits for {} {relation} {}", link.waiter.agent, link.obstacle.resource(), link.obstacle.agent())
}
