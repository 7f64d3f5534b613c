//! The Chief's steering of a running task: sending its agent a message, and stopping it.

use crewbus_protocol::{
    Code, Priority, Refusal,
    delegation::{Event, Stop, Tell},
    json_encoded_len, limits,
    mail::{EngSystemMessage, MessageType, Payload},
    review::NoteKind,
    service_message::Caller,
    task::{AttemptOutcome, TaskState},
};
use serde_json::json;

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{notes::record_note, permissions::require_seen_attempt, replies::task_reply},
    state::Tasks,
};

impl Tasks {
    /// The message is also mailed to the attempt. It is urgent, so that a harness reads it before it ends its turn.
    pub(crate) fn tell(&self, request: &Tell, cx: &mut Context) -> Decided {
        let Tell { id, text, fence } = request;
        let task = &self.require_unfinished(id, &cx.archive, Code::TaskFinished)?.task;
        require_seen_attempt(task, *fence)?;
        if text.trim().is_empty() || json_encoded_len(text) > limits::MAX_TASK_MESSAGE_BYTES {
            return Err(Refusal::invalid("text", format!("write from 1 to {} bytes", limits::MAX_TASK_MESSAGE_BYTES)));
        }
        let Some(holder) = task.holder.clone().filter(|_| task.state == TaskState::Claimed) else {
            let advice = if task.submission.is_some() { "rework" } else { "retry" };
            let message = format!("nobody is working on {id} now; use `crewbus task {advice} {id} --note TEXT`");
            return Err(Code::StaleFence.because(message));
        };

        record_note(task, NoteKind::Message, text, cx);
        let sender = cx.caller_name().clone();
        let payload = Payload::with_summary(text.clone(), json!({ "to_fence": task.fence, Tell::TASK_FIELD: id }));
        let message_id = cx.new_id(&format!("tell {}", cx.request_key));
        let mail =
            EngSystemMessage::new(message_id, cx.now.wall, sender.clone(), holder, MessageType::StatusUpdate, payload);
        cx.forward(Caller::new(sender), &EngSystemMessage { priority: Some(Priority::High), ..mail });
        task_reply(id)
    }

    pub(crate) fn stop(&self, request: &Stop, cx: &mut Context) -> Decided {
        let Stop { id, reason, fence } = request;
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        let task = &entry.task;
        require_seen_attempt(task, *fence)?;
        if task.deferred || !task.state.is_open() {
            return Err(Code::AlreadyDecided.because(format!("{id} has stopped already")));
        }

        record_note(task, NoteKind::Stop, reason.as_deref().unwrap_or_default(), cx);
        cx.record(Event::TaskStopped { task_id: id.clone() });
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, "the Chief has stopped it"), cx);
        task_reply(id)
    }
}
