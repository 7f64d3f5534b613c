//! Renders an inbound task and its changes as the JSON of A2A 1.0, for replies, streams and push notifications.

use chrono::SecondsFormat;
use crewbus_protocol::a2a::{InboundStatus, InboundTask, Stage, StatusChange};
use serde_json::{Value, json};

use crate::dialect::upgrade_state;

const CALLER_ROLE: &str = "ROLE_USER";
const CREW_ROLE: &str = "ROLE_AGENT";

/// How much of a task to show.
#[derive(Clone, Copy)]
pub struct TaskView {
    /// How many of the latest messages to show. With `None`, all are shown.
    pub history_length: Option<usize>,
    pub includes_artifacts: bool,
}

impl TaskView {
    pub const FULL: Self = Self { history_length: None, includes_artifacts: true };
}

pub fn render_task(task: &InboundTask, view: TaskView) -> Value {
    let latest = task.latest();
    let mut rendered = json!({ "id": task.id, "contextId": task.context_id, "status": render_status(task, latest) });

    if view.includes_artifacts
        && let Some(artifact) = render_artifact(&latest.status)
    {
        rendered["artifacts"] = json!([artifact]);
    }

    let first_shown = task.turns.len().saturating_sub(view.history_length.unwrap_or(usize::MAX));
    let mut history = Vec::new();
    for turn in &task.turns[first_shown..] {
        let role = if turn.is_from_caller { CALLER_ROLE } else { CREW_ROLE };
        history.push(render_message(task, &turn.message_id, role, &turn.text));
    }
    if !history.is_empty() {
        rendered["history"] = history.into();
    }
    rendered
}

/// The stream items that report one change: the result if the task has completed, and then the new status.
pub fn render_updates(task: &InboundTask, change: &StatusChange) -> Vec<Value> {
    let mut items = Vec::new();
    if let Some(artifact) = render_artifact(&change.status) {
        let update =
            json!({ "taskId": task.id, "contextId": task.context_id, "artifact": artifact, "lastChunk": true });
        items.push(json!({ "artifactUpdate": update }));
    }

    let update = json!({ "taskId": task.id, "contextId": task.context_id, "status": render_status(task, change) });
    items.push(json!({ "statusUpdate": update }));
    items
}

fn render_status(task: &InboundTask, change: &StatusChange) -> Value {
    let stage = change.status.stage;
    let timestamp = change.at.to_rfc3339_opts(SecondsFormat::Micros, true);
    let mut status = json!({ "state": upgrade_state(stage.as_str()), "timestamp": timestamp });

    // The text of a completed task is its result, which goes in the artifact instead.
    if stage != Stage::Completed
        && let Some(text) = &change.status.text
    {
        let message_id = format!("{}-{}", task.id, change.revision);
        status["message"] = render_message(task, &message_id, CREW_ROLE, text);
    }
    status
}

fn render_message(task: &InboundTask, message_id: &str, role: &str, text: &str) -> Value {
    json!({
        "messageId": message_id,
        "role": role,
        "parts": [{ "text": text }],
        "taskId": task.id,
        "contextId": task.context_id,
    })
}

/// The task's result. Only a completed task has one.
fn render_artifact(status: &InboundStatus) -> Option<Value> {
    if status.stage != Stage::Completed {
        return None;
    }

    let summary = status.text.as_deref().filter(|text| !text.is_empty()).unwrap_or("Done.");
    let mut parts = vec![json!({ "text": summary })];
    if let Some(commit) = &status.merged {
        parts.push(json!({ "data": { "commit": commit } }));
    }
    let metadata = json!({ "verifiedBy": status.verified_by });
    Some(json!({ "artifactId": "result", "name": "result", "parts": parts, "metadata": metadata }))
}
