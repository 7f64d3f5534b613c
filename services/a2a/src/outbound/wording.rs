//! A bus task as a message for a remote agent, and that agent's task as text for the bus.

use a2a::{Artifact, Message, Part, PartContent, StreamResponse, TaskState, TaskStatus};
use crewbus_protocol::task::{AttemptOutcome, Task};
use serde_json::json;

use crate::dialect::{old_state, words};

/// Further ones of a stream are left out.
const ARTIFACTS: usize = 1_000;

/// With the task's provenance, so that the remote agent's own records lead back to where the work began.
pub fn message(text: String, task: &Task) -> Message {
    let origin = task.origin.as_ref().map_or(&task.id, |origin| &origin.task_id);
    let provenance = json!({ "task_id": task.id, "origin_task_id": origin, "chain": task.chain });
    Message {
        metadata: Some([("crewbus".to_owned(), provenance)].into()),
        ..Message::new(a2a::Role::User, vec![Part::text(text)])
    }
}

pub fn brief(task: &Task) -> String {
    let mut sections = Vec::from_iter([task.title.clone()].into_iter().chain(task.context.clone()));
    sections.extend(task.criteria.iter().map(|criteria| format!("It is done when: {criteria}")));
    sections.extend(
        task.inquiries.iter().filter_map(|one| Some(format!("{}\nAnswer: {}", one.question, one.answer.as_ref()?))),
    );
    sections.extend(task.decisions.iter().filter_map(|decision| Some(format!("Note: {}", decision.note.as_ref()?))));
    let rejected = task.history.iter().rfind(|attempt| attempt.outcome == AttemptOutcome::Rejected);
    sections.extend(rejected.map(|attempt| format!("An earlier result was rejected: {}", attempt.output)));
    sections.join("\n\n")
}

pub fn state(task: &a2a::Task) -> String {
    old_state(json!(task.status.state).as_str().unwrap_or_default())
}

fn text_of(part: &Part) -> String {
    words(part)
        .unwrap_or_else(|| format!("[{} is not text, and was not kept]", part.filename.as_deref().unwrap_or("A file")))
}

pub fn said(message: Option<&Message>) -> String {
    message.iter().flat_map(|message| &message.parts).map(text_of).collect::<Vec<_>>().join("\n")
}

/// The pieces of a streamed text are joined as they came.
fn content(Artifact { parts, .. }: &Artifact) -> String {
    let is_text = |part: &Part| matches!(part.content, PartContent::Text(_));
    let runs = parts.chunk_by(|one, next| is_text(one) && is_text(next));
    runs.map(|run| run.iter().map(text_of).collect::<String>()).collect::<Vec<_>>().join("\n")
}

/// Its artifacts or, with none, its last words.
pub fn result(task: &a2a::Task) -> String {
    let last = task.history.iter().flatten().rfind(|message| message.role == a2a::Role::Agent);
    let artifacts = task.artifacts.iter().flatten().map(content).collect::<Vec<_>>().join("\n\n");
    if artifacts.is_empty() { said(task.status.message.as_ref().or(last)) } else { artifacts }
}

/// The task after one more item of its stream. A stream that begins with a message has no task.
pub fn advanced(task: Option<a2a::Task>, item: StreamResponse) -> Result<a2a::Task, Box<Message>> {
    let known = |task: Option<a2a::Task>, id, context_id| {
        let status = TaskStatus { state: TaskState::Submitted, message: None, timestamp: None };
        task.unwrap_or(a2a::Task { id, context_id, status, artifacts: None, history: None, metadata: None })
    };
    match item {
        StreamResponse::Task(task) => Ok(task),
        StreamResponse::Message(message) => task.ok_or(Box::new(message)),
        StreamResponse::StatusUpdate(update) => {
            Ok(a2a::Task { status: update.status, ..known(task, update.task_id, update.context_id) })
        }
        StreamResponse::ArtifactUpdate(update) => {
            let mut task = known(task, update.task_id, update.context_id);
            let (artifacts, new) = (task.artifacts.get_or_insert_default(), update.artifact);
            match artifacts.iter().rposition(|old| old.artifact_id == new.artifact_id) {
                Some(at) if update.append == Some(true) => artifacts[at].parts.extend(new.parts),
                Some(at) => artifacts[at] = new,
                None if artifacts.len() < ARTIFACTS => artifacts.push(new),
                None => {}
            }
            Ok(task)
        }
    }
}
