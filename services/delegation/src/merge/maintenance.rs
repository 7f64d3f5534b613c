//! The tasks that the bus adds by itself, to repair a base or to undo a shipped task.

use crewbus_protocol::{
    Code, Name, Priority, Refusal, ServiceName, StackId, TaskId,
    delegation::{Add, Event, Revert, Triage},
    limits, shorten,
    task::{AttemptOutcome, Commit, Maintenance, MaintenanceCause, ShippingState, Task},
};

use crate::{
    Context, Decided,
    attempt::prompt_marks,
    common::{replies::task_reply, text::truncate_task_text},
    control::cancel_tasks,
    plan::new_task,
    state::{Entry, Tasks},
};

/// How much of a task's title goes into the title of the task that reverts it.
const MAX_REVERTED_TITLE_CHARS: usize = 200;

impl Tasks {
    /// Adds the task that repairs a base, or replies with the one that is open already.
    pub(crate) fn triage(&self, request: &Triage, cx: &mut Context) -> Decided {
        let Triage { repository, base, on_base, cause, commit, check_of, .. } = request;
        if *cause != MaintenanceCause::RedBase {
            return Err(Refusal::invalid("cause", "only a base that fails its check is triaged"));
        }
        let canceled_commit = self.canceled_triage.get(repository).and_then(|by_cause| by_cause.get(cause));
        let open_id = self.triage_of(repository, base.as_ref());
        if open_id.is_none() && canceled_commit == Some(commit) {
            let message = format!("the triage of {} was canceled, so it stays as it is", commit.short());
            return Err(Code::AlreadyDecided.because(message));
        }

        let stack_id = self.stack_id(repository, base.as_ref());
        let id = match open_id {
            Some(open_id) => open_id.clone(),
            None => {
                let mut description = describe_triage_task(request);
                if let Some(stack_id) = &stack_id {
                    description = description.with_target(Some(self.target_of_stack(stack_id)));
                }
                if let Some(id) = check_of {
                    let failing = self.find_task(id, &cx.archive)?;
                    description.check = failing.check;
                    description.check_command = failing.check_command;
                }
                let maintenance =
                    Maintenance { cause: *cause, commit: commit.clone(), on_base: *on_base, reverts: None };
                self.add_maintenance_task(description, Some(maintenance), cx)?
            }
        };
        if let Some(stack_id) = stack_id.filter(|_| *on_base) {
            let problem = format!("{} fails the check by itself, until {id} repairs it", stack_id.base);
            self.fail_approved_offer(&stack_id, &problem, cx);
        }
        task_reply(&id)
    }

    /// Cancels the tasks that repair a stack's base, because that has passed its check.
    pub(crate) fn cancel_repairs(&self, id: &StackId, head: &Commit, cx: &mut Context) {
        let repairs = self.repairs_of(&id.repository, Some(&id.base));
        let repairs: Vec<&Entry> = repairs.map(|(_, task_id)| &self.live[task_id]).collect();
        let reason = format!("the base is sound again, at {}", head.short());
        cancel_tasks(&repairs, Some(&reason), cx);
        self.resume_workers_whose_setup_failed(cx);
    }

