//! What the server says of an agent by itself: silence, stalls, deadlines, and the bus's own tasks.

use crewbus_protocol::{
    Fence, Name, Role, TaskId,
    asp::Source,
    service_message::AgentChange,
    status::{Event, ReportProbe},
};
use serde_json::json;

use crate::{
    Cx, Decided, Status, Timer,
    agent::{Agent, STALLED, is_at_work, is_terminal, patience},
    ingest::announce,
    recorded_snapshot,
};

const PROBE_ANSWERED: &str = "probe-answered-reporting-broken";
const PROBE_FAILED: &str = "probe-failed";

/// Some clients guard their own agents with the token that they report with. Those agents are no guardrails.
pub fn is_guardrail(Agent { snapshot, .. }: &Agent, cx: &Cx) -> bool {
    let has = |role| cx.crew.has_role(&snapshot.reported_by, role);
    has(Role::Guardrail) && (!has(Role::Agent) || snapshot.agent_id == snapshot.reported_by.as_str())
}

/// Lets the agent's run be granted things again.
pub fn revive_run(Agent { snapshot, .. }: &Agent, cx: Cx) {
    let revival = if snapshot.stale { AgentChange::RunRecovered } else { AgentChange::RunStarted };
    if !snapshot.is_inferred() {
        announce(&snapshot.agent_id, revival(snapshot.run.clone()), cx);
    }
}

/// Nobody is watching what a guardrail watched.
pub fn note_gap(agent: &Agent, state: &str, cx: Cx) {
    if is_guardrail(agent, &cx) {
        cx.record_for(&agent.snapshot.agent_id, Event::GuardrailGap { state: state.to_owned() });
    }
}

fn progress(agent: &Agent, cx: &Cx) -> Option<u64> {
    cx.memory.pulses.get(&agent.snapshot.agent_id).and_then(|pulse| pulse.progress_seq).or(agent.snapshot.progress_seq)
}

impl Status {
    fn infer_lifecycle(&self, Agent { snapshot, .. }: &Agent, to: &str, reason: &str, cx: Cx) {
        let fields = json!({ "dimension": "lifecycle", "from": snapshot.lifecycle, "to": to, "reason": reason });
        self.derive(&snapshot.agent_id, Source::Server, fields, cx);
    }

    fn infer_health(&self, agent: &Agent, to: &str, reason: &str, cx: Cx) {
        let (from, progress) = (&agent.snapshot.health, progress(agent, &cx));
        let fields =
            json!({ "dimension": "health", "from": from, "to": to, "reason": reason, "progressSeq": progress });
        self.derive(&agent.snapshot.agent_id, Source::Server, fields, cx);
    }

    pub(crate) fn judge_silence(&self, agent_id: &str, cx: Cx) {
        if let Some(agent) = self.agents.get(agent_id).filter(|agent| agent.is_watched()) {
            let seconds = agent.snapshot.heartbeat_interval_sec * 5 / 2;
            self.infer_lifecycle(agent, "unreachable", &format!("no-heartbeat-{seconds}s"), cx);
            announce(agent_id, AgentChange::RunLost(agent.snapshot.run.clone()), cx);
            note_gap(agent, "unreachable", cx);
        }
    }

    /// The agent itself has been heard from, and says that its lifecycle is this.
    pub(crate) fn hear(&self, agent: &Agent, lifecycle: Option<&str>, cx: Cx) {
        let (before, now) = (&agent.snapshot, cx.now.monotonic);
        if !before.is_present() && lifecycle != Some("offline") {
            self.infer_lifecycle(agent, lifecycle.unwrap_or("online"), "event-received", cx);
            revive_run(agent, cx);
        }
        cx.effects().start_timer(Timer::Silence(before.agent_id.clone()), patience(before.heartbeat_interval_sec));
        cx.memory.pulses.entry(before.agent_id.clone()).or_default().heard = now;
    }

