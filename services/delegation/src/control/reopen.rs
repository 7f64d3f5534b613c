//! Lets a task continue that has failed, was abandoned, is deferred or held, or waits for a canceled task or a reply.

use crewbus_protocol::{
    Code, Role,
    delegation::{Event, Reopen},
    task::{AttemptOutcome, ChiefAnswer},
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt, record_answer},
    common::{permissions::require_seen_attempt, replies::task_reply, text::truncate_task_text},
    state::Tasks,
};

impl Tasks {
    pub(crate) fn reopen(&self, request: &Reopen, cx: &mut Context) -> Decided {
        let Reopen { id, answer, restart, fence } = request;
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        let task = &entry.task;
        require_seen_attempt(task, *fence)?;

        // A delegator may only have its task go on without a canceled blocker, or without a reply.
        let is_stopped = !task.state.is_open() || task.deferred || !task.held_by.is_empty();
        let needs_chief = is_stopped || task.delegator != *cx.caller_name() || answer.is_some() || *restart;
        if needs_chief && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("only the Chief may reopen {id}; ask with `crewbus escalate`")));
        }

        let answers_submission = entry.review_reason().is_some() && answer.is_some() && !restart;
        if task.open_inquiry().is_some() || answers_submission {
            record_answer(entry, reply_to_open_question(answer.as_ref()), cx)?;
        }
        if *restart {
            end_attempt(entry, Ending::new(AttemptOutcome::Released, "the Chief asked for another try"), cx);
        }
        if is_stopped || !entry.canceled_blockers.is_empty() || *restart {
            let dropped = entry.canceled_blockers.iter().cloned().collect();
            cx.record(Event::TaskReopened { task_id: id.clone(), dropped, answer: answer.clone() });
        }
        task_reply(id)
    }
}

/// The Chief's note serves as the reply, if there is one.
fn reply_to_open_question(answer: Option<&ChiefAnswer>) -> String {
    match answer.and_then(|answer| answer.note.as_deref()) {
        Some(note) if !note.is_empty() => truncate_task_text(note),
        _ => "There is no answer; use your own judgement.".to_owned(),
    }
}
