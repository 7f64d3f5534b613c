//! The events of the `access`, `registry` and `status` services, in words.

use crewbus_protocol::{
    Name, access,
    asp::{AspEvent, EventType},
    registry, status,
};

use super::{detail_suffix, first_line};
use crate::text::joined;

pub fn describe_access(event: access::Event) -> Option<String> {
    use access::Event::*;

    match event {
        TokenIssued { name, .. } if name.is_enroller() => None,
        TokenIssued { roles, .. } => Some(format!("got a token as {}", joined(roles))),
        TokenRevoked { .. } => Some("had its tokens revoked".to_owned()),
    }
}

pub fn describe_registry(event: registry::Event) -> Option<String> {
    use registry::Event::*;

    let sentence = match event {
        AgentAdded { .. } => "joined the crew".to_owned(),
        AgentUpdated { capabilities, .. } => format!("now has these capabilities: {}", joined(capabilities)),
        AgentAssigned { agent_task: Some(role), .. } => format!("was given the role {}", role.agent_id),
        AgentAssigned { agent_task: None, .. } => "left its role".to_owned(),
        AgentPaused { reason, .. } => format!("was paused{}", detail_suffix(reason.as_deref())),
        AgentResumed { reason, .. } => format!("was resumed{}", detail_suffix(reason.as_deref())),
        AgentDefined { revision, .. } => format!("now has revision {} of its definition", revision.revision),
        AgentLiveness { transition, .. } => format!("is {}: {}", transition.to_state, first_line(&transition.reason)),
        AgentToolsPassed { .. } => "passed its evals, so the changes to its tools take effect".to_owned(),
        AgentToolsRevoked { tools, .. } => format!("lost these tools without evals: {}", joined(tools)),
        AgentToolVersionsHeld { .. } | AgentEvaluated { .. } | ToolUpdateNoted { .. } => return None,
        AgentScheduled { .. } => "is due for a scheduled run".to_owned(),
        ThresholdsSet { .. } => "changed the thresholds for liveness and trust".to_owned(),
        SkillPublished { skill } => format!("published the skill {}", skill.slug),
        ScheduledRunSkipped { .. } | AgentCalibrated { .. } | AgentSeen { .. } => return None,
    };
    Some(sentence)
}

pub fn describe_status(event: status::Event) -> Option<String> {
    use status::Event::*;

    match event {
        // The `delegation` service has an event of its own for the same change.
        StatusChanged { reporter, event } if is_about_bus_task(&reporter, &event) => None,
        StatusChanged { event, .. } => describe_asp_event(&event),
        GuardrailGap { state } => Some(format!("is {state}, so what it guards is unwatched")),
        QuarantineConfirmed { by: service, .. } => Some(format!("is now quarantined in the {service} service")),
        StatusOutOfOrder { .. } | AgentForgotten { .. } | TelemetryCounted { .. } => None,
    }
}

/// Whether this is the bus's own report on one of its tasks. The id of such a task begins with its context's id.
fn is_about_bus_task(reporter: &Name, event: &AspEvent) -> bool {
    let Some(context_id) = event.string_field("contextId") else { return false };
    let Some(task_id) = event.string_field("taskId") else { return false };
    reporter.is_service() && task_id.starts_with(context_id)
}

/// Returns `None` for the heartbeat of an agent that is working normally.
fn describe_asp_event(event: &AspEvent) -> Option<String> {
    let field = |name| event.string_field(name).unwrap_or_default();
    let sentence = match event.event_type {
        EventType::Register => "came online".to_owned(),
        EventType::Deregister => "went offline".to_owned(),
        EventType::Heartbeat => {
            if matches!(field("lifecycle"), "busy" | "idle") && matches!(field("health"), "" | "healthy") {
                return None;
            }
            let states = [event.string_field("lifecycle"), event.string_field("health")];
            format!("is {}", joined(states.into_iter().flatten()))
        }
        EventType::FloorChange => {
            format!("changed its floor state to {} in the conversation {}", field("to"), field("conversationId"))
        }
        EventType::StateChange if field("dimension") == "task" => {
            format!("reports that its task {} is {}", field("taskId"), field("to"))
        }
        EventType::StateChange => format!("is {}", field("to")),
    };
    Some(sentence + &detail_suffix(event.reason.as_deref()))
}
