//! Lets the Chief take a task over, from its holder if it has one.

use crewbus_protocol::{
    Code, ServiceName, TaskId,
    delegation::Event,
    limits,
    service_message::ServiceMessage,
    task::{AttemptOutcome, TaskState},
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::replies::task_reply,
    state::Tasks,
};

impl Tasks {
    /// One decision ends the old attempt and begins the new one, so no worker can claim the task in between.
    pub(crate) fn take_over(&self, id: &TaskId, cx: &mut Context) -> Decided {
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        let task = &entry.task;
        let holder = cx.caller_name().clone();

        if task.state == TaskState::Claimed && task.holder.as_ref() == Some(&holder) {
            return task_reply(id);
        }
        if task.must_wait() && task.holder.is_none() {
            let message = format!("{id} cannot start yet; `crewbus why {id}` says what it needs");
            return Err(Code::TaskBlocked.because(message));
        }
        if let Some(file) = task.files.iter().find(|file| self.is_held_by_another_task(file, id)) {
            return Err(Code::LeaseHeld.because(format!("{id} needs {file}, which another task has until its verdict")));
        }

        if !task.state.is_open() {
            cx.record(Event::TaskReopened { task_id: id.clone(), dropped: Vec::new(), answer: None });
        }
        end_attempt(entry, Ending::new(AttemptOutcome::TakenOver, "the Chief took it over"), cx);
        if !task.files.is_empty() {
            let files = task.files.clone();
            let message = ServiceMessage::AddFilesToLease { task_id: id.clone(), holder: holder.clone(), files };
            cx.send_message(ServiceName::Lease, message);
        }
        cx.record(Event::TaskClaimed {
            task_id: id.clone(),
            fence: self.last_fence.next(),
            holder,
            run: None,
            ttl_ms: limits::MAX_TTL_MS,
            role_limits: None,
        });
        task_reply(id)
    }
}
