//! A task as the tools show it to a model. Each text comes with `written_by`, so that the model can tell the user's
//! words from another agent's.

use crewbus_protocol::{
    Resource,
    limits::KIB,
    task::{Attempt, ChiefAnswer, Task},
    truncate_to_json_bytes,
};
use serde_json::{Value, json};

const MAX_SUMMARY_TITLE_BYTES: usize = 200;
/// A harness truncates a tool's result at 25,000 tokens.
const MAX_CONTEXT_BYTES: usize = 32 * KIB;
/// The limit on an attempt's output, a submission's summary and a decision's note.
const MAX_EXCERPT_BYTES: usize = 3 * KIB;

/// The few fields that identify a task and say where it stands.
pub fn task_summary(task: &Task) -> Value {
    without_empty_fields(json!({
        "id": task.id,
        "state": task.state,
        "holder": task.holder,
        "fence": task.fence,
        "to": task.to,
        "written_by": task.delegator.describe_as_author(),
        "title": truncate_to_json_bytes(&task.title, MAX_SUMMARY_TITLE_BYTES),
    }))
}

/// All that an agent needs to do a task or to verify it.
pub fn task_details(task: &Task) -> Value {
    let context = task.context.as_ref().map(|context| truncate_to_json_bytes(context, MAX_CONTEXT_BYTES));
    let files: Vec<_> = task.files.iter().map(Resource::short).collect();
    let decisions: Vec<_> = task.decisions.iter().map(decision_json).collect();
    without_empty_fields(json!({
        "id": task.id,
        "state": task.state,
        "holder": task.holder,
        "fence": task.fence,
        "attempts": task.attempts,
        "written_by": task.delegator.describe_as_author(),
        "title": task.title,
        "criteria": task.criteria,
        "context": context,
        "files": files,
        "check": task.check_command.as_ref().or(task.check.as_ref()),
        "submission": submission_json(task),
        "last_attempt": task.history.last().map(attempt_json),
        "decisions": decisions,
    }))
}

/// Removes an object's nulls and empty lists, which would only cost tokens.
pub fn without_empty_fields(mut object: Value) -> Value {
    let fields = object.as_object_mut().expect("callers pass an object");
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    });
    object
}

fn submission_json(task: &Task) -> Option<Value> {
    let submission = task.submission.as_ref()?;
    let holder = task.holder.as_ref()?;
    Some(json!({
        "commit": submission.commit,
        "written_by": holder.describe_as_author(),
        "summary": submission.summary.as_deref().map(excerpt),
    }))
}

fn attempt_json(attempt: &Attempt) -> Value {
    let author = attempt.verified_by.as_ref().unwrap_or(&attempt.agent);
    json!({
        "outcome": attempt.outcome,
        "commit": attempt.commit,
        "written_by": author.describe_as_author(),
        "output": excerpt(&attempt.output),
    })
}

fn decision_json(answer: &ChiefAnswer) -> Value {
    json!({ "question": answer.question, "the_chief_chose": answer.label, "note": answer.note.as_deref().map(excerpt) })
}

fn excerpt(text: &str) -> String {
    truncate_to_json_bytes(text, MAX_EXCERPT_BYTES)
}
