//! Makes a task wait for other tasks, or for the Chief's decision on an escalation.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Refusal, ServiceName, TaskId,
    delegation::{Block, Event, Unblock},
    limits,
    task::{AttemptOutcome, Task},
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{permissions::require_may_block, replies::task_reply},
    state::{BlockersByTask, Tasks},
};

impl Tasks {
    pub(crate) fn block(&self, request: &Block, cx: &mut Context) -> Decided {
        let Block { id, blocked_by, escalation_id } = request;
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        require_may_block(entry, cx)?;
        if escalation_id.is_some() {
            require_from_escalation_service(cx)?;
        } else if blocked_by.is_empty() {
            return Err(Refusal::invalid("blocked_by", "name a task to wait for"));
        }

        let mut blockers = BTreeSet::new();
        for blocker in blocked_by {
            if self.must_wait_for(blocker, cx)? {
                blockers.insert(blocker.clone());
            }
        }
        self.require_may_add_blockers(&entry.task, &blockers)?;

        let reason = if escalation_id.is_some() {
            "it waits for the Chief's decision".to_owned()
        } else if let Some(blocker) = blockers.first() {
            format!("it waits for {blocker}")
        } else {
            // All the tasks that it names are done already.
            return task_reply(id);
        };
        let blocked_by = Vec::from_iter(blockers);
        cx.record(Event::TaskBlocked { task_id: id.clone(), blocked_by, escalation_id: *escalation_id });
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, reason), cx);
        task_reply(id)
    }

    /// Refuses further blockers that would be too many, or would close a cycle.
    fn require_may_add_blockers(&self, task: &Task, blockers: &BTreeSet<TaskId>) -> Result<(), Refusal> {
        let current_count = task.after.len().max(task.waits_for.len()) + task.questions.len();
        if current_count + blockers.len() > limits::MAX_BLOCKERS {
            let message = format!("a task has at most {} blockers; split it up", limits::MAX_BLOCKERS);
            return Err(Code::TooLarge.because(message));
        }

        let all_blockers = blockers.union(&task.waits_for).cloned().collect();
        self.require_no_cycle(&BlockersByTask::from([(task.id.clone(), all_blockers)]))
    }

    pub(crate) fn unblock(&self, request: &Unblock, cx: &mut Context) -> Decided {
        let Unblock { id, escalation_id, answer } = request;
        require_from_escalation_service(cx)?;

        let is_waiting = self.live.get(id).is_some_and(|entry| entry.task.questions.contains(escalation_id));
        if is_waiting {
            let answer = answer.clone();
            cx.record(Event::TaskAnswered { task_id: id.clone(), escalation_id: *escalation_id, answer });
        }
        task_reply(id)
    }
}

fn require_from_escalation_service(cx: &Context) -> Result<(), Refusal> {
    if cx.forwarded_by == Some(ServiceName::Escalation) {
        return Ok(());
    }
    Err(Refusal::invalid("escalation_id", "only the escalation service sets this; escalate with a task_id instead"))
}
