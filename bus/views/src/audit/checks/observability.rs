//! The `observability` audit: decisions are recorded and marked, and every agent's tokens are counted and priced.

use crewbus_protocol::{Name, pluralize};
use serde_json::json;

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 3;

pub fn audit(evidence: &Evidence) -> Audit {
    let mut decisions = 0;
    let mut marks = 0;
    for row in &evidence.decisions_by_agent {
        decisions += row.counts.decisions;
        marks += row.counts.marks();
    }
    let with_tokens = evidence.agents_where(|defined| has_reported_tokens(&defined.agent.agent_id, evidence));
    let deciding_without_tokens = evidence.agents_where(|defined| {
        defined.agent.last_decision_at.is_some() && !has_reported_tokens(&defined.agent.agent_id, evidence)
    });
    let unpriced_rows = evidence.costs_by_agent.iter().filter(|row| row.unpriced_tokens > 0);
    let with_unpriced_tokens = unpriced_rows.filter_map(|row| row.group.agent_id.as_ref());

    let mut fixes = Fixes::default();
    if marks <= 0 {
        fixes.add("have a decision recorded and marked; see `crewbus decisions`");
    }
    fixes.add_for(deciding_without_tokens, |agents| {
        format!("report the tokens of {agents}; see `crewbus usage record`")
    });
    fixes.add_for(with_unpriced_tokens, |agents| {
        format!("give a price to the models of {agents}, with `crewbus price set`")
    });

    let decisions = pluralize(decisions as usize, "decision");
    let summary = format!("{decisions}, {marks} marked; tokens of {}", pluralize(with_tokens.len(), "agent"));
    let details =
        json!({ "cost_by_agent": evidence.costs_by_agent, "corrections_by_agent": evidence.decisions_by_agent });
    Audit::new("observability", LEVEL, summary, fixes, details)
}

fn has_reported_tokens(agent: &Name, evidence: &Evidence) -> bool {
    let mut rows = evidence.costs_by_agent.iter();
    rows.any(|row| row.group.agent_id.as_deref() == Some(agent.as_str()) && row.tokens.total() > 0)
}
