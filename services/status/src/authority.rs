//! Who may report what. The credential decides which roles a sender may claim in `source`.

use crewbus_protocol::{
    Code, Refusal, Role,
    asp::{AspEvent, Dimension, EventType, Source},
    status::Snapshot,
};
use wildmatch::WildMatch;

use crate::Cx;

/// The lifecycle that an event asks for.
pub fn lifecycle(event: &AspEvent) -> Option<&str> {
    state(event, Dimension::Lifecycle)
}

pub fn state(event: &AspEvent, dimension: Dimension) -> Option<&str> {
    match event.event_type {
        EventType::Heartbeat if matches!(dimension, Dimension::Lifecycle | Dimension::Health) => {
            event.text(dimension.as_str())
        }
        _ => event.text("to").filter(|_| event.dimension() == Some(dimension)),
    }
}

pub fn authorize(event: &AspEvent, cx: &Cx) -> Result<(), Refusal> {
    let (source, me, id) = (event.source.unwrap_or_default(), cx.me(), &event.agent_id);
    if lifecycle(event) == Some("unreachable") || state(event, Dimension::Health) == Some("stalled") {
        let field = if event.event_type == EventType::Heartbeat { "body" } else { "to" };
        return Err(Refusal::invalid(field, "only the server finds an agent unreachable or stalled"));
    }
    let holds = |role| cx.has_role(role) || cx.has_role(Role::Chief);
    let entitled = match source {
        Source::Server => return Err(Refusal::invalid("source", "only the server reports as `server`")),
        Source::Own => {
            id.strip_prefix(me.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
                || cx.crew.agent_ids(me).iter().any(|glob| WildMatch::new(glob).matches(id))
        }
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

/// Changing a governance state takes the rank of whoever set it. Nobody's rank protects `normal`.
pub fn outranks(event: &AspEvent, agent: &Snapshot) -> Result<(), Refusal> {
    let rank = |source| [Source::Guardrail, Source::Operator].iter().position(|ranked| *ranked == source);
    let (state, setter) = (&agent.governance, agent.governance_set_by);
    if state == "normal" || rank(event.source.unwrap_or_default()) >= rank(setter) {
        return Ok(());
    }
    Err(Code::Forbidden
        .because(format!("`{state}` was set by a {setter}, and only that rank or higher may change it; ask the Chief")))
}
