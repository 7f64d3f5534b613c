//! What OpenTelemetry shows of an agent: its tokens, its finished tasks, and that it is running.
//!
//! The gateway turns each export into samples. Each sample has a key, and the archive index keeps the highest amount
//! seen for each key. Only the increase is counted, so an export that is sent twice counts once.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Refusal,
    asp::{EventType, Source},
    status::{EndedTask, Event, Observe, Observed, Snapshot, TelemetryCounts, TelemetrySample},
    usage::MICROS_PER_USD,
};
use crewbus_replica::{Context, Outcome, Reply};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    asp::MAX_HEARTBEAT_INTERVAL_SECS,
    authorize::is_callers_id,
    state::Status,
    usage::{self, Increase, TelemetryUsage},
};

/// What the samples of one request add to what has been counted before.
#[derive(Default)]
struct NewCounts {
    /// The sum of `increases`.
    added: TelemetryCounts,
    increases: Vec<Increase>,
    /// The new highest amount for each sample key that has one.
    highest_amounts: BTreeMap<String, TelemetryCounts>,
}

/// The archive key of the highest amount that has been counted for one of an agent's sample keys.
pub fn sample_key(agent_id: &str, key: &str) -> String {
    format!("sample {key} {agent_id}")
}

impl Status {
    pub(crate) fn observe(&self, request: &Observe, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent_id = if is_callers_id(&request.agent_id, cx) {
            request.agent_id.clone()
        } else {
            format!("{}:{}", cx.caller_name(), request.agent_id)
        };

        let agent = self.agents.get(&agent_id);
        match agent {
            None => self.register_from_telemetry(&agent_id, request, cx)?,
            Some(agent) if agent.snapshot.is_inferred() => self.on_sign_of_life(agent, None, cx),
            // An agent that also reports through ASP says for itself whether it is running.
            Some(_) => {}
        }

        let NewCounts { added, increases, highest_amounts } = self.count_samples(&agent_id, &request.samples, cx)?;

        let signal = request.signal;
        let earlier_totals = agent.and_then(|agent| agent.telemetry.get(&signal));
        let has_reported_cost = added.micro_usd > 0 || earlier_totals.is_some_and(|totals| totals.micro_usd > 0);
        usage::send_telemetry(&agent_id, TelemetryUsage { signal, has_reported_cost, increases }, cx);

        if !highest_amounts.is_empty() {
            let event = Event::TelemetryCounted { agent: agent_id.clone(), signal, added, counted: highest_amounts };
            cx.record_for(&agent_id, event);
        }
        Reply::success(&Observed { agent_id }).into()
    }

    fn register_from_telemetry(
        &self,
        agent_id: &str,
        request: &Observe,
        cx: &mut Context<Self>,
    ) -> Result<(), Refusal> {
        self.require_may_add(agent_id)?;
        let fields = json!({
            "heartbeatIntervalSec": MAX_HEARTBEAT_INTERVAL_SECS,
            "name": request.name,
            "version": request.version,
            "protocols": ["otlp"],
        });
        let event = self.new_event(EventType::Register, agent_id, Source::Own, fields, cx);
        self.record_from_bus(&event, cx);
        Ok(())
    }

    /// Works out what the samples add. For each one that is not a repeat, it also takes its task and its latency.
    fn count_samples(
        &self,
        agent_id: &str,
        samples: &[TelemetrySample],
        cx: &mut Context<Self>,
    ) -> Result<NewCounts, Refusal> {
        let reports_through_asp = self.agents.get(agent_id).is_some_and(|agent| !agent.snapshot.is_inferred());
        let mut counts = NewCounts::default();

        for sample in samples {
            let archived = cx.archive.get(&sample_key(agent_id, &sample.key))?;
            let previous = counts.highest_amounts.get(&sample.key).copied().or(archived);
            let highest = sample.amount.combine(previous.unwrap_or_default(), u64::max);
            if previous == Some(highest) {
                continue;
            }

            let amount = highest.combine(previous.unwrap_or_default(), u64::saturating_sub);
            counts.added = counts.added.combine(amount, u64::saturating_add);
            counts.increases.push(Increase { model: sample.model.clone(), amount });
            counts.highest_amounts.insert(sample.key.clone(), highest);

            if let Some(task) = &sample.task
                && previous.is_none()
            {
                self.record_ended_task(agent_id, task, cx);
            }
            if let Some(latency_ms) = sample.latency_ms
                && !reports_through_asp
            {
                let live = cx.memory.live.entry(agent_id.to_owned()).or_default();
                live.last_event_at = cx.now.monotonic;
                live.metrics.insert("latencyMs".to_owned(), json!(latency_ms));
            }
        }
        Ok(counts)
    }

    /// Records the end of a task, unless the agent's snapshot has that task already.
    fn record_ended_task(&self, agent_id: &str, task: &EndedTask, cx: &mut Context<Self>) {
        if self.agents.get(agent_id).is_some_and(|agent| agent.snapshot.tasks.contains_key(&task.id)) {
            return;
        }
        let fields = json!({
            "dimension": "task",
            "taskId": task.id,
            "contextId": task.context_id,
            "from": "working",
            "to": if task.has_failed { "failed" } else { "completed" },
        });
        self.record_state_change(agent_id, Source::Supervisor, fields, cx);
    }
}

/// Adds the agent's telemetry to the metrics of its snapshot.
///
/// One program may report the same tokens in several signals, and in its heartbeats too. So the snapshot shows the
/// highest count, and not the sum.
pub fn add_to_snapshot(agent: &Agent, snapshot: &mut Snapshot) {
    let signal_totals = agent.telemetry.values().copied();
    let Some(highest) = signal_totals.reduce(|a, b| a.combine(b, u64::max)) else { return };

    raise_metric(snapshot, "tokensIn", json!(highest.tokens.tokens_in));
    raise_metric(snapshot, "tokensOut", json!(highest.tokens.tokens_out));
    if highest.micro_usd > 0 {
        raise_metric(snapshot, "costUsd", json!(highest.micro_usd as f64 / MICROS_PER_USD));
    }
    if snapshot.progress_seq.is_none() && highest.steps > 0 {
        snapshot.progress_seq = Some(highest.steps);
    }
}

/// Sets a metric, unless it is at least that high already.
fn raise_metric(snapshot: &mut Snapshot, name: &str, value: Value) {
    let current = snapshot.metrics.get(name).and_then(Value::as_f64);
    if current < value.as_f64() {
        snapshot.metrics.insert(name.to_owned(), value);
    }
}
