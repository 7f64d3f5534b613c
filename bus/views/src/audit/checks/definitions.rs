//! The `definitions` audit: every agent is defined in a file.

use crewbus_protocol::{pluralize, registry::DefinitionReply};
use serde_json::{Value, json};

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 1;

pub fn audit(evidence: &Evidence) -> Audit {
    let without_file = evidence.agents_where(|defined| defined.agent.definition_path.is_none());

    let mut fixes = Fixes::default();
    fixes.require_an_agent(evidence);
    fixes.add_for(&without_file, |agents| format!("apply a file for {agents}; `crewbus agent export NAME` writes one"));

    let total = evidence.agents.len();
    let summary = format!("{} of {} defined in a file", total - without_file.len(), pluralize(total, "agent"));
    let agents: Vec<_> = evidence.agents.iter().map(agent_details).collect();
    Audit::new("definitions", LEVEL, summary, fixes, json!({ "agents": agents }))
}

fn agent_details(DefinitionReply { agent, .. }: &DefinitionReply) -> Value {
    json!({
        "agent_id": agent.agent_id,
        "definition_path": agent.definition_path,
        "format": agent.format,
        "revision": agent.revision,
    })
}
