//! The refusals that several verbs share.

use crewbus_protocol::{Code, Refusal, Resource, format_duration, lease::Lease, resource::summarize_resources};
use crewbus_replica::Context;

use crate::state::{LeaseOverlap, Leases, Obstacle, Timer};

/// Says what blocks the caller, and what it can do about that.
pub(crate) fn lease_held(obstacle: Obstacle, cx: &Context<Leases>) -> Refusal {
    let holder = obstacle.agent();
    let resource = obstacle.resource();
    let message = match obstacle {
        Obstacle::Waiter { .. } => {
            format!("{holder} is next in line for {resource}; wait your turn or pick other work")
        }
        Obstacle::Lease(overlap) => describe_lease(overlap, cx),
    };
    Code::LeaseHeld.because(message).with_detail("holder", holder).with_detail("resource", resource)
}

fn describe_lease(overlap: LeaseOverlap, cx: &Context<Leases>) -> String {
    let LeaseOverlap { lease, resource } = overlap;
    let holder = &lease.holder;
    if let Some(task_id) = &lease.task_id {
        return format!(
            "{resource} is leased to {holder} for task {task_id}, until that has a verdict; wait or pick other work"
        );
    }

    let time_left = cx.time_left(&Timer::LeaseExpiry(lease.fence)).unwrap_or_default();
    let remedy = if holder == cx.caller_name() { "renew or release that lease" } else { "wait or pick other work" };
    format!("{resource} is leased to {holder} for {} more; {remedy}", format_duration(time_left))
}

/// Says that the caller has no lease on these resources.
pub(crate) fn not_held(resources: &[Resource]) -> Refusal {
    let resources = summarize_resources(resources);
    Code::StaleFence.because(format!("you do not hold {resources}; stop writing to it and acquire it again"))
}

/// Refuses to end the lease on a task's files, which only `delegation` may do.
pub(crate) fn require_not_task_lease(lease: &Lease) -> Result<(), Refusal> {
    let Some(task_id) = &lease.task_id else { return Ok(()) };
    let resources = summarize_resources(&lease.resources);
    let message = format!(
        "{resources} is leased to task {task_id} for as long as its attempt lasts; submit, fail or cancel the task"
    );
    Err(Code::Forbidden.because(message))
}
