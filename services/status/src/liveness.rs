//! Whether an agent is still there. Silence makes it unreachable, and its next event brings it back.

use crewbus_protocol::{
    Refusal,
    asp::Source,
    service_message::AgentChange,
    status::{Event, ReportProbe},
};
use crewbus_replica::{Context, Outcome};
use serde_json::json;

use crate::{
    agent::Agent,
    announce::{announce, announce_run_resumed, crew_name},
    asp::{OFFLINE, ONLINE, UNREACHABLE},
    guardrail::record_gap_if_guardrail,
    query::recorded_snapshot_reply,
    state::Status,
    timer::{Timer, silence_timeout},
};

// The reasons for `unreachable` after a probe.
const PROBE_ANSWERED: &str = "probe-answered-reporting-broken";
const PROBE_FAILED: &str = "probe-failed";

impl Status {
    /// Responds to the agent's silence timer.
    pub(crate) fn mark_unreachable(&self, agent_id: &str, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(agent_id) else { return };
        if !agent.expects_heartbeats() {
            return;
        }

        let silent_seconds = agent.snapshot.heartbeat_interval_sec * 5 / 2;
        self.record_derived_lifecycle(agent, UNREACHABLE, &format!("no-heartbeat-{silent_seconds}s"), cx);
        announce(agent_id, AgentChange::RunLost(agent.snapshot.run.clone()), cx);
        record_gap_if_guardrail(agent, UNREACHABLE, cx);
    }

    /// Responds to an event from the agent itself. `lifecycle` is the state that the event reports, if any.
    pub(crate) fn on_sign_of_life(&self, agent: &Agent, lifecycle: Option<&str>, cx: &mut Context<Self>) {
        if !agent.snapshot.is_present() && lifecycle != Some(OFFLINE) {
            self.record_derived_lifecycle(agent, lifecycle.unwrap_or(ONLINE), "event-received", cx);
            announce_run_resumed(agent, cx);
        }

        let timeout = silence_timeout(agent.snapshot.heartbeat_interval_sec);
        cx.effects().start_timer(Timer::Silence(agent.id().to_owned()), timeout);
        cx.memory.live.entry(agent.id().to_owned()).or_default().last_event_at = cx.now.monotonic;
    }

    /// A probe's result becomes the reason for `unreachable`. It never ends that state.
    pub(crate) fn report_probe(&self, request: &ReportProbe, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent = self.agent(&request.agent_id)?;
        let reason = if request.answered { PROBE_ANSWERED } else { PROBE_FAILED };
        if agent.snapshot.stale && agent.snapshot.lifecycle_reason.as_deref() != Some(reason) {
            self.record_derived_lifecycle(agent, UNREACHABLE, reason, cx);
        }
        recorded_snapshot_reply(&request.agent_id).into()
    }

    /// Drops an ASP id that has been gone for a long time. A crew member stays, since there are few of those and their
    /// governance state is enforced.
    pub(crate) fn forget(&self, agent_id: &str, cx: &mut Context<Self>) {
        let Some(agent) = self.agents.get(agent_id) else { return };
        if crew_name(agent_id, cx.crew).is_some() || agent.forget_deadline().is_none() {
            return;
        }

        cx.record_for(agent_id, Event::AgentForgotten { agent: agent_id.to_owned() });
        cx.memory.live.remove(agent_id);
        cx.memory.rate_limiters.remove(agent_id);
    }

    fn record_derived_lifecycle(&self, agent: &Agent, to: &str, reason: &str, cx: &mut Context<Self>) {
        let fields = json!({ "dimension": "lifecycle", "from": agent.snapshot.lifecycle, "to": to, "reason": reason });
        self.record_state_change(agent.id(), Source::Server, fields, cx);
    }
}
