//! Stops work when a budget is spent. The attempt ends as `blocked`, so its commits are kept and it does not count.

use crewbus_protocol::{
    delegation::{Event, Halt},
    service_message::{AgentChange, AgentUpdate},
    task::{AttemptOutcome, TaskState},
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::replies::task_reply,
    state::{Entry, Tasks},
};

impl Tasks {
    /// Stops a task that is over its own budget or, with no reason, lets it continue.
    pub(crate) fn halt(&self, request: &Halt, cx: &mut Context) -> Decided {
        let Halt { id, reason } = request;
        if let Some(entry) = self.live.get(id) {
            cx.record(Event::TaskHalted { task_id: id.clone(), reason: reason.clone() });
            if let Some(reason) = reason {
                stop_attempt(entry, reason, cx);
            }
        }
        task_reply(id)
    }

    /// Stops the attempts of the agents that are over a budget. It looks at every holder, because the update may be
    /// about the budget of the whole crew.
    pub(crate) fn stop_attempts_over_budget(&self, update: &AgentUpdate, cx: &mut Context) {
        let AgentChange::OverBudget(Some(_)) = update.change else { return };
        for (holder, fence) in &self.index.by_holder {
            if let Some(reason) = cx.crew.exceeded_budget(holder)
                && let Some(entry) = self.entry_with_fence(*fence)
            {
                stop_attempt(entry, reason, cx);
            }
        }
    }
}

fn stop_attempt(entry: &Entry, reason: &str, cx: &mut Context) {
    // A submission spends nothing more, so it is still judged.
    if entry.task.state != TaskState::Verifying {
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, format!("a budget is spent: {reason}")), cx);
    }
}
