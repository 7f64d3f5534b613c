//! Converts a crew's task to a message for a remote agent, and that agent's task to text for the bus.

use a2a::{Artifact, Message, Part, PartContent, Role};
use crewbus_protocol::task::{AttemptOutcome, Task};
use serde_json::json;

use crate::parts::part_text;

/// A message about `task`. Its metadata has the task's origin and chain, so that the remote agent's own records lead
/// back to where the work began.
pub fn message_for_remote(text: String, task: &Task) -> Message {
    let origin_task_id = task.origin.as_ref().map_or(&task.id, |origin| &origin.task_id);
    let provenance = json!({ "task_id": task.id, "origin_task_id": origin_task_id, "chain": task.chain });

    let mut message = Message::new(Role::User, vec![Part::text(text)]);
    message.metadata = Some([("crewbus".to_owned(), provenance)].into());
    message
}

/// The text that tells a remote agent what to do.
pub fn brief(task: &Task) -> String {
    let mut sections = vec![task.title.clone()];
    if let Some(context) = &task.context {
        sections.push(context.clone());
    }
    if let Some(criteria) = &task.criteria {
        sections.push(format!("It is done when: {criteria}"));
    }
    for inquiry in &task.inquiries {
        if let Some(answer) = &inquiry.answer {
            sections.push(format!("{}\nAnswer: {answer}", inquiry.question));
        }
    }
    for decision in &task.decisions {
        if let Some(note) = &decision.note {
            sections.push(format!("Note: {note}"));
        }
    }
    if let Some(rejected) = task.history.iter().rfind(|attempt| attempt.outcome == AttemptOutcome::Rejected) {
        sections.push(format!("An earlier result was rejected: {}", rejected.output));
    }
    sections.join("\n\n")
}

/// The result of a completed remote task: its artifacts or, if they have no text, the agent's last message.
pub fn result_text(task: &a2a::Task) -> String {
    let artifacts: Vec<_> = task.artifacts.as_deref().unwrap_or_default().iter().map(artifact_text).collect();
    let text = artifacts.join("\n\n");
    if !text.is_empty() {
        return text;
    }

    let last_in_history = history(task).iter().rfind(|message| message.role == Role::Agent);
    task.status.message.as_ref().or(last_in_history).map(message_text).unwrap_or_default()
}

/// The text of the message in a remote task's status. It is empty if there is no such message.
pub fn status_text(task: &a2a::Task) -> String {
    task.status.message.as_ref().map(message_text).unwrap_or_default()
}

pub fn history(task: &a2a::Task) -> &[Message] {
    task.history.as_deref().unwrap_or_default()
}

pub fn message_text(message: &Message) -> String {
    let texts: Vec<_> = message.parts.iter().map(text_or_placeholder).collect();
    texts.join("\n")
}

/// Adjacent text parts are the pieces of one streamed text, so nothing is put between them.
fn artifact_text(artifact: &Artifact) -> String {
    let is_text = |part: &Part| matches!(part.content, PartContent::Text(_));
    let mut lines = Vec::new();
    for pieces in artifact.parts.chunk_by(|part, next| is_text(part) && is_text(next)) {
        let line: String = pieces.iter().map(text_or_placeholder).collect();
        lines.push(line);
    }
    lines.join("\n")
}

fn text_or_placeholder(part: &Part) -> String {
    part_text(part).unwrap_or_else(|| {
        let name = part.filename.as_deref().unwrap_or("A file");
        format!("[{name} is not text, and was not kept]")
    })
}
