//! Changes of governance. A quarantine is enforced by lease and delegation, and counts as enforced once both say so.

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    asp::{AspEvent, EventType, Source},
    service_message::AgentChange,
    status::{Event, SetGovernance},
};
use serde_json::json;

use crate::{
    Cx, Decided, Status,
    agent::{Agent, QUARANTINED},
    authority::is_own,
    ingest::announce,
    not_registered, recorded_snapshot,
};

/// Changing a state takes the rank of whoever set it. Nobody's rank protects `normal`.
fn check_rank(event: &AspEvent, Agent { snapshot, .. }: &Agent, cx: &Cx) -> Result<(), Refusal> {
    let Some(last) = snapshot.governance_history.last().filter(|last| last.to != "normal") else { return Ok(()) };
    let rank = |source| [Source::Guardrail, Source::Operator].iter().position(|ranked| *ranked == source);
    // One token may hold several roles, but not so that an agent can overrule others about itself.
    let is_about_itself =
        is_own(&event.agent_id, cx) && last.by != *cx.caller_name() && !cx.caller_has_role(Role::Chief);
    if rank(event.source.unwrap_or_default()) >= rank(last.source) && !is_about_itself {
        return Ok(());
    }
    let (state, by, source) = (&last.to, &last.by, last.source);
    let message = format!(
        "`{state}` was set by {by} as {source}, and only another of that rank or higher may change it; ask the Chief"
    );
    Err(Code::Forbidden.because(message).with_detail("outranked_by", source))
}

impl Status {
    /// Checks a change of governance, and tells the other services. Any of the crew's names can be governed.
    pub(crate) fn rule(&self, event: &AspEvent, to: &str, cx: Cx) -> Result<(), Refusal> {
        let (id, agent) = (&event.agent_id, self.agents.get(&event.agent_id));
        let name = id.parse::<Name>().ok().filter(|name| cx.crew.is_known(name));
        match (agent, name) {
            (_, Some(name)) if cx.crew.has_role(&name, Role::Chief) => {
                return Err(Code::Forbidden.because("nobody governs the Chief"));
            }
            (Some(agent), _) => check_rank(event, agent, &cx)?,
            (None, Some(_)) => {}
            (None, None) => {
                return Err(id
                    .parse()
                    .ok()
                    .and_then(|name| cx.crew.require_known(&name).err())
                    .unwrap_or(not_registered(id)));
            }
        }
        announce(id, AgentChange::GovernanceChanged(to.to_owned()), cx);
        if to == QUARANTINED && agent.is_none_or(|agent| agent.snapshot.governance != QUARANTINED) {
            announce(id, AgentChange::Quarantined(agent.map_or(0, |agent| agent.quarantines) + 1), cx);
        }
        Ok(())
    }

    pub(crate) fn govern(&self, SetGovernance { agent_id, to, reason }: &SetGovernance, cx: Cx) -> Decided {
        let source = if cx.caller_has_role(Role::Operator) || cx.caller_has_role(Role::Chief) {
            Source::Operator
        } else {
            Source::Guardrail
        };
        let from = self.agents.get(agent_id).map_or("normal", |agent| &agent.snapshot.governance);
        let fields = json!({ "dimension": "governance", "from": from, "to": to, "reason": reason });
        let event = self.make(EventType::StateChange, agent_id, source, fields, &cx);
        self.rule(&event, to.as_str(), cx)?;
        self.record(cx.caller_name().clone(), &event, cx);
        recorded_snapshot(agent_id)
    }

    /// A confirmation of an earlier quarantine says nothing about this one.
    pub(crate) fn confirm(&self, name: Name, serial: u64, service: ServiceName, cx: Cx) {
        if self.agents.get(name.as_str()).is_some_and(|agent| agent.awaits_enforcement() && agent.quarantines == serial)
        {
            cx.record_for(name.clone(), Event::QuarantineConfirmed { agent: name, by: service });
        }
    }
}
