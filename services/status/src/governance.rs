//! Changes of an agent's governance state, such as a quarantine.
//!
//! The `lease` and `delegation` services enforce a quarantine. It counts as enforced once both have confirmed it.

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    asp::{AspEvent, EventType, Source},
    service_message::AgentChange,
    status::{Event, SetGovernance},
};
use crewbus_replica::{Context, Outcome};
use serde_json::json;

use crate::{
    agent::Agent,
    announce::announce,
    asp::{NORMAL, QUARANTINED, source_of},
    authorize::{is_callers_id, may_act_in_role},
    query::recorded_snapshot_reply,
    state::{Status, not_registered},
};

impl Status {
    /// Makes the ASP event for the caller, with the highest-ranking source that the caller may use.
    pub(crate) fn set_governance(
        &self,
        request: &SetGovernance,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let SetGovernance { agent_id, to, reason } = request;
        let source = if may_act_in_role(Role::Operator, cx) { Source::Operator } else { Source::Guardrail };
        let from = self.agents.get(agent_id).map_or(NORMAL, |agent| &agent.snapshot.governance);
        let fields = json!({ "dimension": "governance", "from": from, "to": to, "reason": reason });
        let event = self.new_event(EventType::StateChange, agent_id, source, fields, cx);

        self.accept_governance_change(&event, to.as_str(), cx)?;
        self.record_from_caller(&event, cx);
        recorded_snapshot_reply(agent_id).into()
    }

    /// Checks that the caller may make the change, and announces it. It does not record the event.
    pub(crate) fn accept_governance_change(
        &self,
        event: &AspEvent,
        to: &str,
        cx: &mut Context<Self>,
    ) -> Result<(), Refusal> {
        let agent_id = &event.agent_id;
        let agent = self.agents.get(agent_id);
        require_may_govern(event, agent, cx)?;

        announce(agent_id, AgentChange::GovernanceChanged(to.to_owned()), cx);
        if to == QUARANTINED && !agent.is_some_and(Agent::is_quarantined) {
            let serial = agent.map_or(0, |agent| agent.quarantine_count) + 1;
            announce(agent_id, AgentChange::Quarantined(serial), cx);
        }
        Ok(())
    }

    /// Records a service's confirmation, unless it is for an earlier quarantine than the current one.
    pub(crate) fn on_quarantine_enforced(&self, name: Name, serial: u64, by: ServiceName, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(name.as_str()) else { return };
        if agent.awaits_enforcement() && agent.quarantine_count == serial {
            cx.record_for(agent.id(), Event::QuarantineConfirmed { agent: name, by });
        }
    }
}

/// Any registered ASP id can be governed, and so can a crew member that has never registered. The Chief cannot.
fn require_may_govern(event: &AspEvent, agent: Option<&Agent>, cx: &Context<Status>) -> Result<(), Refusal> {
    let name = event.agent_id.parse::<Name>().ok();
    if let Some(name) = &name
        && cx.crew.is_known(name)
        && cx.crew.has_role(name, Role::Chief)
    {
        return Err(Code::Forbidden.because("the Chief's governance state cannot be changed"));
    }

    match (agent, &name) {
        (Some(agent), _) => require_sufficient_rank(event, agent, cx),
        (None, Some(name)) => cx.crew.require_known(name),
        (None, None) => Err(not_registered(&event.agent_id)),
    }
}

/// To change a state, the caller needs at least the rank of whoever set it. Any rank may change `normal`.
fn require_sufficient_rank(event: &AspEvent, agent: &Agent, cx: &Context<Status>) -> Result<(), Refusal> {
    let Some(current) = agent.snapshot.governance_history.last() else { return Ok(()) };
    if current.to == NORMAL {
        return Ok(());
    }

    // A token may have several roles, but that must not let an agent overrule what others have decided about it.
    let overrules_others_about_itself =
        is_callers_id(&event.agent_id, cx) && current.by != *cx.caller_name() && !cx.caller_has_role(Role::Chief);
    if rank(source_of(event)) >= rank(current.source) && !overrules_others_about_itself {
        return Ok(());
    }

    let message = format!(
        "`{}` was set by {} as {}, and only another of that rank or higher may change it; ask the Chief",
        current.to, current.by, current.source
    );
    Err(Code::Forbidden.because(message).with_detail("outranked_by", current.source))
}

fn rank(source: Source) -> u8 {
    match source {
        Source::Operator => 2,
        Source::Guardrail => 1,
        Source::Own | Source::Supervisor | Source::Peer | Source::Server => 0,
    }
}
