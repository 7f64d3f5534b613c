//! Records what someone says about a task, so that the task shows it.

use crewbus_protocol::{
    delegation::Event,
    limits,
    review::{Note, NoteKind},
    task::Task,
    truncate_to_json_bytes,
};

use crate::Context;

/// Records the caller's words about an unfinished task.
pub(crate) fn record_note(task: &Task, kind: NoteKind, text: &str, cx: &mut Context) {
    let text = truncate_to_json_bytes(text, limits::MAX_TASK_MESSAGE_BYTES);
    let note = Note { kind, by: cx.caller_name().clone(), text, fence: task.fence, at: cx.now.wall };
    cx.record(Event::TaskNoted { task_id: task.id.clone(), note });
}
