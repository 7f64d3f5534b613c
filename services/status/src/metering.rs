//! Passes on to the usage service what heartbeats and OpenTelemetry say has been used.

use std::time::Duration;

use crewbus_protocol::{
    Name, ServiceName,
    service_message::ServiceMessage,
    status::{Signal, TelemetryCounts},
    usage::{Channel, MAX_TOKENS, MAX_USD, MICROS_PER_USD, Sample, TokenUsage},
};
use crewbus_replica::Deadline;
use serde_json::{Map, Value};

use crate::{Cx, Timer, agent::Agent};

/// Totals may rise with every heartbeat, and each telling is a record.
const TELL_AFTER: Deadline = Deadline::After(Duration::from_secs(2));

/// An ASP id that is no agent's name is charged to the credential that reports for it.
fn payer(agent_id: &str, credential: &Name, cx: &Cx) -> Name {
    agent_id.parse().ok().filter(|name| cx.crew.is_known(name)).unwrap_or_else(|| credential.clone())
}

fn totals(metrics: &Map<String, Value>) -> TokenUsage {
    let [tokens_in, tokens_out, cost] =
        ["tokensIn", "tokensOut", "costUsd"].map(|name| metrics.get(name).and_then(Value::as_f64));
    let tokens = |count: Option<f64>| (count.unwrap_or(0.0) as u64).min(MAX_TOKENS);
    // A plan with no prices reports a cost of nothing, which is unknown and not free.
    TokenUsage {
        tokens_in: tokens(tokens_in),
        tokens_out: tokens(tokens_out),
        cost_usd: cost.filter(|cost| *cost > 0.0).map(|cost| cost.min(MAX_USD)),
    }
}

/// After a heartbeat. One with no totals leaves the last ones to be told.
pub fn note(agent_id: &str, cx: Cx) {
    let Some(pulse) = cx.memory.pulses.get_mut(agent_id) else { return };
    let used = totals(&pulse.metrics);
    if !used.is_empty() && used != pulse.used {
        (pulse.used, pulse.is_told) = (used, false);
        cx.effects().start_timer_unless_running(Timer::Meter(agent_id.to_owned()), TELL_AFTER);
    }
}

pub fn tell(Agent { snapshot, .. }: &Agent, cx: Cx) {
    let pulse = cx.memory.pulses.get_mut(&snapshot.agent_id).filter(|pulse| !pulse.is_told && !pulse.used.is_empty());
    let Some(pulse) = pulse else { return };
    pulse.is_told = true;
    let (used, meter) = (pulse.used, format!("{} {}", snapshot.agent_id, snapshot.run));
    let agent = payer(&snapshot.agent_id, &snapshot.reported_by, &cx);
    cx.send_message(ServiceName::Usage, ServiceMessage::MeterReading { agent, meter, used });
}

/// A cost may come in points of its own. So once a signal has had one, its tokens are not priced again.
pub fn tell_samples(
    agent_id: &str,
    signal: Signal,
    has_costs: bool,
    rises: Vec<(Option<crewbus_protocol::Label>, TelemetryCounts)>,
    cx: Cx,
) {
    let sample = |(model, TelemetryCounts { tokens_in, tokens_out, micro_usd, .. })| {
        let cost_usd =
            (micro_usd > 0 || has_costs && signal == Signal::Metrics).then_some(micro_usd as f64 / MICROS_PER_USD);
        Sample { usage: TokenUsage { tokens_in, tokens_out, cost_usd }, model, ..Sample::default() }
    };
    let is_usage =
        |(_, amount): &(_, TelemetryCounts)| TelemetryCounts { steps: 0, ..*amount } != TelemetryCounts::default();
    let samples: Vec<_> = rises.into_iter().filter(is_usage).map(sample).collect();
    let channel = match signal {
        Signal::Traces => Channel::Traces,
        Signal::Logs => Channel::Logs,
        Signal::Metrics => Channel::Metrics,
    };
    if !samples.is_empty() {
        let agent = payer(agent_id, cx.caller_name(), &cx);
        cx.send_message(ServiceName::Usage, ServiceMessage::UsageReported { agent, channel, samples });
    }
}
