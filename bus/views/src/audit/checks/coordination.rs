//! The `coordination` audit: agents coordinate through the bus, and every class of entity that they write has a policy.

use serde_json::json;

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 3;

pub fn audit(evidence: &Evidence) -> Audit {
    let policies = &evidence.policies.policies;
    let written_without_policy = evidence.policies.unprotected.iter().filter(|class| class.has_several_writers);
    let unprotected: Vec<_> = written_without_policy.map(|class| &class.entity_class).collect();

    let mut fixes = Fixes::default();
    fixes.require_an_agent(evidence);
    if evidence.coordination_events.is_empty() {
        fixes.add("have an agent take a lease or a task, or write an entity");
    }
    fixes.add_for(&unprotected, |classes| format!("give {classes} a policy, with `crewbus policy set`"));

    let summary = format!("classes of entity: {} with a policy, {} without", policies.len(), unprotected.len());
    let records: Vec<_> = evidence
        .coordination_events
        .iter()
        .map(|event| json!({ "kind": event.kind, "cursor": event.cursor }))
        .collect();
    let details = json!({ "policies": policies, "unprotected": unprotected, "records": records });
    Audit::new("coordination", LEVEL, summary, fixes, details)
}
