//! Seeded runs in which the same calls are reported through several channels, in any order and with any delay.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Fence, ServiceName,
    service_message::ServiceMessage,
    usage::{Channel, Sample, TokenCounts, TokenUsage},
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::tests::{Bus, begin_attempt, end_attempt, report_from_worker, start};

/// What telemetry says that a call costs, for each of its tokens.
const ESTIMATE_MICRO_USD: u64 = 7;

struct Model {
    name: &'static str,
    /// As telemetry spells it.
    in_telemetry: &'static str,
}

const MODELS: [Model; 2] = [
    Model { name: "claude-sonnet-4-5-20250929", in_telemetry: "claude-sonnet-4-5[1m]" },
    Model { name: "claude-haiku-4-5", in_telemetry: "claude-haiku-4-5" },
];

#[derive(Clone, Copy)]
struct Call {
    model: &'static Model,
    tokens: TokenCounts,
    attempt: u64,
}

fn random_call(rng: &mut Rng, attempt: u64) -> Call {
    // Whole hundreds have a cost in whole millionths of a dollar, so no order of rounding changes a sum.
    let mut count = |most: u64| if rng.bool() { 100 * rng.u64(1..=most) } else { 0 };
    let tokens_cache_read = count(900);
    let tokens_cache_write = count(90);
    let tokens_reasoning = count(20);
    let tokens_in = 100 + count(50) + tokens_cache_read + tokens_cache_write;
    let tokens_out = 100 + count(20) + tokens_reasoning;
    let tokens = TokenCounts { tokens_in, tokens_out, tokens_cache_read, tokens_cache_write, tokens_reasoning };
    Call { model: &MODELS[rng.usize(..MODELS.len())], tokens, attempt }
}

/// `SEED_FACTOR=100` tries a hundred times as many.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let factor = std::env::var("SEED_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    0..count * factor
}

fn task_of(attempt: u64) -> String {
    format!("t-{attempt}")
}

/// One channel, with the calls that it has yet to report.
struct Reporter {
    channel: Channel,
    waiting: VecDeque<Call>,
    reported: TokenCounts,
}

impl Reporter {
    fn report(&mut self, count: usize, bus: &mut Bus) {
        let calls: Vec<Call> = self.waiting.drain(..count).collect();
        for call in &calls {
            self.reported += call.tokens;
        }
        let agent = "ana".parse().unwrap();
        let message = if self.channel == Channel::Asp {
            let tokens = TokenCounts::in_and_out(self.reported.tokens_in, self.reported.tokens_out);
            ServiceMessage::MeterReading { agent, meter: "ana 1".into(), used: TokenUsage { tokens, cost_usd: None } }
        } else {
            let samples = calls.iter().flat_map(|call| self.samples(call)).collect();
            ServiceMessage::UsageReported { agent, channel: self.channel, samples }
        };
        bus.deliver_message(ServiceName::Status, message);
    }

    /// Each channel leaves out something that a real one does.
    fn samples(&self, call: &Call) -> Vec<Sample> {
        let estimate = Some((ESTIMATE_MICRO_USD * call.tokens.total()) as f64 / 1e6);
        let sample = |tokens, cost_usd| Sample {
            usage: TokenUsage { tokens, cost_usd },
            model: call.model.in_telemetry.parse().ok(),
            ..Sample::default()
        };
        match self.channel {
            Channel::Worker => vec![Sample {
                model: call.model.name.parse().ok(),
                task_id: task_of(call.attempt).parse().ok(),
                fence: Some(Fence(call.attempt)),
                ..sample(call.tokens, None)
            }],
            Channel::Logs => vec![sample(TokenCounts { tokens_reasoning: 0, ..call.tokens }, estimate)],
            Channel::Traces => vec![Sample { model: None, ..sample(call.tokens, None) }],
            _ => vec![sample(TokenCounts::default(), estimate), sample(call.tokens, None)],
        }
    }
}

/// Runs some attempts, and has each channel report every call sooner or later. Returns the calls.
fn run(seed: u64, attempts: u64, channels: &[Channel], bus: &mut Bus) -> Vec<Call> {
    let mut calls_rng = Rng::with_seed(seed);
    let mut rng = Rng::with_seed(!seed);
    let reporter =
        |channel: &Channel| Reporter { channel: *channel, waiting: VecDeque::new(), reported: TokenCounts::default() };
    let mut reporters: Vec<Reporter> = channels.iter().map(reporter).collect();
    bus.call("chief", "limit", json!({ "unit": "usd", "period": "total", "limit": 1e6 }));

    let mut calls = Vec::new();
    for attempt in 1..=attempts {
        begin_attempt(bus, "ana", &task_of(attempt), attempt);
        for _ in 0..calls_rng.usize(1..5) {
            let call = random_call(&mut calls_rng, attempt);
            calls.push(call);
            rng.shuffle(&mut reporters);
            for reporter in &mut reporters {
                reporter.waiting.push_back(call);
                if rng.bool() {
                    reporter.report(rng.usize(1..=reporter.waiting.len()), bus);
                }
            }
        }
        end_attempt(bus, &task_of(attempt));
    }
    for reporter in &mut reporters {
        reporter.report(reporter.waiting.len(), bus);
    }
    calls
}

