//! Who may report what. The credential decides which roles a sender may claim in `source`.

use crewbus_protocol::{
    Code, Refusal, Role,
    asp::{AspEvent, Dimension, EventType, Source},
};
use wildmatch::WildMatch;

use crate::{Cx, agent::is_mediated};

/// The lifecycle that an event asks for.
pub fn lifecycle(event: &AspEvent) -> Option<&str> {
    state(event, Dimension::Lifecycle)
}

pub fn state(event: &AspEvent, dimension: Dimension) -> Option<&str> {
    match event.event_type {
        EventType::Heartbeat if matches!(dimension, Dimension::Lifecycle | Dimension::Health) => {
            event.string_field(dimension.as_str())
        }
        _ => event.string_field("to").filter(|_| event.dimension() == Some(dimension)),
    }
}

/// Whether the caller reports as `self` for this id.
pub fn is_own(id: &str, cx: &Cx) -> bool {
    id.strip_prefix(cx.caller_name().as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
        || cx.crew.agent_ids(cx.caller_name()).iter().any(|glob| WildMatch::new(glob).matches(id))
}

pub fn authorize(event: &AspEvent, cx: &Cx) -> Result<(), Refusal> {
    let (source, me, id) = (event.source.unwrap_or_default(), cx.caller_name(), &event.agent_id);
    if lifecycle(event) == Some("unreachable") || state(event, Dimension::Health) == Some("stalled") {
        let field = if event.event_type == EventType::Heartbeat { "body" } else { "to" };
        return Err(Refusal::invalid(field, "only the server finds an agent unreachable or stalled"));
    }
    if source != Source::Own && cx.crew.is_quarantined(me) {
        return Err(Code::AgentQuarantined.because(format!("{me} is quarantined, and reports only for itself")));
    }
    let holds = |role| cx.caller_has_role(role) || cx.caller_has_role(Role::Chief);
    if is_mediated(event) && !(source == Source::Peer && holds(Role::Adapter)) {
        return Err(Code::Forbidden.because("only an adapter, as `peer`, reports a floor as `mediated`"));
    }
    let entitled = match source {
        Source::Server => return Err(Refusal::invalid("source", "only the server reports as `server`")),
        Source::Own => is_own(id, cx),
        Source::Supervisor => holds(Role::Supervisor),
        Source::Guardrail => holds(Role::Guardrail),
        Source::Operator => holds(Role::Operator),
        Source::Peer => true,
    };
    if !entitled {
        let cure = if source == Source::Own { "--agent-id GLOB".to_owned() } else { format!("--role {source}") };
        let message = format!(
            "{me} may not report as `{source}` for {id:?}; the Chief allows it with `crewbus token issue {me} {cure}`"
        );
        return Err(Code::Forbidden.because(message));
    }
    let allowed: &[Source] = match (event.event_type, event.dimension()) {
        _ if lifecycle(event) == Some("crashed") && event.event_type == EventType::Heartbeat => &[],
        (EventType::FloorChange, _) => &[Source::Own, Source::Supervisor, Source::Peer],
        (_, Some(Dimension::Lifecycle)) if lifecycle(event) == Some("crashed") => &[Source::Supervisor],
        (_, Some(Dimension::Lifecycle | Dimension::Task)) => &[Source::Own, Source::Supervisor],
        (_, Some(Dimension::Health)) => Source::ALL,
        (_, Some(Dimension::Governance)) => &[Source::Own, Source::Guardrail, Source::Operator],
        (_, None) => &[Source::Own],
    };
    match allowed.contains(&source) {
        true => Ok(()),
        false => Err(Code::Forbidden.because(format!(
            "ASP does not let `{source}` report this; `crashed` comes from a supervisor, and an agent's heartbeats \
             from itself"
        ))),
    }
}
