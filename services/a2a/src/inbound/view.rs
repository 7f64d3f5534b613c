//! A hire, as A2A 1.0 shows a task.

use crewbus_protocol::a2a::{InboundStatus, InboundTask, Stage, StatusChange};
use serde_json::{Value, json};

use crate::dialect::new_state;

fn message(hire: &InboundTask, id: &str, is_callers: bool, text: &str) -> Value {
    let role = if is_callers { "ROLE_USER" } else { "ROLE_AGENT" };
    json!({ "messageId": id, "role": role, "parts": [{ "text": text }], "taskId": hire.id, "contextId": hire.context_id })
}

fn status(hire: &InboundTask, StatusChange { revision, at, status: standing }: &StatusChange) -> Value {
    let timestamp = at.to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    let mut status = json!({ "state": new_state(standing.stage.as_str()), "timestamp": timestamp });
    if let Some(text) = standing.text.as_ref().filter(|_| standing.stage != Stage::Completed) {
        status["message"] = message(hire, &format!("{}-{revision}", hire.id), false, text);
    }
    status
}

fn artifact(InboundStatus { stage, text, merged, verified_by }: &InboundStatus) -> Option<Value> {
    let mut parts = vec![json!({ "text": text.as_deref().filter(|text| !text.is_empty()).unwrap_or("Done.") })];
    parts.extend(merged.iter().map(|commit| json!({ "data": { "commit": commit } })));
    let metadata = json!({ "verifiedBy": verified_by });
    (*stage == Stage::Completed)
        .then(|| json!({ "artifactId": "result", "name": "result", "parts": parts, "metadata": metadata }))
}

pub fn task(hire: &InboundTask, history: Option<usize>, has_artifacts: bool) -> Value {
    let mut task = json!({ "id": hire.id, "contextId": hire.context_id, "status": status(hire, hire.latest()) });
    if let Some(artifact) = artifact(&hire.latest().status).filter(|_| has_artifacts) {
        task["artifacts"] = json!([artifact]);
    }
    let turns = &hire.turns[hire.turns.len().saturating_sub(history.unwrap_or(usize::MAX))..];
    if !turns.is_empty() {
        task["history"] =
            turns.iter().map(|turn| message(hire, &turn.message_id, turn.is_from_caller, &turn.text)).collect();
    }
    task
}

/// The items of a stream that tell of one change.
pub fn updates(hire: &InboundTask, change: &StatusChange) -> Vec<Value> {
    let (id, context) = (&hire.id, &hire.context_id);
    let result = artifact(&change.status).map(
        |artifact| json!({ "artifactUpdate": { "taskId": id, "contextId": context, "artifact": artifact, "lastChunk": true } }),
    );
    let status = json!({ "statusUpdate": { "taskId": id, "contextId": context, "status": status(hire, change) } });
    result.into_iter().chain([status]).collect()
}
