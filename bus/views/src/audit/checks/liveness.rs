//! The `liveness` audit: each agent reached its state by allowed transitions, and no disabled agent is still spending.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    ledger::LoggedEvent,
    liveness::{Liveness, Transition},
    pluralize,
};
use serde_json::json;

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 3;

/// What the ledger's liveness events add up to.
#[derive(Default)]
struct History<'a> {
    last_transition_by_agent: BTreeMap<&'a str, Transition>,
    /// The cursors of the transitions that the rules do not allow.
    invalid_cursors: Vec<&'a str>,
}

pub fn audit(evidence: &Evidence) -> Audit {
    let History { last_transition_by_agent, invalid_cursors } = replay(&evidence.liveness_events);

    let mut in_unrecorded_state = Vec::new();
    for agent in &evidence.registered {
        if let Some(last) = last_transition_by_agent.get(agent.agent_id.as_str())
            && last.to_state != agent.liveness
        {
            in_unrecorded_state.push(&agent.agent_id);
        }
    }

    // Only spending since an agent was last disabled counts, and only if it is still disabled.
    let mut spending_while_disabled = BTreeSet::new();
    for event in &evidence.usage_while_disabled_events {
        if let Some(last) = last_transition_by_agent.get(event.agent_id.as_str())
            && last.to_state == Liveness::Disabled
            && last.timestamp <= event.ts
        {
            spending_while_disabled.insert(&event.agent_id);
        }
    }

    let mut fixes = Fixes::default();
    fixes.require_an_agent(evidence);
    fixes.add_for(&invalid_cursors, |cursors| {
        format!("the records at {cursors} are not allowed transitions; run `crewbus ledger verify`")
    });
    fixes.add_for(in_unrecorded_state, |agents| {
        format!("the state of {agents} differs from its last recorded transition; run the audit again")
    });
    fixes.add_for(&spending_while_disabled, |agents| {
        format!("stop {agents} from spending while disabled, and then enable or retire it")
    });

    let states: BTreeMap<_, _> = evidence.registered.iter().map(|agent| (&agent.agent_id, agent.liveness)).collect();
    let transition_count = evidence.liveness_events.len();
    let summary = format!("{}, {}", pluralize(states.len(), "state"), pluralize(transition_count, "transition"));
    let details = json!({
        "states": states,
        "transitions": transition_count,
        "unlawful": invalid_cursors,
        "spending_while_disabled": spending_while_disabled,
    });
    Audit::new("liveness", LEVEL, summary, fixes, details)
}

fn replay(events: &[LoggedEvent]) -> History<'_> {
    let mut history = History::default();
    for event in events {
        // A newer bus may record a transition that this program cannot read.
        let Ok(transition) = serde_json::from_value::<Transition>(json!(event)) else { continue };
        let previous = history.last_transition_by_agent.get(event.agent_id.as_str());
        if !is_allowed(&transition, previous) {
            history.invalid_cursors.push(&event.cursor);
        }
        history.last_transition_by_agent.insert(&event.agent_id, transition);
    }
    history
}

fn is_allowed(transition: &Transition, previous: Option<&Transition>) -> bool {
    // An agent's earliest records may have been archived, so its first transition here can start from any state.
    let continues_previous = previous.is_none_or(|previous| previous.to_state == transition.from_state);
    let follows_rules = transition.trigger.next_state(transition.from_state) == Some(transition.to_state);
    let lacks_reviewer = transition.trigger.requires_person() && transition.reviewer.is_none();
    continues_previous && follows_rules && !lacks_reviewer
}
