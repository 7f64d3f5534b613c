//! The adapter's copy of a remote agent's task, and how the items of a stream change it.

use a2a::{StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus};
use crewbus_protocol::sha256;
use serde_json::json;

use super::AttemptEnd;
use crate::{
    dialect::old_state_name,
    jobs::outbound::{convert, remote_client::UpdateStream},
};

/// Further artifacts of a stream are left out.
const MAX_ARTIFACTS: usize = 1_000;
const STATUS_DIGEST_CHARS: usize = 16;

/// A task that exists at the remote agent.
pub struct StartedTask {
    pub task: Task,
    /// Its stream, if one is open.
    pub updates: Option<UpdateStream>,
}

/// The task that the first item of a stream describes. If the agent has answered with a message instead, there is no
/// task, and that message is the attempt's result.
pub fn from_first_item(item: StreamResponse) -> Result<Task, AttemptEnd> {
    let mut task = match &item {
        StreamResponse::Message(message) => return Err(AttemptEnd::Completed(convert::message_text(message))),
        StreamResponse::Task(task) => submitted_task(&task.id, &task.context_id),
        StreamResponse::StatusUpdate(update) => submitted_task(&update.task_id, &update.context_id),
        StreamResponse::ArtifactUpdate(update) => submitted_task(&update.task_id, &update.context_id),
    };
    apply_item(&mut task, item);
    Ok(task)
}

pub fn apply_item(task: &mut Task, item: StreamResponse) {
    match item {
        StreamResponse::Task(latest) => *task = latest,
        StreamResponse::Message(_) => {}
        StreamResponse::StatusUpdate(update) => task.status = update.status,
        StreamResponse::ArtifactUpdate(update) => apply_artifact_update(task, update),
    }
}

fn apply_artifact_update(task: &mut Task, update: TaskArtifactUpdateEvent) {
    let artifacts = task.artifacts.get_or_insert_default();
    let artifact = update.artifact;
    match artifacts.iter().rposition(|known| known.artifact_id == artifact.artifact_id) {
        Some(index) if update.append == Some(true) => artifacts[index].parts.extend(artifact.parts),
        Some(index) => artifacts[index] = artifact,
        None if artifacts.len() < MAX_ARTIFACTS => artifacts.push(artifact),
        None => {}
    }
}

/// A task of which only the ids are known.
fn submitted_task(id: &str, context_id: &str) -> Task {
    Task {
        id: id.to_owned(),
        context_id: context_id.to_owned(),
        status: TaskStatus { state: TaskState::Submitted, message: None, timestamp: None },
        artifacts: None,
        history: None,
        metadata: None,
    }
}

/// A digest that tells one of the task's questions from the next. The ledger stores it, so it must not change.
pub fn status_digest(task: &Task) -> String {
    let status = &task.status;
    let message_id = status.message.as_ref().map(|message| &message.message_id);
    // The time is used only when there is no message to go by.
    let timestamp = if status.message.is_none() { status.timestamp } else { None };

    let identity = json!([old_state_name(&status.state), [message_id, convert::status_text(task)], timestamp]);
    sha256(identity.to_string())[..STATUS_DIGEST_CHARS].to_owned()
}
