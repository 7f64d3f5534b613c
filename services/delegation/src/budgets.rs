//! Work that a budget has stopped. An attempt ends as blocked, so its commits are kept and it does not count.

use crewbus_protocol::{
    delegation::{Event, Halt},
    service_message::{AgentChange, AgentUpdate},
    task::{AttemptOutcome, TaskState},
};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    tasks::Entry,
    views::task_reply,
};

/// A submission spends no more, and is still judged.
fn stop(entry: &Entry, reason: &str, cx: Cx) {
    if entry.task.state != TaskState::Verifying {
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, format!("a budget is spent: {reason}")), cx);
    }
}

impl Tasks {
    pub(crate) fn halt(&self, Halt { id, reason }: &Halt, cx: Cx) -> Decided {
        if let Some(entry) = self.live.get(id) {
            cx.record(Event::TaskHalted { task_id: id.clone(), reason: reason.clone() });
            reason.iter().for_each(|reason| stop(entry, reason, cx));
        }
        task_reply(id)
    }

    pub(crate) fn stop_spending(&self, AgentUpdate { change, .. }: &AgentUpdate, cx: Cx) {
        let AgentChange::OverBudget(Some(_)) = change else { return };
        for (holder, fence) in &self.index.by_holder {
            if let Some((reason, entry)) = cx.crew.exceeded_budget(holder).zip(self.attempt(*fence)) {
                stop(entry, reason, cx);
            }
        }
    }
}
