//! Guardrail gaps. A guardrail watches other agents, so when it is unreachable, crashed or stalled, nobody does.

use crewbus_protocol::{Role, status::Event};
use crewbus_replica::{Context, Crew};

use crate::{agent::Agent, state::Status};

pub fn has_gap(agent: &Agent, crew: &Crew) -> bool {
    (agent.is_unreachable_or_crashed() || agent.is_stalled()) && is_guardrail(agent, crew)
}

/// Records a gap if the agent is a guardrail. `state` is the one in which it has stopped watching.
pub fn record_gap_if_guardrail(agent: &Agent, state: &str, cx: &mut Context<Status>) {
    if is_guardrail(agent, cx.crew) {
        cx.record_for(agent.id(), Event::GuardrailGap { state: state.to_owned() });
    }
}

/// Some clients use one token both to report for their agents and to guard them. Those agents are not guardrails. So if
/// a name also has the role `agent`, only the ASP id that equals the name counts as one.
fn is_guardrail(agent: &Agent, crew: &Crew) -> bool {
    let reporter = &agent.snapshot.reported_by;
    if !crew.has_role(reporter, Role::Guardrail) {
        return false;
    }
    !crew.has_role(reporter, Role::Agent) || agent.id() == reporter.as_str()
}
