//! The Chief's edits to existing tasks.

use crewbus_protocol::{
    Code, Name, Refusal,
    delegation::{Event, Imported, MoveDate, Update},
    task::{AttemptOutcome, Task},
    verification::Concern,
};
use crewbus_replica::Reply;

use super::{
    chain::set_default_deadline,
    draft::{Draft, validate_description},
};
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{
        permissions::{require_assignable, require_seen_attempt},
        replies::task_reply_with_overlaps,
    },
    state::{Entry, Tasks},
};

impl Tasks {
    pub(crate) fn update(&self, request: &Update, cx: &mut Context) -> Decided {
        require_no_contradiction(request)?;
        let id = &request.id;
        let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
        require_seen_attempt(&entry.task, request.fence)?;
        if let Some(to) = &request.to {
            require_assignable(to, entry.task.scope.as_ref(), cx.crew)?;
        }

        let mut task = entry.task.clone();
        set_simple_fields(&mut task, request);
        validate_description(&task)?;
        if let Some(after) = &request.after {
            task.after = after.clone();
            self.recompute_blockers(&mut task, cx)?;
        }
        if request.anyone || request.to.is_some() {
            reassign(&mut task, request.to.as_ref(), cx);
            self.assign_repository(&mut task, cx)?;
        }

        if let Some(ending) = ending_for_edit(entry, &task) {
            end_attempt(entry, ending, cx);
        } else if request.changes_tests == Some(true) && is_held_for_its_tests(&entry.task) {
            let evidence = "it may change existing tests".to_owned();
            cx.record(Event::TaskApproved { task_id: id.clone(), by: cx.caller_name().clone(), evidence });
        }
        if task != entry.task {
            self.record_draft(Draft { task, plan_hash: entry.plan_hash.clone() }, cx);
        }
        task_reply_with_overlaps(id)
    }

    /// Sets what the task waits for, after its `after` list has changed.
    fn recompute_blockers(&self, task: &mut Task, cx: &Context) -> Result<(), Refusal> {
        let draft = Draft { task: task.clone(), plan_hash: None };
        let mut blockers = self.proposed_blockers(&[draft], cx)?;
        self.require_no_cycle(&blockers)?;
        task.waits_for = blockers.remove(&task.id).unwrap_or_default();
        Ok(())
    }

    pub(crate) fn move_date(&self, request: &MoveDate, cx: &mut Context) -> Decided {
        let mut updated = 0;
        for (due, id) in &self.index.by_due_date {
            if *due == request.from {
                let entry = &self.live[id];
                let task = Task { due: Some(request.to), ..entry.task.clone() };
                self.record_draft(Draft { task, plan_hash: entry.plan_hash.clone() }, cx);
                updated += 1;
            }
        }
        Reply::success(&Imported { updated, ..Imported::default() }).into()
    }
}

fn require_no_contradiction(request: &Update) -> Result<(), Refusal> {
    if (request.no_due && request.due.is_some()) || (request.anyone && request.to.is_some()) {
        let field = if request.no_due { "no_due" } else { "anyone" };
        return Err(Refusal::invalid(field, "it contradicts the value given beside it"));
    }
    Ok(())
}

/// Copies the fields that the request gives, apart from the blockers and the agent.
fn set_simple_fields(task: &mut Task, request: &Update) {
    if let Some(title) = &request.title {
        task.title = title.clone();
    }
    if let Some(context) = &request.context {
        task.context = Some(context.clone());
    }
    if let Some(criteria) = &request.criteria {
        task.criteria = Some(criteria.clone());
    }
    if let Some(priority) = request.priority {
        task.priority = priority;
    }
    if let Some(changes_tests) = request.changes_tests {
        task.changes_tests = changes_tests;
    }
    if let Some(files) = &request.files {
        task.files = files.clone();
        task.named_files = None;
    }
    if request.no_due || request.due.is_some() {
        task.due = request.due;
    }
    // Either kind of check replaces the other.
    if request.check.is_some() || request.check_command.is_some() {
        task.check = request.check.clone();
        task.check_command = request.check_command.clone();
    }
}

/// Gives the task to one agent or, with `None`, to anyone.
fn reassign(task: &mut Task, to: Option<&Name>, cx: &Context) {
    // The Chief's choice overrides the capabilities that the task asked for.
    task.needs = Vec::new();
    if task.to.as_ref() == to {
        return;
    }

    // The chain ends with the agent that the task is for, unless that agent added the task for itself.
    let ends_with_old_agent = task.chain.last().is_some_and(|last| Some(last) == task.to.as_ref());
    if ends_with_old_agent && task.chain.last() != Some(&task.delegator) {
        task.chain.pop();
    }
    if let Some(to) = to {
        task.chain.push(to.clone());
    }
    task.to = to.cloned();
    set_default_deadline(task, cx);
}

/// Ends the attempt under way, without counting it, if the update gives the task another agent, other files or a new
/// blocker. A submission survives a change of agent.
fn ending_for_edit(entry: &Entry, updated: &Task) -> Option<Ending> {
    let old = &entry.task;
    let displaces_holder = match (&updated.to, entry.grant()) {
        (Some(to), Some(grant)) => updated.to != old.to && to != grant.holder,
        _ => false,
    };
    let has_new_blocker = !updated.waits_for.is_subset(&old.waits_for);

    if displaces_holder && old.submission.is_none() {
        Some(Ending::new(AttemptOutcome::Released, "the Chief gave it to someone else"))
    } else if updated.files != old.files || has_new_blocker {
        Some(Ending::new(AttemptOutcome::Blocked, "the Chief changed what it needs"))
    } else {
        None
    }
}

fn is_held_for_its_tests(task: &Task) -> bool {
    let Some(submission) = &task.submission else { return false };
    // The gate for other checks comes later, so with that concern the tests are settled already.
    submission.needs_review.is_some()
        && submission.held_for.contains(&Concern::ChangedTests)
        && !submission.held_for.contains(&Concern::FailsOtherCheck)
}
