//! The events of the `lease` service, which also stores entities, in words.

use crewbus_protocol::{
    lease::{EndReason, Event},
    resource::summarize_resources,
};

use crate::text::lease_term;

pub fn describe(event: Event) -> Option<String> {
    use Event::*;

    let sentence = match event {
        LeaseGranted { lease } => {
            format!("leased {} for {}", summarize_resources(&lease.resources), lease_term(&lease))
        }
        LeaseGrew { resources, .. } => format!("also leased {}", summarize_resources(&resources)),
        LeaseExtended { fence, ttl_ms } => format!("extended the TTL of lease {fence} to {ttl_ms} ms"),
        LeaseRevoked { fence, reason } => format!("can no longer renew lease {fence}: {reason}"),
        LeaseReleased { resources, how, .. } => {
            let resources = summarize_resources(&resources);
            match how {
                EndReason::Left => format!("released {resources}, leaving its edits unmerged"),
                EndReason::Forced => format!("was forced to release {resources}"),
                _ => format!("released {resources}"),
            }
        }
        LeaseExpired { resources, .. } => format!("let its lease on {} run out", summarize_resources(&resources)),
        LeaseWaitBegan { waiter, .. } => format!("waits in line for {}", summarize_resources(&waiter.resources)),
        LeaseWaitEnded { granted: false, .. } => "stopped waiting for a lease".to_owned(),

        PolicySet { policy } => format!("set the policy of {} to {}", policy.entity_class, policy.policy),
        EntityWritten { entity, revision, .. } => format!("wrote revision {revision} of {entity}"),
        EntityConflict { entity, read, .. } => {
            format!("could not write {entity}, which has changed since revision {read}")
        }
        EntityProposed { proposal } => format!("made proposal {} for {}", proposal.id, proposal.entity),
        EntityResolved { entity, proposal, accepted: true, .. } => format!("accepted proposal {proposal} for {entity}"),
        EntityResolved { entity, proposal, .. } => format!("rejected proposal {proposal} for {entity}"),

        LedgerRestored { .. } | LeasePlaced { .. } | LeaseWaitEnded { .. } | LeaseWanted { .. } => return None,
    };
    Some(sentence)
}
