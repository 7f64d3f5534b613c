//! Agents as OpenTelemetry shows them: their tasks, their tokens, and that they are there.

use std::collections::BTreeMap;

use crewbus_protocol::{
    ServiceName,
    asp::{EventType, Source},
    status::{Event, Observe, Observed, Snapshot, TelemetryCounts, TelemetrySample},
};
use crewbus_replica::Reply;
use serde_json::json;

use crate::{
    Cx, Decided, Status,
    agent::{Agent, LONGEST_INTERVAL_SEC},
    authority::is_own,
    metering,
};

pub fn key(agent_id: &str, sample: &str) -> String {
    format!("sample {sample} {agent_id}")
}

/// One program reports the same tokens in several signals, and perhaps in its heartbeats. So the highest count is shown.
pub fn show(agent: &Agent, snapshot: &mut Snapshot) {
    let Some(total) = agent.telemetry.values().copied().reduce(|one, other| one.combine(other, u64::max)) else {
        return;
    };
    let cost = (total.micro_usd > 0).then(|| ("costUsd", json!(total.micro_usd as f64 / 1e6)));
    for (metric, value) in
        [("tokensIn", json!(total.tokens_in)), ("tokensOut", json!(total.tokens_out))].into_iter().chain(cost)
    {
        if snapshot.metrics.get(metric).and_then(|own| own.as_f64()) < value.as_f64() {
            snapshot.metrics.insert(metric.to_owned(), value);
        }
    }
    snapshot.progress_seq = snapshot.progress_seq.or((total.steps > 0).then_some(total.steps));
}

impl Status {
    /// The bus has called a provider for the agent, and so says what the agent would have said itself.
    pub(crate) fn note_health(&self, name: &crewbus_protocol::Name, to: &str, cx: Cx) {
        let present = self.agents.get(name.as_str()).filter(|agent| agent.snapshot.is_present());
        if let Some(from) = present.map(|agent| &agent.snapshot.health_self_reported).filter(|from| *from != to) {
            let fields = json!({ "dimension": "health", "from": from, "to": to, "reason": "its provider's answer" });
            self.record(
                ServiceName::Status.sender_name(),
                &self.make(EventType::StateChange, name.as_str(), Source::Own, fields, &cx),
                cx,
            );
        }
    }

    /// An agent that reports for itself is left to say whether it is there.
    pub(crate) fn observe(&self, Observe { agent_id, name, version, signal, samples }: &Observe, cx: Cx) -> Decided {
        let id = if is_own(agent_id, &cx) { agent_id.clone() } else { format!("{}:{agent_id}", cx.caller_name()) };
        let agent = self.agents.get(&id);
        match agent {
            None => {
                self.make_room(&id)?;
                let fields = json!({ "heartbeatIntervalSec": LONGEST_INTERVAL_SEC, "name": name, "version": version, "protocols": ["otlp"] });
                self.record(
                    ServiceName::Status.sender_name(),
                    &self.make(EventType::Register, &id, Source::Own, fields, &cx),
                    cx,
                );
            }
            Some(agent) if agent.snapshot.is_inferred() => self.hear(agent, None, cx),
            Some(_) => {}
        }
        let (mut added, mut counted) = (TelemetryCounts::default(), BTreeMap::<String, TelemetryCounts>::new());
        let mut rises = Vec::new();
        for TelemetrySample { key: own, amount, model, latency_ms, task } in samples {
            let before = counted.get(own).copied().or(cx.archive.get(&key(&id, own))?);
            let after = amount.combine(before.unwrap_or_default(), u64::max);
            if before == Some(after) {
                continue;
            }
            let rise = after.combine(before.unwrap_or_default(), u64::saturating_sub);
            added = added.combine(rise, u64::saturating_add);
            rises.push((model.clone(), rise));
            counted.insert(own.clone(), after);
            if let Some(task) = task.as_ref().filter(|task| {
                before.is_none() && agent.is_none_or(|agent| !agent.snapshot.tasks.contains_key(&task.id))
            }) {
                let to = if task.has_failed { "failed" } else { "completed" };
                let fields = json!({ "dimension": "task", "taskId": task.id, "contextId": task.context_id, "from": "working", "to": to });
                self.derive(&id, Source::Supervisor, fields, cx);
            }
            if let Some(latency) = latency_ms.filter(|_| agent.is_none_or(|agent| agent.snapshot.is_inferred())) {
                let pulse = cx.memory.pulses.entry(id.clone()).or_default();
                pulse.heard = cx.now.monotonic;
                pulse.metrics.insert("latencyMs".to_owned(), json!(latency));
            }
        }
        let earlier = agent.and_then(|agent| agent.telemetry.get(signal));
        let has_costs = added.micro_usd > 0 || earlier.is_some_and(|earlier| earlier.micro_usd > 0);
        metering::tell_samples(&id, *signal, has_costs, rises, cx);
        if !counted.is_empty() {
            cx.record_for(&id, Event::TelemetryCounted { agent: id.clone(), signal: *signal, added, counted });
        }
        Reply::success(&Observed { agent_id: id }).into()
    }
}