/// The rows that have tokens, without their running time.
fn rows(bus: &mut Bus, by: &[&str]) -> Vec<Value> {
    let mut rows = bus.call("ana", "cost", json!({ "by": by }))["rows"].as_array().unwrap().clone();
    rows.retain(|row| row["tokens_in"] != 0 || row["tokens_out"] != 0 || row["cost_usd"].is_number());
    for row in &mut rows {
        row["running_ms"].take();
    }
    rows
}

fn tokens_by_model(bus: &mut Bus) -> BTreeMap<String, TokenCounts> {
    let entry = |row: Value| (row["model"].as_str().unwrap().to_owned(), serde_json::from_value(row).unwrap());
    rows(bus, &["model"]).into_iter().map(entry).collect()
}

fn sum_by_model(calls: &[Call], name: fn(&Model) -> &'static str) -> BTreeMap<String, TokenCounts> {
    let mut sums = BTreeMap::<String, TokenCounts>::new();
    for call in calls {
        *sums.entry(name(call.model).to_owned()).or_default() += call.tokens;
    }
    sums
}

/// The total cost, which the budget must have counted too.
fn checked_cost(bus: &mut Bus) -> Value {
    let cost = bus.call("ana", "cost", json!({}))["total"]["cost_usd"].clone();
    assert_eq!(bus.call("ana", "budgets", json!({}))["budgets"][0]["spent"], cost);
    cost
}

fn assert_other_channels_change_nothing(seed: u64, attempts: u64, others: &[Channel]) {
    let mut alone = start();
    let calls = run(seed, attempts, &[Channel::Worker], &mut alone);
    assert_eq!(tokens_by_model(&mut alone), sum_by_model(&calls, |model| model.name), "seed {seed}");

    let mut together = start();
    run(seed, attempts, &[&[Channel::Worker], others].concat(), &mut together);
    let found = rows(&mut together, &["task", "model"]);
    let expected = rows(&mut alone, &["task", "model"]);
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected, "seed {seed}");
    }
    assert_eq!(found.len(), expected.len(), "seed {seed}");
    assert_eq!(checked_cost(&mut together), checked_cost(&mut alone), "seed {seed}");
}

#[test]
fn telemetry_and_heartbeats_change_nothing_that_the_worker_has_reported() {
    for seed in seeds(40) {
        let mut rng = Rng::with_seed(seed);
        let mut others = vec![Channel::Logs, Channel::Traces, Channel::Metrics, Channel::Asp];
        others.retain(|_| rng.u8(..4) > 0);
        assert_other_channels_change_nothing(seed, 3, &others);
    }
}

#[test]
fn a_run_that_is_longer_than_what_is_remembered_stays_exact() {
    for seed in seeds(1) {
        assert_other_channels_change_nothing(
            seed,
            45,
            &[Channel::Logs, Channel::Traces, Channel::Metrics, Channel::Asp],
        );
    }
}

#[test]
fn telemetry_alone_gives_each_models_tokens_and_one_cost() {
    for seed in seeds(25) {
        let mut bus = start();
        let calls = run(seed, 2, &[Channel::Logs, Channel::Metrics, Channel::Asp], &mut bus);
        assert_eq!(tokens_by_model(&mut bus), sum_by_model(&calls, |model| model.in_telemetry), "seed {seed}");

        let tokens: u64 = calls.iter().map(|call| call.tokens.total()).sum();
        assert_eq!(checked_cost(&mut bus), (ESTIMATE_MICRO_USD * tokens) as f64 / 1e6, "seed {seed}");
    }
}

#[test]
fn a_channel_that_names_no_model_gets_it_from_one_that_does() {
    for seed in seeds(25) {
        let mut bus = start();
        let calls = run(seed, 2, &[Channel::Traces, Channel::Metrics], &mut bus);
        assert_eq!(tokens_by_model(&mut bus), sum_by_model(&calls, |model| model.in_telemetry), "seed {seed}");
    }
}

#[test]
fn calls_that_only_telemetry_has_seen_are_added_to_their_attempt() {
    let mut bus = start();
    let call = |model: &str, tokens_in: u64| json!({ "usage": { "tokens_in": tokens_in }, "model": model });
    begin_attempt(&mut bus, "ana", "t-1", 1);
    report_from_worker(&mut bus, call("main", 1_000));
    end_attempt(&mut bus, "t-1");

    // The harness was killed, so its telemetry lacks some of the main model's calls.
    let samples = serde_json::from_value(json!([call("main", 600), call("side", 50)])).unwrap();
    let logs = ServiceMessage::UsageReported { agent: "ana".parse().unwrap(), channel: Channel::Logs, samples };
    bus.deliver_message(ServiceName::Status, logs);

    let summary = |row: Value| json!([row["task_id"], row["model"], row["tokens_in"]]);
    let rows: Vec<Value> = rows(&mut bus, &["task", "model"]).into_iter().map(summary).collect();
    assert_eq!(rows, [json!(["t-1", "main", 1_000]), json!(["t-1", "side", 50])]);
}
