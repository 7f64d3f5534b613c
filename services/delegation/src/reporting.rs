//! Tells other services of each attempt, so that no agent has to: as ASP task state, as running time and as a decision.

use crewbus_protocol::{
    Fence, Label, Name, ServiceName, TaskId,
    decision::{RecordDecision, Verdict},
    delegation::Event,
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
    task::{Attempt, AttemptOutcome, TaskState},
};

use crate::{Cx, Tasks};

/// ASP has no state for an attempt that was put down, and its holder has no more to do with it.
fn ended_as(outcome: AttemptOutcome) -> &'static str {
    match outcome {
        AttemptOutcome::Passed => "completed",
        AttemptOutcome::Failed | AttemptOutcome::SetupFailed | AttemptOutcome::Lost => "failed",
        AttemptOutcome::Rejected | AttemptOutcome::Returned => "rejected",
        AttemptOutcome::Blocked
        | AttemptOutcome::Released
        | AttemptOutcome::Canceled
        | AttemptOutcome::TakenOver
        | AttemptOutcome::HarnessBlocked => "canceled",
    }
}

fn moved(
    holder: &Name,
    task_id: &TaskId,
    fence: Fence,
    state: &str,
    outcome: Option<AttemptOutcome>,
) -> ServiceMessage {
    let (holder, task_id, reason) = (holder.clone(), task_id.clone(), outcome.map(|outcome| outcome.to_string()));
    ServiceMessage::AttemptStateChanged { holder, task_id, fence, state: state.to_owned(), reason }
}

/// Only a failure is the agent's own error. A lost attempt may be anyone's.
fn as_decision(task_id: &TaskId, attempt: &Attempt, latency_ms: Option<u64>) -> ServiceMessage {
    let verdict = match attempt.outcome {
        AttemptOutcome::Passed => Some(Verdict::Accepted),
        AttemptOutcome::Rejected => Some(Verdict::Corrected),
        _ => None,
    };
    let error = (attempt.outcome == AttemptOutcome::Failed).then(|| crate::benching::headline(&attempt.output));
    let record =
        RecordDecision { task_id: Some(task_id.clone()), latency_ms, error, ..RecordDecision::new(Label::task()) };
    ServiceMessage::AttemptEnded {
        holder: attempt.agent.clone(),
        record: Box::new(record),
        verdict: verdict.zip(attempt.verified_by.clone()),
    }
}

impl Tasks {
    /// An agent that has never had a run has no snapshot to show it in, and costs nothing here.
    pub(crate) fn report_attempts(&self, cx: Cx) {
        let step = |event: &Event| match event {
            Event::TaskClaimed { task_id, fence, holder, .. } => {
                cx.crew.has_ever_run(holder).then(|| moved(holder, task_id, *fence, "working", None))
            }
            Event::TaskSubmitted { task_id, fence, .. } => {
                let holder =
                    self.live.get(task_id)?.task.holder.as_ref().filter(|holder| cx.crew.has_ever_run(holder))?;
                Some(moved(holder, task_id, *fence, "awaiting-approval", None))
            }
            Event::TaskAttemptEnded { task_id, attempt } => cx.crew.has_ever_run(&attempt.agent).then(|| {
                moved(&attempt.agent, task_id, attempt.fence, ended_as(attempt.outcome), Some(attempt.outcome))
            }),
            _ => None,
        };
        let states = cx.recorded_events().filter_map(step).map(|tell| (ServiceName::Status, tell));
        let accounts = cx.recorded_events().flat_map(|event| self.account_for(event, cx.now.wall)).flatten();
        for (to, tell) in Vec::from_iter(states.chain(accounts)) {
            cx.send_message(to, tell);
        }
    }

    fn account_for(
        &self,
        event: &Event,
        now: crewbus_protocol::Timestamp,
    ) -> [Option<(ServiceName, ServiceMessage)>; 2] {
        let working = |task_id: &TaskId, agent| {
            (ServiceName::Usage, ServiceMessage::TaskWorkerChanged { task_id: task_id.clone(), agent })
        };
        match event {
            Event::TaskClaimed { task_id, holder, .. } if !holder.is_chief() => {
                [Some(working(task_id, Some(holder.clone()))), None]
            }
            Event::TaskSubmitted { task_id, .. } => [Some(working(task_id, None)), None],
            Event::TaskAttemptEnded { task_id, attempt } if !attempt.agent.is_chief() => {
                let entry = &self.live[task_id];
                let took = entry
                    .claimed_at
                    .map(|began| (entry.submitted_at.unwrap_or(now) - began).num_milliseconds().max(0) as u64);
                [
                    entry.submitted_at.is_none().then(|| working(task_id, None)),
                    Some((ServiceName::Memory, as_decision(task_id, attempt, took))),
                ]
            }
            _ => [None, None],
        }
    }

    /// A new run starts with an empty snapshot.
    pub(crate) fn report_earlier_claims(&self, AgentUpdate { name, change }: &AgentUpdate, cx: Cx) {
        let AgentChange::RunStarted(_) = change else { return };
        for (_, fence) in self.index.by_holder.range((name.clone(), Fence(0))..=(name.clone(), Fence(u64::MAX))) {
            let Some(entry) = self.attempt(*fence) else { continue };
            let state = match entry.task.state {
                TaskState::Claimed if entry.run.is_none() => "working",
                TaskState::Verifying => "awaiting-approval",
                _ => continue,
            };
            cx.send_message(ServiceName::Status, moved(name, &entry.task.id, *fence, state, None));
        }
    }
}
