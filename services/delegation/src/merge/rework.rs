//! Sends a task's change back to a worker, with the Chief's comments.
//!
//! A done task first has to leave its stack. That takes a replay, which also finds the tasks that are built on it.

use crewbus_protocol::{
    Code, Refusal,
    delegation::{Event, Rework},
    limits,
    review::ReworkRequest,
    task::{AttemptOutcome, Commit, ShippingState, Task},
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt, prompt_marks},
    common::{author::keep_for_author, replies::task_reply},
    state::Tasks,
};

impl Tasks {
    pub(crate) fn rework(&self, request: &Rework, cx: &mut Context) -> Decided {
        let id = &request.id;
        let task = self.find_task(id, &cx.archive)?;
        let commit = require_change_to_rework(&task)?;
        if request.commit.as_ref().is_some_and(|read| Some(read) != task.reviewed_commit()) {
            return Err(Code::StaleFence.because(format!("{id} has changed since you read it; read it again")));
        }
        let rework = ReworkRequest {
            fence: task.latest_fence().expect("a change comes from an attempt"),
            commit: commit.clone(),
            note: request.note.clone().filter(|note| !note.trim().is_empty()),
            comments: request.comments.clone(),
            at: cx.now.wall,
        };
        validate_comments(&rework)?;

        let Some(entry) = self.live.get(id) else {
            let stack = self.stack_with(&task).ok_or_else(|| has_left_its_stack(&task))?;
            cx.record(Event::TaskReworkRequested { task_id: id.clone(), stack: Some(stack), rework });
            prompt_marks::withdraw_acceptance(&task, cx);
            return task_reply(id);
        };
        let ending = Ending::new(AttemptOutcome::Returned, ReworkRequest::REASON).with_verifier(cx.caller_name());
        end_attempt(entry, ending, cx);
        cx.record(Event::TaskReworkRequested { task_id: id.clone(), stack: None, rework });
        prompt_marks::mark_submission_sent_back(&task, cx);
        if let Some(author) = &task.holder {
            keep_for_author(&task, author, cx);
        }
        task_reply(id)
    }
}

/// The commit that has the task's change, if that can still be sent back.
fn require_change_to_rework(task: &Task) -> Result<&Commit, Refusal> {
    let id = &task.id;
    if let Some(commit) = task.submission.as_ref().and_then(|submission| submission.commit.as_ref()) {
        return Ok(commit);
    }
    let Some(merge) = &task.merged else {
        let advice = if task.state.is_open() { "use `crewbus task retry --note`" } else { "add a new task" };
        return Err(Code::StaleFence.because(format!("{id} is {}, with no change to send back; {advice}", task.state)));
    };
    match task.shipping {
        Some(ShippingState::Rework) => Err(Code::AlreadyDecided.because(format!("{id} is being sent back already"))),
        // Without it the base fails, so the stack could not be replayed.
        Some(ShippingState::Unshipped) if task.is_base_repair() => {
            Err(Code::Forbidden.because(format!("{id} repairs the base; revert it, or add a task that improves on it")))
        }
        Some(ShippingState::Unshipped) => Ok(&merge.commit),
        _ => Err(has_left_its_stack(task)),
    }
}

fn has_left_its_stack(task: &Task) -> Refusal {
    Code::TaskFinished.because(format!("{} has been shipped or taken out; add a new task instead", task.id))
}

fn validate_comments(rework: &ReworkRequest) -> Result<(), Refusal> {
    if rework.note.is_none() && rework.comments.is_empty() {
        return Err(Refusal::invalid("note", "say what should change"));
    }
    let bytes = serde_json::to_vec(rework).expect("comments are plain data").len();
    if bytes > limits::MAX_REWORK_BYTES {
        let message =
            format!("the comments take {bytes} bytes, and one rework has room for {}", limits::MAX_REWORK_BYTES);
        return Err(Code::TooLarge.because(message));
    }
    Ok(())
}
