//! The `tools` audit: every tool that an agent names is published, and at least one is shared between runtimes.

use std::collections::BTreeSet;

use crewbus_protocol::{
    pluralize,
    tools::{ToolListing, ToolStatus},
};
use serde_json::{Value, json};

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 2;

pub fn audit(evidence: &Evidence) -> Audit {
    let unretired = evidence.tools.iter().filter(|listing| listing.status != ToolStatus::Retired);
    let callable: BTreeSet<_> = unretired.map(|listing| listing.tool.tool_id.as_str()).collect();
    let shared_count = callable.iter().filter(|tool_id| runtimes_that_called(tool_id, evidence).len() > 1).count();
    let tool_sets = evidence.agents.iter().flat_map(|defined| &defined.revision.definition.tool_set);
    let named: BTreeSet<_> = tool_sets.map(|tool| tool.id()).collect();

    let mut fixes = Fixes::default();
    if shared_count == 0 {
        fixes.add("call one tool successfully from two runtimes; see `crewbus tool publish`");
    }
    fixes.add_for(named.difference(&callable), |tools| {
        format!("publish {tools}, or remove that from the agents' tool sets")
    });

    let summary = format!("{}, {shared_count} called from two runtimes", pluralize(evidence.tools.len(), "tool"));
    let tools: Vec<_> = evidence.tools.iter().map(|listing| tool_details(listing, evidence)).collect();
    Audit::new("tools", LEVEL, summary, fixes, json!({ "tools": tools }))
}

/// The runtimes from which a tool has been called successfully.
fn runtimes_that_called<'a>(tool_id: &str, evidence: &'a Evidence) -> BTreeSet<&'a str> {
    let mut runtimes = BTreeSet::new();
    for row in &evidence.tool_calls {
        if row.group.tool_id.as_deref() == Some(tool_id)
            && row.calls > row.errors
            && let Some(runtime) = row.group.runtime.as_deref()
            && !runtime.is_empty()
        {
            runtimes.insert(runtime);
        }
    }
    runtimes
}

fn tool_details(listing: &ToolListing, evidence: &Evidence) -> Value {
    json!({
        "tool_id": listing.tool.tool_id,
        "version": listing.tool.version,
        "status": listing.status,
        "runtimes": runtimes_that_called(listing.tool.tool_id.as_str(), evidence),
        "consumed_by": listing.consumed_by,
    })
}
