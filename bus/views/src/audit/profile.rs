//! Builds the conformance profile: a document that declares the crew's level, and what the crew consists of.

use crewbus_protocol::{prompts::Version, registry::DefinitionReply, tools::ToolListing};
use serde_json::{Value, json};

use super::evidence::Evidence;

pub fn build(evidence: &Evidence, level: u8) -> Value {
    let agents: Vec<_> = evidence.agents.iter().map(agent_entry).collect();
    let tools: Vec<_> = evidence.tools.iter().map(tool_entry).collect();
    let prompts: Vec<_> = evidence.prompts.iter().filter_map(|prompt| prompt.live.as_ref()).map(prompt_entry).collect();
    let evals: Vec<_> = evidence.agents.iter().filter_map(|agent| evals_entry(agent, evidence)).collect();
    let features: Vec<_> = evidence.agents.iter().filter_map(features_entry).collect();
    let mut liveness = json!(evidence.thresholds);
    liveness["state_query"] = json!("crewbus agent list");

    json!({
        "level": level,
        "agents": agents,
        "tools": tools,
        "prompts": prompts,
        "evals": evals,
        "coordination": evidence.policies.policies,
        "features": features,
        "observability": {
            "cost_by_agent_query": "crewbus cost --month last --by agent",
            "correction_rate_by_agent_query": "crewbus decisions stats --by agent,kind",
        },
        "liveness": liveness,
    })
}

fn agent_entry(DefinitionReply { agent, .. }: &DefinitionReply) -> Value {
    json!({ "agent_id": agent.agent_id, "runtime": agent.runtime, "definition_path": agent.definition_path })
}

fn tool_entry(ToolListing { tool, consumed_by, .. }: &ToolListing) -> Value {
    json!({
        "tool_id": tool.tool_id,
        "version": tool.version,
        "tier": tool.tier,
        "auth": tool.auth,
        "consumed_by": consumed_by,
    })
}

fn prompt_entry(live: &Version) -> Value {
    json!({
        "prompt_id": live.prompt_id,
        "current_version": live.version,
        "rollback_threshold": live.rollback_threshold,
    })
}

/// Returns `None` if no suite has tested the agent.
fn evals_entry(defined: &DefinitionReply, evidence: &Evidence) -> Option<Value> {
    let last_run = evidence.eval_runs_of(defined).map(|run| run.started_at).max()?;
    let mut cases = 0;
    let mut passed = 0;
    for run in evidence.eval_runs_of(defined) {
        cases += run.cases;
        passed += run.passed;
    }

    Some(json!({
        "agent_id": defined.agent.agent_id,
        "eval_count": cases,
        "last_run": last_run,
        "pass_rate": passed as f64 / cases as f64,
    }))
}

/// Returns `None` if the agent's definition lists no features.
fn features_entry(defined: &DefinitionReply) -> Option<Value> {
    let features = &defined.revision.definition.features;
    if features.is_empty() {
        return None;
    }
    Some(json!({ "agent_id": defined.agent.agent_id, "features": features }))
}
