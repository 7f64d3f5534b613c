//! Sends the tokens and cost that heartbeats and OpenTelemetry report to the `usage` service.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Label, Name, ServiceName,
    service_message::ServiceMessage,
    status::{Signal, TelemetryCounts},
    usage::{Channel, MAX_TOKENS, MAX_USD, MICROS_PER_USD, Sample, TokenCounts, TokenUsage},
};
use crewbus_replica::{Context, Crew, Deadline};
use serde_json::{Map, Value};

use crate::{agent::Agent, announce::crew_name, state::Status, timer::Timer};

/// Totals may rise with every heartbeat, and each message to `usage` is a write to the ledger. So they wait this long.
const SEND_DELAY: Deadline = Deadline::After(Duration::from_secs(2));

/// What one OpenTelemetry export has added to an agent's totals.
pub struct TelemetryUsage {
    pub signal: Signal,
    /// Whether this signal has ever reported a cost for the agent, in this export or an earlier one.
    pub has_reported_cost: bool,
    pub increases: Vec<Increase>,
}

/// What one sample of an export has added.
pub struct Increase {
    pub model: Option<Label>,
    pub amount: TelemetryCounts,
}

/// Takes the running totals from the agent's latest metrics, and starts the timer that sends them. If the metrics have
/// no totals, any earlier ones are still sent.
pub fn update_heartbeat_totals(agent_id: &str, cx: &mut Context<Status>) {
    let Some(live) = cx.memory.live.get_mut(agent_id) else { return };
    let usage = usage_in_metrics(&live.metrics);
    if usage.is_empty() || usage == live.usage {
        return;
    }

    live.usage = usage;
    live.is_usage_sent = false;
    cx.effects().start_timer_unless_running(Timer::SendUsage(agent_id.to_owned()), SEND_DELAY);
}

/// Sends the running totals of the agent's current run, unless they have been sent already.
pub fn send_heartbeat_totals(agent: &Agent, cx: &mut Context<Status>) {
    let Some(live) = cx.memory.live.get_mut(agent.id()) else { return };
    if live.is_usage_sent || live.usage.is_empty() {
        return;
    }

    live.is_usage_sent = true;
    let reading = ServiceMessage::MeterReading {
        agent: payer(agent.id(), &agent.snapshot.reported_by, cx.crew),
        meter: format!("{} {}", agent.id(), agent.snapshot.run),
        used: live.usage,
    };
    cx.send_message(ServiceName::Usage, reading);
}

pub fn send_telemetry(agent_id: &str, usage: TelemetryUsage, cx: &mut Context<Status>) {
    // Metrics may report a cost in data points of its own. Once they have, their tokens must not be priced as well.
    let is_cost_separate = usage.has_reported_cost && usage.signal == Signal::Metrics;

    let increases = if usage.signal == Signal::Metrics { merge_by_model(usage.increases) } else { usage.increases };
    let mut samples = Vec::new();
    for Increase { model, amount } in increases {
        let TelemetryCounts { tokens, micro_usd, steps: _ } = amount;
        if tokens.is_zero() && micro_usd == 0 {
            continue;
        }
        let cost_usd = (micro_usd > 0 || is_cost_separate).then_some(micro_usd as f64 / MICROS_PER_USD);
        samples.push(Sample { usage: TokenUsage { tokens, cost_usd }, model, ..Sample::default() });
    }
    if samples.is_empty() {
        return;
    }

    let channel = match usage.signal {
        Signal::Traces => Channel::Traces,
        Signal::Logs => Channel::Logs,
        Signal::Metrics => Channel::Metrics,
    };
    let agent = payer(agent_id, cx.caller_name(), cx.crew);
    cx.send_message(ServiceName::Usage, ServiceMessage::UsageReported { agent, channel, samples });
}

/// A metric has one data point for each kind of token. Cached tokens can be priced only beside the input that they are
/// a part of.
fn merge_by_model(increases: Vec<Increase>) -> Vec<Increase> {
    let mut sums = BTreeMap::<_, TelemetryCounts>::new();
    for Increase { model, amount } in increases {
        let sum = sums.entry(model).or_default();
        *sum = sum.combine(amount, u64::saturating_add);
    }
    sums.into_iter().map(|(model, amount)| Increase { model, amount }).collect()
}

/// Who is charged. An ASP id that is not a crew member's name is charged to the name that reports for it.
fn payer(agent_id: &str, reporter: &Name, crew: &Crew) -> Name {
    crew_name(agent_id, crew).unwrap_or_else(|| reporter.clone())
}

fn usage_in_metrics(metrics: &Map<String, Value>) -> TokenUsage {
    let number = |name: &str| metrics.get(name).and_then(Value::as_f64).unwrap_or(0.0);
    let tokens = |name: &str| (number(name) as u64).min(MAX_TOKENS);

    // An agent whose subscription has no prices reports a cost of zero. That means unknown, and not free.
    let cost = number("costUsd");
    let cost_usd = (cost > 0.0).then_some(cost.min(MAX_USD));
    TokenUsage { tokens: TokenCounts::in_and_out(tokens("tokensIn"), tokens("tokensOut")), cost_usd }
}