    /// The crew's own names stay, since there are few and their governance is enforced.
    pub(crate) fn forget(&self, agent_id: &str, cx: Cx) {
        let is_crew = agent_id.parse().is_ok_and(|name| cx.crew.is_known(&name));
        if !is_crew && self.agents.get(agent_id).is_some_and(|agent| agent.forgotten_at().is_some()) {
            cx.record_for(agent_id, Event::AgentForgotten { agent: agent_id.to_owned() });
            cx.memory.pulses.remove(agent_id);
            cx.memory.rates.remove(agent_id);
        }
    }

    /// A probe only explains the silence, and never ends it.
    pub(crate) fn probed(&self, ReportProbe { agent_id, answered }: &ReportProbe, cx: Cx) -> Decided {
        let (agent, reason) = (self.agent(agent_id)?, if *answered { PROBE_ANSWERED } else { PROBE_FAILED });
        if agent.snapshot.stale && agent.snapshot.lifecycle_reason.as_deref() != Some(reason) {
            self.infer_lifecycle(agent, "unreachable", reason, cx);
        }
        recorded_snapshot(agent_id)
    }

    pub(crate) fn judge_stall(&self, agent_id: &str, cx: Cx) {
        if let Some(agent) = self.agents.get(agent_id).filter(|agent| agent.stall_clock().is_some()) {
            let seconds = agent.snapshot.stall_after_sec.unwrap_or_default();
            self.infer_health(agent, STALLED, &format!("no-progress-{seconds}s"), cx);
            note_gap(agent, STALLED, cx);
        }
    }

    /// `health` is what the agent reports along with it.
    pub(crate) fn note_progress(&self, agent: &Agent, progress_seq: u64, health: Option<&str>, cx: Cx) {
        let (id, before) = (&agent.snapshot.agent_id, progress(agent, &cx));
        cx.memory.pulses.entry(id.clone()).or_default().progress_seq = Some(progress_seq).max(before);
        // After a takeover the last number is unknown, and then the first one counts as a rise unless a stall recorded it.
        if progress_seq <= before.unwrap_or(0) {
            return;
        }
        if agent.is_stalled() {
            self.infer_health(agent, health.unwrap_or(&agent.snapshot.health_self_reported), "progress-resumed", cx);
        }
        agent.stall_clock().into_iter().for_each(|when| cx.effects().start_timer(Timer::Stall(id.clone()), when));
    }

    /// An agent with nothing to work on is not stalled.
    pub(crate) fn note_task(&self, agent: &Agent, task: &str, to: &str, cx: Cx) {
        let others = || agent.snapshot.tasks.iter().any(|(other, state)| other != task && is_at_work(state));
        if agent.is_stalled() && !is_at_work(to) && !others() {
            self.infer_health(agent, &agent.snapshot.health_self_reported, "no-work-expected", cx);
        }
    }

    pub(crate) fn judge_deadline(&self, agent_id: &str, task: &str, cx: Cx) {
        if let Some(agent) = self.agents.get(agent_id).filter(|agent| agent.deadlines.contains_key(task)) {
            let from = &agent.snapshot.tasks[task];
            let fields = json!({ "dimension": "task", "taskId": task, "from": from, "to": "timed-out", "reason": "task-deadline" });
            self.derive(agent_id, Source::Server, fields, cx);
            self.note_task(agent, task, "timed-out", cx);
        }
    }

    /// A task never leaves a terminal state, so an agent's further attempt at one is `ID/FENCE`.
    pub(crate) fn follow_attempt(
        &self,
        holder: &Name,
        id: &TaskId,
        fence: Fence,
        to: &str,
        reason: Option<String>,
        cx: Cx,
    ) {
        let Some(agent) = self.agents.get(holder.as_str()) else { return };
        let (tasks, retry) = (&agent.snapshot.tasks, format!("{id}/{fence}"));
        let is_retry = tasks.contains_key(&retry) || tasks.get(id.as_str()).is_some_and(|state| is_terminal(state));
        let task = if is_retry { &retry } else { id.as_str() };
        let from = tasks.get(task).map_or("submitted", String::as_str);
        if from != to && !is_terminal(from) {
            let fields = json!({ "dimension": "task", "taskId": task, "contextId": id, "from": from, "to": to, "reason": reason });
            self.derive(holder.as_str(), Source::Supervisor, fields, cx);
            self.note_task(agent, task, to, cx);
        }
    }
}
