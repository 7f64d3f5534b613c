//! Tells other services about each attempt, so that no agent has to.
//!
//! `status` gets the attempt's state in ASP, the Agent Status Protocol. `usage` learns who is working on the task, and
//! counts that time. It also learns each attempt's outcome, again if that changes. `memory` gets each ended attempt as a
//! recorded decision.

use crewbus_protocol::{
    Fence, Label, Name, ServiceName, TaskId, Timestamp,
    decision::{RecordDecision, Verdict},
    delegation::Event,
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
    task::{Attempt, AttemptOutcome, ShippingState, Task, TaskState},
};
use crewbus_replica::Crew;

use crate::{
    Context,
    common::text::first_line,
    state::{Entry, Tasks},
};

const ASP_WORKING: &str = "working";
const ASP_AWAITING_APPROVAL: &str = "awaiting-approval";

/// Service messages to send, each with its receiver.
type Reports = Vec<(ServiceName, ServiceMessage)>;

/// An attempt's state, as the `status` service is told it.
struct AspState<'a> {
    holder: &'a Name,
    task_id: &'a TaskId,
    fence: Fence,
    state: &'static str,
    /// Present once the attempt has ended.
    outcome: Option<AttemptOutcome>,
}

impl AspState<'_> {
    fn into_message(self) -> ServiceMessage {
        ServiceMessage::AttemptStateChanged {
            holder: self.holder.clone(),
            task_id: self.task_id.clone(),
            fence: self.fence,
            state: self.state.to_owned(),
            reason: self.outcome.map(|outcome| outcome.to_string()),
        }
    }
}

impl Tasks {
    /// Reports every attempt that the current decision has begun, submitted or ended. This runs after each decision, so
    /// that no rule can forget it.
    pub(crate) fn report_attempt_changes(&self, cx: &mut Context) {
        let mut reports = Reports::new();
        for event in cx.recorded_events() {
            self.add_status_report(event, cx.crew, &mut reports);
        }
        for event in cx.recorded_events() {
            self.add_usage_and_memory_reports(event, cx.now.wall, &mut reports);
            reports.extend(self.outcome_for_usage(event, cx).map(|message| (ServiceName::Usage, message)));
        }

        for (receiver, message) in reports {
            cx.send_message(receiver, message);
        }
    }

    fn add_status_report(&self, event: &Event, crew: &Crew, reports: &mut Reports) {
        // An agent that has never had a run has no ASP snapshot in which to show the attempt.
        if let Some(state) = self.asp_state_after(event)
            && crew.has_ever_run(state.holder)
        {
            reports.push((ServiceName::Status, state.into_message()));
        }
    }

    fn asp_state_after<'a>(&'a self, event: &'a Event) -> Option<AspState<'a>> {
        match event {
            Event::TaskClaimed { task_id, fence, holder, .. } => {
                Some(AspState { holder, task_id, fence: *fence, state: ASP_WORKING, outcome: None })
            }
            Event::TaskSubmitted { task_id, fence, .. } => {
                let holder = self.live.get(task_id)?.task.holder.as_ref()?;
                Some(AspState { holder, task_id, fence: *fence, state: ASP_AWAITING_APPROVAL, outcome: None })
            }
            Event::TaskAttemptEnded { task_id, attempt } => Some(AspState {
                holder: &attempt.agent,
                task_id,
                fence: attempt.fence,
                state: final_asp_state(attempt.outcome),
                outcome: Some(attempt.outcome),
            }),
            _ => None,
        }
    }

    fn add_usage_and_memory_reports(&self, event: &Event, now: Timestamp, reports: &mut Reports) {
        match event {
            Event::TaskClaimed { task_id, holder, fence, .. } if !holder.is_chief() => {
                reports.push((ServiceName::Usage, work_begun(task_id, holder, *fence)));
            }
            Event::TaskSubmitted { task_id, .. } => reports.push((ServiceName::Usage, work_ended(task_id))),
            Event::TaskAttemptEnded { task_id, attempt } if !attempt.agent.is_chief() => {
                let entry = &self.live[task_id];
                // If there was a submission, that has stopped the count already.
                if entry.submitted_at.is_none() {
                    reports.push((ServiceName::Usage, work_ended(task_id)));
                }
                reports.push((ServiceName::Memory, recorded_decision(entry, attempt, now)));
            }
            _ => {}
        }
    }

