//! Shows each attempt in its holder's ASP task dimension, so that no agent has to report it.

use crewbus_protocol::{
    Fence, Name, ServiceName, TaskId,
    between::{Change, News, Tell},
    delegation::Event,
    task::{Outcome, TaskState},
};

use crate::{Cx, Tasks};

/// ASP has no state for an attempt that was put down, and its holder has no more to do with it.
fn ended_as(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "completed",
        Outcome::Failed | Outcome::SetupFailed | Outcome::Lost => "failed",
        Outcome::Rejected | Outcome::Returned => "rejected",
        Outcome::Blocked | Outcome::Released | Outcome::Canceled | Outcome::Taken | Outcome::Hindered => "canceled",
    }
}

fn moved(holder: &Name, task_id: &TaskId, fence: Fence, state: &str, outcome: Option<Outcome>) -> Tell {
    let (holder, task_id, reason) = (holder.clone(), task_id.clone(), outcome.map(|outcome| outcome.to_string()));
    Tell::AttemptMoved { holder, task_id, fence, state: state.to_owned(), reason }
}

impl Tasks {
    /// An agent that has never had a run has no snapshot to show it in, and costs nothing here.
    pub(crate) fn report_attempts(&self, cx: Cx) {
        let step = |event: &Event| match event {
            Event::TaskClaimed { task_id, fence, holder, .. } => {
                cx.crew.has_reported(holder).then(|| moved(holder, task_id, *fence, "working", None))
            }
            Event::TaskSubmitted { task_id, fence, .. } => {
                let holder =
                    self.live.get(task_id)?.task.holder.as_ref().filter(|holder| cx.crew.has_reported(holder))?;
                Some(moved(holder, task_id, *fence, "awaiting-approval", None))
            }
            Event::TaskAttemptEnded { task_id, attempt } => cx.crew.has_reported(&attempt.agent).then(|| {
                moved(&attempt.agent, task_id, attempt.fence, ended_as(attempt.outcome), Some(attempt.outcome))
            }),
            _ => None,
        };
        for tell in Vec::from_iter(cx.recorded().filter_map(step)) {
            cx.tell(ServiceName::Status, tell);
        }
    }

    /// A new run starts with an empty snapshot.
    pub(crate) fn report_earlier_claims(&self, News { name, change }: &News, cx: Cx) {
        let Change::RunStarted(_) = change else { return };
        for (_, fence) in self.index.by_holder.range((name.clone(), Fence(0))..=(name.clone(), Fence(u64::MAX))) {
            let Some(entry) = self.attempt(*fence) else { continue };
            let state = match entry.task.state {
                TaskState::Claimed if entry.run.is_none() => "working",
                TaskState::Verifying => "awaiting-approval",
                _ => continue,
            };
            cx.tell(ServiceName::Status, moved(name, &entry.task.id, *fence, state, None));
        }
    }
}
