//! The Chief's changes to what a task is, and to who has it.

use crewbus_protocol::{
    Code, Refusal, ServiceName, TaskId,
    delegation::{Event, Imported, MoveDate, Update},
    limits,
    service_message::ServiceMessage,
    task::{AttemptOutcome, Task, TaskState},
};
use crewbus_replica::Reply;

use crate::{
    Cx, Decided, Tasks,
    adding::check_description,
    attempts::{Ending, end_attempt},
    delegating::limit_time,
    views::{task_reply, task_reply_with_overlaps},
};

impl Tasks {
    pub(crate) fn update_task(&self, update: &Update, cx: Cx) -> Decided {
        let Update { id, title, context, files, after, check, check_command, .. } = update.clone();
        let Update { priority, due, no_due, to, anyone, criteria, .. } = update.clone();
        if (no_due && due.is_some()) || (anyone && to.is_some()) {
            return Err(Refusal::invalid(
                if no_due { "no_due" } else { "anyone" },
                "it contradicts the value given beside it",
            ));
        }
        let entry = self.unfinished(&id, &cx.archive, Code::TaskFinished)?;
        to.iter().try_for_each(|to| crate::rights::require_taker(to, entry.task.scope.as_ref(), cx.crew))?;
        let mut task = entry.task.clone();
        (task.title, task.context) = (title.unwrap_or(task.title), context.or(task.context));
        check_description(&id, &task.title, task.context.as_deref(), check.is_some() && check_command.is_some())?;
        (task.priority, task.criteria) = (priority.unwrap_or(task.priority), criteria.or(task.criteria));
        (task.due, task.files) = (due.or(task.due).filter(|_| !no_due), files.unwrap_or(task.files));
        if check.is_some() || check_command.is_some() {
            (task.check, task.check_command) = (check, check_command);
        }
        if let Some(after) = after {
            task.after = after;
            let mut links = self.links(&[(task.clone(), None)], &cx)?;
            self.refuse_cycle(&links)?;
            task.waits_for = links.remove(&id).unwrap_or_default();
        }
        if anyone || to.is_some() {
            // Whoever the Chief names is able enough.
            (task.to, task.needs) = (to, Vec::new());
        }
        let mut is_displaced = false;
        if task.to != entry.task.to {
            task.chain.pop_if(|last| Some(&*last) == entry.task.to.as_ref() && *last != task.delegator);
            task.chain.extend(task.to.clone());
            limit_time(&mut task, &cx);
            is_displaced = task.to.as_ref().zip(entry.grant()).is_some_and(|(to, (holder, _))| to != holder);
        }
        if is_displaced && task.submission.is_none() {
            end_attempt(entry, Ending::new(AttemptOutcome::Released, "the Chief gave it to someone else"), cx);
        } else if task.files != entry.task.files || !task.waits_for.is_subset(&entry.task.waits_for) {
            end_attempt(entry, Ending::new(AttemptOutcome::Blocked, "the Chief changed what it needs"), cx);
        }
        if task != entry.task {
            self.record_draft((task, entry.plan.clone()), cx);
        }
        task_reply_with_overlaps(&id)
    }

    pub(crate) fn move_date(&self, MoveDate { from, to }: &MoveDate, cx: Cx) -> Decided {
        let entries: Vec<_> =
            self.index.due.iter().filter(|(due, _)| due == from).map(|(_, id)| &self.live[id]).collect();
        for entry in &entries {
            self.record_draft((Task { due: Some(*to), ..entry.task.clone() }, entry.plan.clone()), cx);
        }
        Reply::success(&Imported { updated: entries.len(), ..Imported::default() }).into()
    }

    /// One decision ends the old attempt and begins the new, so no worker can slip in between.
    pub(crate) fn take(&self, id: &TaskId, cx: Cx) -> Decided {
        let entry = self.unfinished(id, &cx.archive, Code::TaskFinished)?;
        let (task, holder) = (&entry.task, cx.caller_name().clone());
        if task.state == TaskState::Claimed && task.holder.as_ref() == Some(&holder) {
            return task_reply(id);
        }
        if task.must_wait() && task.holder.is_none() {
            return Err(
                Code::TaskBlocked.because(format!("{id} cannot start yet; `crewbus why {id}` says what it needs"))
            );
        }
        if let Some(file) = task.files.iter().find(|file| !self.is_free_for(task, file)) {
            return Err(Code::LeaseHeld.because(format!("{id} needs {file}, which another task has until its verdict")));
        }
        if !task.state.is_open() {
            cx.record(Event::TaskReopened { task_id: id.clone(), dropped: Vec::new(), answer: None });
        }
        end_attempt(entry, Ending::new(AttemptOutcome::TakenOver, "the Chief took it over"), cx);
        if !task.files.is_empty() {
            let (task_id, holder, files) = (id.clone(), holder.clone(), task.files.clone());
            cx.send_message(ServiceName::Lease, ServiceMessage::AddFilesToLease { task_id, holder, files });
        }
        let (task_id, fence, ttl_ms) = (id.clone(), self.last_fence.next(), limits::MAX_TTL_MS);
        cx.record(Event::TaskClaimed { task_id, fence, holder, run: None, ttl_ms, role_limits: None });
        task_reply(id)
    }
}
