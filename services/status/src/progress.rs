//! What the bus itself reports about an agent's work: stalls, timed-out tasks, the bus's own tasks, and the health
//! that a model provider's answer implies.

use crewbus_protocol::{Fence, Name, TaskId, asp::Source};
use crewbus_replica::Context;
use serde_json::json;

use crate::{
    agent::Agent,
    asp::{STALLED, expects_progress, is_terminal},
    guardrail::record_gap_if_guardrail,
    state::Status,
    timer::Timer,
};

const TIMED_OUT: &str = "timed-out";

impl Status {
    /// Responds to the agent's stall timer.
    pub(crate) fn mark_stalled(&self, agent_id: &str, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(agent_id) else { return };
        if agent.stall_deadline().is_none() {
            return;
        }

        let seconds = agent.snapshot.stall_after_sec.unwrap_or_default();
        self.record_derived_health(agent, STALLED, &format!("no-progress-{seconds}s"), cx);
        record_gap_if_guardrail(agent, STALLED, cx);
    }

    /// Responds to a heartbeat's `progressSeq`. A rise ends a stall, or restarts the stall timer. `health` is the state
    /// that the same heartbeat reports.
    pub(crate) fn on_progress(&self, agent: &Agent, progress_seq: u64, health: Option<&str>, cx: &mut Context<Self>) {
        // A new leader does not know the last number, unless a stall recorded it. The first one then counts as a rise.
        let previous = latest_progress(agent, cx).unwrap_or(0);
        cx.memory.live.entry(agent.id().to_owned()).or_default().progress_seq = Some(progress_seq.max(previous));
        if progress_seq <= previous {
            return;
        }

        if agent.is_stalled() {
            let health = health.unwrap_or(&agent.snapshot.health_self_reported);
            self.record_derived_health(agent, health, "progress-resumed", cx);
        }
        if let Some(deadline) = agent.stall_deadline() {
            cx.effects().start_timer(Timer::Stall(agent.id().to_owned()), deadline);
        }
    }

    /// Ends a stall if this change of a task's state leaves the agent with nothing to work on.
    pub(crate) fn end_stall_if_idle(&self, agent: &Agent, task_id: &str, new_state: &str, cx: &mut Context<Self>) {
        if !agent.is_stalled() || expects_progress(new_state) {
            return;
        }
        let has_other_work = agent.snapshot.tasks.iter().any(|(id, state)| id != task_id && expects_progress(state));
        if !has_other_work && !agent.works_without_a_task(&agent.snapshot.lifecycle) {
            self.record_derived_health(agent, &agent.snapshot.health_self_reported, "no-work-expected", cx);
        }
    }

    /// Ends a stall if this change of lifecycle leaves the agent with nothing to work on.
    pub(crate) fn end_stall_if_no_longer_busy(&self, agent: &Agent, lifecycle: &str, cx: &mut Context<Self>) {
        let has_stopped = agent.works_without_a_task(&agent.snapshot.lifecycle) && lifecycle == "idle";
        let has_working_task = agent.snapshot.tasks.values().any(|state| expects_progress(state));
        if agent.is_stalled() && has_stopped && !has_working_task {
            self.record_derived_health(agent, &agent.snapshot.health_self_reported, "no-work-expected", cx);
        }
    }

    /// Responds to the timer for a task's `maxDurationSec`.
    pub(crate) fn time_out_task(&self, agent_id: &str, task_id: &str, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(agent_id) else { return };
        if !agent.task_time_limits.contains_key(task_id) {
            return;
        }

        let fields = json!({
            "dimension": "task",
            "taskId": task_id,
            "from": agent.snapshot.tasks[task_id],
            "to": TIMED_OUT,
            "reason": "task-deadline",
        });
        self.record_state_change(agent_id, Source::Server, fields, cx);
        self.end_stall_if_idle(agent, task_id, TIMED_OUT, cx);
    }

    /// Shows an attempt at one of the bus's own tasks among its holder's ASP tasks.
    pub(crate) fn on_attempt_state_changed(
        &self,
        holder: &Name,
        task_id: &TaskId,
        fence: Fence,
        to: &str,
        reason: Option<String>,
        cx: &mut Context<Self>,
    ) {
        let Some(agent) = self.agents.get(holder.as_str()) else { return };
        let asp_task_id = asp_task_id(agent, task_id, fence);
        let from = agent.snapshot.tasks.get(&asp_task_id).map_or("submitted", String::as_str);
        if from == to || is_terminal(from) {
            return;
        }

        let fields = json!({
            "dimension": "task",
            "taskId": asp_task_id,
            "contextId": task_id,
            "from": from,
            "to": to,
            "reason": reason,
        });
        self.record_state_change(holder.as_str(), Source::Supervisor, fields, cx);
        self.end_stall_if_idle(agent, &asp_task_id, to, cx);
    }

    /// The bus has called a model provider for the agent. So it reports, as `self`, the health that the agent would have
    /// reported if it had made the call.
    pub(crate) fn on_health_observed(&self, name: &Name, health: &str, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(name.as_str()) else { return };
        let from = &agent.snapshot.health_self_reported;
        if agent.snapshot.is_present() && from != health {
            let fields =
                json!({ "dimension": "health", "from": from, "to": health, "reason": "its provider's answer" });
            self.record_state_change(name.as_str(), Source::Own, fields, cx);
        }
    }

    fn record_derived_health(&self, agent: &Agent, to: &str, reason: &str, cx: &mut Context<Self>) {
        let fields = json!({
            "dimension": "health",
            "from": agent.snapshot.health,
            "to": to,
            "reason": reason,
            "progressSeq": latest_progress(agent, cx),
        });
        self.record_state_change(agent.id(), Source::Server, fields, cx);
    }
}

/// The highest `progressSeq` that this leader has seen, or else the recorded one.
fn latest_progress(agent: &Agent, cx: &Context<Status>) -> Option<u64> {
    let from_heartbeats = cx.memory.live.get(agent.id()).and_then(|live| live.progress_seq);
    from_heartbeats.or(agent.snapshot.progress_seq)
}

/// The ASP task id for an attempt. An ASP task never leaves a terminal state, so an agent's further attempt at the same
/// task is shown as `ID/FENCE`.
fn asp_task_id(agent: &Agent, task_id: &TaskId, fence: Fence) -> String {
    let tasks = &agent.snapshot.tasks;
    let retry_id = format!("{task_id}/{fence}");
    let has_first_attempt_ended = tasks.get(task_id.as_str()).is_some_and(|state| is_terminal(state));
    if has_first_attempt_ended || tasks.contains_key(&retry_id) { retry_id } else { task_id.as_str().to_owned() }
}
