//! Reads from a message's payload whether it carries an action, and whether it reports a conflict.

use std::slice;

use crewbus_protocol::{
    ServiceName,
    mail::{EngSystemMessage, MessageType},
    shorten,
};
use serde_json::Value;

const MAX_CONFLICT_RESOURCES: usize = 20;
const MAX_CONFLICT_RESOURCE_CHARS: usize = 200;

/// A field of the payload that has no typed member of its own. A `null` counts as absent.
pub(crate) fn extra_field<'a>(message: &'a EngSystemMessage, field: &str) -> Option<&'a Value> {
    message.payload.other.get(field).filter(|value| !value.is_null())
}

/// The items of an array, or else the value as the only item.
pub(crate) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => slice::from_ref(value),
    }
}

/// Whether the message is something to say in an Open Floor conversation. Any message to the `ofp` service that has a
/// summary is, whatever its type.
pub(crate) fn is_utterance(message: &EngSystemMessage) -> bool {
    message.payload.summary.is_some() && message.to_agent == ServiceName::Ofp.sender_name()
}

/// Whether the payload has the fields that make a message of this type act.
pub(crate) fn has_action(message: &EngSystemMessage) -> bool {
    if is_utterance(message) {
        return true;
    }
    let payload = &message.payload;
    let has = |field| extra_field(message, field).is_some();
    match message.message_type {
        MessageType::StatusUpdate => has("task_id"),
        MessageType::TaskComplete | MessageType::VerificationRequest => {
            // The commit may be `null`, since a submission need not have one.
            has("task_id") && has("fence") && payload.other.contains_key("commit")
        }
        MessageType::TaskFailed => has("task_id") && has("fence"),
        MessageType::BlockerDetected => has("task_id") && has("blocked_by"),
        MessageType::VerificationResult => has("task_id") && has("fence") && has("passed") && payload.details.is_some(),
        MessageType::ConflictAlert => has("resources"),
        MessageType::Escalation => {
            let has_choice = payload.options.as_ref().is_some_and(|options| options.len() >= 2);
            has("escalation_type") && payload.summary.is_some() && payload.details.is_some() && has_choice
        }
        MessageType::AssumptionFailed => has("assumption_id") || payload.summary.is_some(),
    }
}

/// If the message reports a conflict, the resources that it names, cut to a size that is fit to show.
pub(crate) fn conflict_resources(message: &EngSystemMessage) -> Option<Vec<String>> {
    if message.message_type != MessageType::ConflictAlert || !has_action(message) {
        return None;
    }
    let resources = one_or_many(message.payload.other.get("resources")?);
    let names = resources.iter().filter_map(Value::as_str).take(MAX_CONFLICT_RESOURCES);
    Some(names.map(|name| shorten(name, MAX_CONFLICT_RESOURCE_CHARS)).collect())
}