    /// An attempt that has passed counts as rejected once the Chief has had its change redone or undone. If the change
    /// is only overtaken by other work, or its branch is gone, it counts as neither accepted nor rejected.
    fn outcome_for_usage(&self, event: &Event, cx: &Context) -> Option<ServiceMessage> {
        let stacked_task = |stack_id, task_id| {
            let stack = self.stack(stack_id)?;
            Some(&stack.tasks[stack.position_of(task_id)?].task)
        };
        match event {
            Event::TaskAttemptEnded { task_id, attempt } => Some(outcome_message(task_id, attempt, attempt.outcome)),
            Event::TaskSentBack { task_id, stack, uses_an_attempt, .. } => {
                let task = stacked_task(stack, task_id)?;
                let is_rejected = *uses_an_attempt || task.shipping == Some(ShippingState::Rework);
                new_outcome(task, if is_rejected { AttemptOutcome::Rejected } else { AttemptOutcome::Returned })
            }
            Event::TaskTakenOut { task_id, stack } => {
                let task = stacked_task(stack, task_id)?;
                let is_stack_closed = cx.recorded_events().any(|event| matches!(event, Event::StackClosed { .. }));
                let is_needless = is_stack_closed || task.is_base_repair();
                new_outcome(task, if is_needless { AttemptOutcome::Canceled } else { AttemptOutcome::Rejected })
            }
            // This event also restores a task whose revert was itself taken out.
            Event::TaskReverted { task, .. } => {
                let is_undone = task.reverted_by.is_some() || task.shipping == Some(ShippingState::TakenOut);
                new_outcome(task, if is_undone { AttemptOutcome::Rejected } else { AttemptOutcome::Passed })
            }
            Event::TaskShipped { task_id, stack, .. } => {
                let task =
                    stacked_task(stack, task_id).filter(|task| task.shipping == Some(ShippingState::TakenOut))?;
                new_outcome(task, AttemptOutcome::Passed)
            }
            _ => None,
        }
    }

    /// A new run starts with an empty ASP snapshot, so this reports the attempts that the agent still has: its
    /// submissions, and the claims that belong to no run.
    pub(crate) fn report_attempts_to_new_run(&self, update: &AgentUpdate, cx: &mut Context) {
        let AgentChange::RunStarted(_) = update.change else { return };
        for entry in self.granted_to(&update.name) {
            let state = match entry.task.state {
                TaskState::Claimed if entry.run.is_none() => ASP_WORKING,
                TaskState::Verifying => ASP_AWAITING_APPROVAL,
                _ => continue,
            };
            let Some(fence) = entry.task.fence else { continue };
            let state = AspState { holder: &update.name, task_id: &entry.task.id, fence, state, outcome: None };
            cx.send_message(ServiceName::Status, state.into_message());
        }
    }
}

fn final_asp_state(outcome: AttemptOutcome) -> &'static str {
    match outcome {
        AttemptOutcome::Passed => "completed",
        AttemptOutcome::Failed | AttemptOutcome::SetupFailed | AttemptOutcome::Lost => "failed",
        AttemptOutcome::Rejected | AttemptOutcome::Returned => "rejected",
        // ASP has no state for work that is set aside. This is the nearest, since the holder has no more to do with it.
        AttemptOutcome::Blocked
        | AttemptOutcome::Released
        | AttemptOutcome::Canceled
        | AttemptOutcome::TakenOver
        | AttemptOutcome::HarnessBlocked => "canceled",
    }
}

/// Gives another outcome to the attempt with which the task was done.
fn new_outcome(task: &Task, outcome: AttemptOutcome) -> Option<ServiceMessage> {
    let passed = task.history.last().filter(|attempt| attempt.outcome == AttemptOutcome::Passed)?;
    Some(outcome_message(&task.id, passed, outcome))
}

fn outcome_message(task_id: &TaskId, attempt: &Attempt, outcome: AttemptOutcome) -> ServiceMessage {
    let state = final_asp_state(outcome);
    AspState { holder: &attempt.agent, task_id, fence: attempt.fence, state, outcome: Some(outcome) }.into_message()
}

fn work_begun(task_id: &TaskId, agent: &Name, fence: Fence) -> ServiceMessage {
    ServiceMessage::TaskWorkerChanged { task_id: task_id.clone(), agent: Some(agent.clone()), fence: Some(fence) }
}

fn work_ended(task_id: &TaskId) -> ServiceMessage {
    ServiceMessage::TaskWorkerChanged { task_id: task_id.clone(), agent: None, fence: None }
}

fn recorded_decision(entry: &Entry, attempt: &Attempt, now: Timestamp) -> ServiceMessage {
    let work_ended_at = entry.submitted_at.unwrap_or(now);
    let latency_ms = entry.claimed_at.map(|claimed_at| (work_ended_at - claimed_at).num_milliseconds().max(0) as u64);
    // Only a reported failure counts as the agent's own error. A lost attempt may be anyone's fault.
    let error = if attempt.outcome == AttemptOutcome::Failed { Some(first_line(&attempt.output)) } else { None };
    let task_id = Some(entry.task.id.clone());
    let model = attempt.profile.as_ref().and_then(|profile| profile.model.as_ref()?.parse().ok());
    let record = RecordDecision { task_id, latency_ms, error, model, ..RecordDecision::new(Label::task()) };

    let verdict = match attempt.outcome {
        AttemptOutcome::Passed => Some(Verdict::Accepted),
        AttemptOutcome::Rejected => Some(Verdict::Corrected),
        _ => None,
    };
    ServiceMessage::AttemptEnded {
        holder: attempt.agent.clone(),
        record: Box::new(record),
        verdict: verdict.zip(attempt.verified_by.clone()),
    }
}
