//! Holds the tasks that depend on a failed assumption, until it is verified again or the Chief decides what to do.

use crewbus_protocol::{
    AssumptionId, Code, ServiceName, TaskId,
    delegation::{Event, HeldTasks, Hold, Resume},
    service_message::ServiceMessage,
    task::AttemptOutcome,
};
use crewbus_replica::Reply;

use super::cancel::cancel_tasks;
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::permissions::require_may_block,
    state::{Entry, FailedAssumption, Tasks},
};

/// How many task ids a reply lists.
const MAX_TASKS_LISTED: usize = 100;

impl Tasks {
    pub(crate) fn hold(&self, request: &Hold, cx: &mut Context) -> Decided {
        let assumption_id = &request.assumption_id;
        if cx.forwarded_by != Some(ServiceName::Memory) {
            return Err(Code::Forbidden.because("only the memory service sends this; use `crewbus assumption fail`"));
        }
        match self.failed_assumptions.get(assumption_id) {
            Some(FailedAssumption::Settled) => {
                return Reply::success(&HeldTasks { is_holding: false, count: 0, tasks: Vec::new() }).into();
            }
            Some(FailedAssumption::HoldsTasks) => {}
            None => cx.record(Event::HoldingBegan { assumption_id: assumption_id.clone() }),
        }

        let mut entries: Vec<&Entry> = self.tasks_that_assume(assumption_id).collect();
        if let Some(entry) = self.further_task_to_hold(request, cx) {
            let task_id = entry.task.id.clone();
            let message = ServiceMessage::TaskAssumes { task_id, assumption_id: assumption_id.clone() };
            cx.send_message(ServiceName::Memory, message);
            entries.push(entry);
        }

        for entry in &entries {
            if !entry.task.held_by.contains(assumption_id) {
                cx.record(Event::TaskHeld { task_id: entry.task.id.clone(), assumption_id: assumption_id.clone() });
                end_attempt(entry, Ending::new(AttemptOutcome::Blocked, failure_reason(assumption_id)), cx);
            }
        }
        Reply::success(&HeldTasks { is_holding: true, count: entries.len(), tasks: listed_ids(&entries) }).into()
    }

    /// The task that the request names, if it is not yet known to depend on the assumption. A task that is finished, or
    /// that the caller may not block, is left out and not refused, because the failure must count all the same.
    fn further_task_to_hold(&self, request: &Hold, cx: &Context) -> Option<&Entry> {
        let entry = self.live.get(request.task_id.as_ref()?)?;
        let is_known = entry.task.assumes.contains(&request.assumption_id);
        if !is_known && require_may_block(entry, cx).is_ok() { Some(entry) } else { None }
    }

    pub(crate) fn resume(&self, request: &Resume, cx: &mut Context) -> Decided {
        let Resume { assumption_id, answer, cancel } = request;
        let held: Vec<&Entry> =
            self.tasks_that_assume(assumption_id).filter(|entry| entry.task.held_by.contains(assumption_id)).collect();

        if self.failed_assumptions.contains_key(assumption_id) {
            // The `memory` service sends this when the assumption has been verified. Otherwise the Chief has decided.
            let settled = cx.forwarded_by != Some(ServiceName::Memory);
            cx.record(Event::HoldingEnded { assumption_id: assumption_id.clone(), settled });
        }

        if *cancel {
            cancel_tasks(&self.with_dependents(&held), Some(&failure_reason(assumption_id)), cx);
        } else {
            for entry in &held {
                cx.record(Event::TaskResumed {
                    task_id: entry.task.id.clone(),
                    assumption_id: assumption_id.clone(),
                    answer: answer.clone(),
                });
            }
        }
        Reply::success(&HeldTasks { is_holding: false, count: held.len(), tasks: listed_ids(&held) }).into()
    }

    fn tasks_that_assume(&self, assumption_id: &AssumptionId) -> impl Iterator<Item = &Entry> {
        let ids = self.index.by_assumption.get(assumption_id).into_iter().flatten();
        ids.map(|id| &self.live[id])
    }
}

fn failure_reason(assumption_id: &AssumptionId) -> String {
    format!("the assumption {assumption_id} has failed")
}

fn listed_ids(entries: &[&Entry]) -> Vec<TaskId> {
    entries.iter().take(MAX_TASKS_LISTED).map(|entry| entry.task.id.clone()).collect()
}
