//! Who may report what. The caller's roles decide which `source` it may claim, and the source decides what it may set.

use crewbus_protocol::{
    Code, Refusal, Role,
    asp::{AspEvent, Dimension, EventType, Source},
};
use crewbus_replica::Context;
use wildmatch::WildMatch;

use crate::{
    asp::{CRASHED, STALLED, UNREACHABLE, is_mediated, reported_lifecycle, reported_state, source_of},
    state::Status,
};

/// Refuses an event that the caller may not send.
pub fn authorize(event: &AspEvent, cx: &Context<Status>) -> Result<(), Refusal> {
    if reported_lifecycle(event) == Some(UNREACHABLE) || reported_state(event, Dimension::Health) == Some(STALLED) {
        let field = if event.event_type == EventType::Heartbeat { "body" } else { "to" };
        return Err(Refusal::invalid(field, "only the server sets the states `unreachable` and `stalled`"));
    }

    let source = source_of(event);
    let caller = cx.caller_name();
    if source != Source::Own && cx.crew.is_quarantined(caller) {
        return Err(Code::AgentQuarantined.because(format!("{caller} is quarantined, and reports only for itself")));
    }
    if is_mediated(event) && !(source == Source::Peer && may_act_in_role(Role::Adapter, cx)) {
        return Err(Code::Forbidden.because("only an adapter, as `peer`, reports a floor as `mediated`"));
    }

    require_may_claim_source(source, &event.agent_id, cx)?;
    if !allowed_sources(event).contains(&source) {
        let message = format!(
            "ASP does not let `{source}` report this; `crashed` comes from a supervisor, and an agent's heartbeats \
             from itself"
        );
        return Err(Code::Forbidden.because(message));
    }
    Ok(())
}

/// Whether the caller may report as `self` for this ASP id. It may for its own name, for ids that begin with `NAME:`,
/// and for those that match its token's globs.
pub fn is_callers_id(agent_id: &str, cx: &Context<Status>) -> bool {
    let caller = cx.caller_name();
    if let Some(rest) = agent_id.strip_prefix(caller.as_str())
        && (rest.is_empty() || rest.starts_with(':'))
    {
        return true;
    }
    cx.crew.agent_ids(caller).iter().any(|glob| WildMatch::new(glob).matches(agent_id))
}

/// The Chief may act in any role.
pub fn may_act_in_role(role: Role, cx: &Context<Status>) -> bool {
    cx.caller_has_role(role) || cx.caller_has_role(Role::Chief)
}

fn require_may_claim_source(source: Source, agent_id: &str, cx: &Context<Status>) -> Result<(), Refusal> {
    let is_allowed = match source {
        Source::Server => return Err(Refusal::invalid("source", "only the server reports as `server`")),
        Source::Own => is_callers_id(agent_id, cx),
        Source::Supervisor => may_act_in_role(Role::Supervisor, cx),
        Source::Guardrail => may_act_in_role(Role::Guardrail, cx),
        Source::Operator => may_act_in_role(Role::Operator, cx),
        Source::Peer => true,
    };
    if is_allowed {
        return Ok(());
    }

    let caller = cx.caller_name();
    let flag = if source == Source::Own { "--agent-id GLOB".to_owned() } else { format!("--role {source}") };
    let message = format!(
        "{caller} may not report as `{source}` for {agent_id:?}; the Chief allows it with `crewbus token issue \
         {caller} {flag}`"
    );
    Err(Code::Forbidden.because(message))
}

/// The sources from which ASP accepts such an event.
fn allowed_sources(event: &AspEvent) -> &'static [Source] {
    let reports_crash = reported_lifecycle(event) == Some(CRASHED);
    match (event.event_type, event.dimension()) {
        (EventType::Heartbeat, _) if reports_crash => &[],
        (EventType::FloorChange, _) => &[Source::Own, Source::Supervisor, Source::Peer],
        (_, Some(Dimension::Lifecycle)) if reports_crash => &[Source::Supervisor],
        (_, Some(Dimension::Lifecycle | Dimension::Task)) => &[Source::Own, Source::Supervisor],
        (_, Some(Dimension::Health)) => Source::ALL,
        (_, Some(Dimension::Governance)) => &[Source::Own, Source::Guardrail, Source::Operator],
        (_, None) => &[Source::Own],
    }
}
