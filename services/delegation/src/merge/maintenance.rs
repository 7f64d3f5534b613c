//! Maintenance of the integration branch: repairing a broken base, following the user's branch, reverting a merged task
//! and noting flaky checks.

use crewbus_protocol::{
    Code, Name, Priority, Refusal, ServiceName, TaskId,
    delegation::{Add, Event, FollowBase, ReportFlakyCheck, Revert, Triage},
    limits, shorten,
    task::{AttemptOutcome, Commit, Maintenance, MaintenanceCause, Task},
};
use crewbus_replica::Reply;

use super::shipment_reply;
use crate::{
    Context, Decided,
    common::{replies::task_reply, text::truncate_task_text},
    control::cancel_tasks,
    plan::new_task,
    state::{Entry, Tasks},
};

/// How much of a task's title goes into the title of the task that reverts it.
const MAX_REVERTED_TITLE_CHARS: usize = 200;

impl Tasks {
    /// Adds the task that repairs a repository's base, or replies with the one that is open already.
    pub(crate) fn triage(&self, request: &Triage, cx: &mut Context) -> Decided {
        let Triage { repository, cause, commit, check_of, .. } = request;
        if let Some(open_id) = self.index.base_repairs.get(&(repository.clone(), *cause)) {
            return task_reply(open_id);
        }
        let canceled_commit = self.canceled_triage.get(repository).and_then(|by_cause| by_cause.get(cause));
        if canceled_commit == Some(commit) {
            let message = format!("the triage of {} was canceled, so it stays as it is", commit.short());
            return Err(Code::AlreadyDecided.because(message));
        }

        let mut description = describe_triage_task(request)?;
        if let Some(id) = check_of {
            let failing = self.find_task(id, &cx.archive)?;
            description.check = failing.check;
            description.check_command = failing.check_command;
        }
        let maintenance = Maintenance { cause: *cause, commit: commit.clone(), reverts: None };
        let id = self.add_maintenance_task(description, maintenance, cx)?;
        task_reply(&id)
    }

    /// The new head has passed its checks, so the repository's repair tasks are no longer needed.
    pub(crate) fn follow_base(&self, request: &FollowBase, cx: &mut Context) -> Decided {
        let FollowBase { merge, evidence } = request;
        self.require_merge_on_head(merge, cx)?;

        let repairs = self.index.base_repairs.iter().filter(|((repository, _), _)| *repository == merge.repository);
        let repairs: Vec<&Entry> = repairs.map(|(_, id)| &self.live[id]).collect();
        let reason = format!("the base is sound again, at {}", merge.commit.short());
        cancel_tasks(&repairs, Some(&reason), cx);

        // Canceling a repair task bars its commit from another triage. This event lifts that, so it must come second.
        cx.record(Event::BaseFollowed { merge: merge.clone(), evidence: truncate_task_text(evidence) });
        self.resume_workers_whose_setup_failed(cx);
        shipment_reply(&merge.repository, &merge.commit)
    }

    /// Adds a task that undoes a merged one. The bus itself claims it and submits the given commit, and the Chief's
    /// request counts as the approval. So it only remains for a judge to check and merge it.
    pub(crate) fn revert(&self, request: &Revert, cx: &mut Context) -> Decided {
        let id = &request.id;
        let task = self.find_task(id, &cx.archive)?;
        let Some(merge) = task.merged else {
            return Err(Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state)));
        };
        if let Some(other) = task.reverted_by.as_ref().or_else(|| self.unfinished_revert_of(id)) {
            return Err(Code::AlreadyDecided.because(format!("{other} reverts {id} already")));
        }

        let description = Add {
            title: format!("Revert {id}: {}", shorten(&task.title, MAX_REVERTED_TITLE_CHARS)),
            criteria: Some(format!("What the merge {} brought in is gone, and all later work stays.", merge.commit)),
            repository: Some(merge.repository),
            priority: Some(Priority::High),
            ..Add::default()
        };
        let maintenance =
            Maintenance { cause: MaintenanceCause::Revert, commit: merge.commit, reverts: Some(id.clone()) };
        let revert_id = self.add_maintenance_task(description, maintenance, cx)?;

        self.claim_and_submit_as_bus(&revert_id, &request.commit, cx);
        cx.record(Event::TaskApproved {
            task_id: revert_id.clone(),
            by: cx.caller_name().clone(),
            evidence: format!("it only undoes {id}"),
        });
        task_reply(&revert_id)
    }

    fn unfinished_revert_of(&self, id: &TaskId) -> Option<&TaskId> {
        let mut tasks = self.live.values().map(|entry| &entry.task);
        let revert = tasks.find(|task| reverted_id(task) == Some(id))?;
        Some(&revert.id)
    }

    fn claim_and_submit_as_bus(&self, id: &TaskId, commit: &Commit, cx: &mut Context) {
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
    }

    pub(crate) fn report_flaky_check(&self, request: &ReportFlakyCheck, cx: &mut Context) -> Decided {
        cx.record(Event::CheckFlaked {
            repository: request.repository.clone(),
            check: request.check.clone(),
            commit: request.commit.clone(),
            output: truncate_task_text(&request.output),
        });
        Reply::from_state(|tasks: &Tasks, _| {
            let reported = tasks.flaky_checks.last().expect("the check has just been added");
            Ok(reported.clone())
        })
        .into()
    }

    /// The delegator of a maintenance task is the Chief, whoever saw the need for it.
    fn add_maintenance_task(
        &self,
        description: Add,
        maintenance: Maintenance,
        cx: &mut Context,
    ) -> Result<TaskId, Refusal> {
        let id = self.next_id(cx)?;
        let mut task = new_task(id.clone(), description, cx)?;
        task.maintenance = Some(maintenance);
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

fn describe_triage_task(request: &Triage) -> Result<Add, Refusal> {
    let commit = request.commit.short();
    let title;
    let criteria;
    match request.cause {
        MaintenanceCause::RedBase => {
            title = format!("Triage: the check fails on the base, at {commit}");
            criteria = "The check passes again, through the smallest change that mends its cause. Nothing else is \
                        merged until then.";
        }
        MaintenanceCause::BaseConflict => {
            title = format!("Resolve the conflict with the base branch, at {commit}");
            criteria = "The merge is finished, and keeps what both sides meant.";
        }
        MaintenanceCause::Revert => return Err(Refusal::invalid("cause", "only the Chief reverts a task")),
    }

    Ok(Add {
        title,
        criteria: Some(criteria.to_owned()),
        context: Some(truncate_task_text(&request.evidence)),
        repository: Some(request.repository.clone()),
        priority: Some(Priority::Critical),
        ..Add::default()
    })
}