    pub(crate) fn revert(&self, request: &Revert, cx: &mut Context) -> Decided {
        let id = &request.id;
        let task = self.find_task(id, &cx.archive)?;
        let Some(merge) = &task.merged else {
            return Err(Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state)));
        };
        if task.shipping == Some(ShippingState::TakenOut) {
            return Err(Code::AlreadyDecided.because(format!("{id} has been taken out already")));
        }
        if let Some(other) = task.reverted_by.as_ref().or_else(|| self.unfinished_revert_of(id)) {
            return Err(Code::AlreadyDecided.because(format!("{other} reverts {id} already")));
        }

        // A handed-over task may land whatever we do, so it is undone like a shipped one.
        let is_handed_over = task.shipping == Some(ShippingState::HandedOver);
        if let Some(stack_id) = self.stack_with(&task).filter(|_| !is_handed_over) {
            self.take_out(&stack_id, &task, cx);
            // The request for a rework has changed its mark already.
            if task.shipping != Some(ShippingState::Rework) {
                prompt_marks::withdraw_acceptance(&task, cx);
            }
            if let Some(undone) = task.maintenance.as_ref().and_then(|maintenance| maintenance.reverts.as_ref()) {
                let restored = Task { reverted_by: None, ..self.find_task(undone, &cx.archive)? };
                prompt_marks::restore_acceptance(&restored, cx);
                cx.record(Event::TaskReverted { task_id: undone.clone(), task: Box::new(restored) });
            }
            return task_reply(id);
        }
        let Some(commit) = &request.commit else {
            return Err(Refusal::invalid("commit", format!("{id} has shipped, so give the commit that undoes it")));
        };
        let description = Add {
            title: format!("Revert {id}: {}", shorten(&task.title, MAX_REVERTED_TITLE_CHARS)),
            criteria: Some(format!("What the commit {} brought in is gone, and all later work stays.", merge.commit)),
            repository: Some(merge.repository.clone()),
            repository_name: task.repository_name.clone(),
            base: merge.branch.clone(),
            after: if is_handed_over { vec![id.clone()] } else { Vec::new() },
            priority: Some(Priority::High),
            changes_tests: true,
            ..Add::default()
        };
        let maintenance = Maintenance {
            cause: MaintenanceCause::Revert,
            commit: merge.commit.clone(),
            on_base: false,
            reverts: Some(id.clone()),
        };
        let revert_id = self.add_maintenance_task(description, Some(maintenance), cx)?;
        self.submit_for_chief(&revert_id, commit, &format!("it only undoes {id}"), cx);
        task_reply(&revert_id)
    }

    fn unfinished_revert_of(&self, id: &TaskId) -> Option<&TaskId> {
        let mut tasks = self.live.values().map(|entry| &entry.task);
        let revert = tasks.find(|task| reverted_id(task) == Some(id))?;
        Some(&revert.id)
    }

    /// Has the bus claim a new task and submit `commit`. The Chief's request counts as the approval, so it only remains
    /// for a judge to check the commit and put it on the stack.
    pub(crate) fn submit_for_chief(&self, id: &TaskId, commit: &Commit, evidence: &str, cx: &mut Context) {
        let fence = self.last_fence.next();
        cx.record(Event::TaskClaimed {
            task_id: id.clone(),
            fence,
            holder: ServiceName::Delegation.sender_name(),
            run: None,
            ttl_ms: limits::MAX_TTL_MS,
            role_limits: None,
        });
        let commit = Some(commit.clone());
        cx.record(Event::TaskSubmitted { task_id: id.clone(), fence, commit, summary: None, evidence: None });
        let by = cx.caller_name().clone();
        cx.record(Event::TaskApproved { task_id: id.clone(), by, evidence: evidence.to_owned() });
    }

    /// The delegator of a maintenance task is the Chief, whoever saw the need for it.
    pub(crate) fn add_maintenance_task(
        &self,
        description: Add,
        maintenance: Option<Maintenance>,
        cx: &mut Context,
    ) -> Result<TaskId, Refusal> {
        let id = self.next_id(cx)?;
        let mut task = new_task(id.clone(), description, cx)?;
        task.maintenance = maintenance;
        task.delegator = Name::chief();
        task.chain = vec![Name::chief()];
        cx.record(Event::TaskAdded { task_id: id.clone(), task: Box::new(task), plan: None });
        Ok(id)
    }

    /// Records what follows when a maintenance task is done. For any other task it does nothing.
    pub(super) fn finish_maintenance(&self, task: &Task, cx: &mut Context) -> Result<(), Refusal> {
        if let Some(id) = reverted_id(task) {
            let mut reverted = self.find_task(id, &cx.archive)?;
            reverted.reverted_by = Some(task.id.clone());
            prompt_marks::withdraw_acceptance(&reverted, cx);
            cx.record(Event::TaskReverted { task_id: id.clone(), task: Box::new(reverted) });
        } else if task.maintenance.is_some() {
            self.resume_workers_whose_setup_failed(cx);
        }
        Ok(())
    }

    /// Their setup may have failed only because the base was broken, or lacked the user's latest settings.
    fn resume_workers_whose_setup_failed(&self, cx: &mut Context) {
        self.resume_workers(|streak| streak.outcome == AttemptOutcome::SetupFailed, cx);
    }
}

/// The task that this one undoes, if it is a revert.
fn reverted_id(task: &Task) -> Option<&TaskId> {
    task.maintenance.as_ref()?.reverts.as_ref()
}

fn describe_triage_task(request: &Triage) -> Add {
    let criteria = "The check passes again, through the smallest change that mends its cause. Nothing else is merged \
                    until then.";
    Add {
        title: format!("Triage: the check fails on the base, at {}", request.commit.short()),
        criteria: Some(criteria.to_owned()),
        context: Some(truncate_task_text(&request.evidence)),
        repository: Some(request.repository.clone()),
        priority: Some(Priority::Critical),
        ..Add::default()
    }
}
