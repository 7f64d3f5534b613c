//! The GenAI conventions, and the names that the coding harnesses use. None is stable, so all are in these tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crewbus_protocol::{
    Refusal, fingerprint, sanitize_line, shorten,
    status::{EndedTask, Observe, Signal, TelemetryCounts, TelemetrySample},
};
use serde_json::Value;

const AGENT_ID: &str = "gen_ai.agent.id";
const ABOUT: [&str; 2] = ["gen_ai.agent.name", "gen_ai.agent.version"];
const FALLBACK_IDS: [&str; 3] = [AGENT_ID, "service.instance.id", "service.name"];
const MODEL_OPERATIONS: [&str; 4] = ["chat", "generate_content", "text_completion", "embeddings"];
/// The new name, and the old.
const SPAN_TOKENS: [[&str; 2]; 2] = [
    ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"],
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"],
];
/// How far up a span's ancestors its agent is looked for.
const DEEPEST: usize = 32;

/// A log event or a metric, and the words for its input and its output tokens. Each list is added up.
type Tokens = (&'static str, &'static [&'static str], &'static [&'static str]);

const EVENTS: [Tokens; 3] = [
    ("api_request", &["input_tokens", "cache_read_tokens", "cache_creation_tokens"], &["output_tokens"]),
    ("codex.sse_event", &["input_token_count"], &["output_token_count"]),
    ("gemini_cli.api_response", &["input_token_count"], &["output_token_count", "thoughts_token_count"]),
];
const METRICS: [Tokens; 6] = [
    ("gen_ai.client.token.usage", &["input"], &["output"]),
    ("gen_ai.client.inference.usage.input_tokens", &[""], &[]),
    ("gen_ai.client.inference.usage.output_tokens", &[], &[""]),
    ("claude_code.token.usage", &["input", "cacheRead", "cacheCreation"], &["output"]),
    ("codex.turn.token_usage", &["input"], &["output"]),
    ("gemini_cli.token.usage", &["input"], &["output", "thought"]),
];
/// The attribute that has one of those words.
const TOKEN_TYPES: [&str; 3] = ["gen_ai.token.type", "token_type", "type"];
const MODELS: [&str; 3] = ["gen_ai.response.model", "gen_ai.request.model", "model"];
const COST_METRIC: &str = "claude_code.cost.usage";
const CUMULATIVE: f64 = 2.0;

fn list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value], Refusal> {
    match &value[field] {
        Value::Array(items) if value.is_object() => Ok(items),
        Value::Null if value.is_object() => Ok(&[]),
        _ => Err(Refusal::invalid(field, "it must be a list, inside an object")),
    }
}

/// JSON has 64-bit numbers as strings, and some programs send all numbers so.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn attribute<'a>(item: &'a Value, key: &str) -> Option<&'a Value> {
    item["attributes"].as_array()?.iter().find(|pair| pair["key"] == key)?["value"].as_object()?.values().next()
}

fn text<'a>(item: &'a Value, key: &str) -> Option<&'a str> {
    attribute(item, key)?.as_str().filter(|text| !text.is_empty())
}

fn amount(item: &Value, key: &str) -> Option<f64> {
    number(attribute(item, key)?)
}

fn model(item: &Value) -> Option<crewbus_protocol::Label> {
    MODELS.iter().find_map(|key| text(item, key)?.parse().ok())
}

fn label(text: &str, chars: usize) -> String {
    shorten(&sanitize_line(shorten(text, chars)), chars)
}

fn key(identity: impl std::fmt::Debug) -> String {
    format!("{:016x}", fingerprint(format!("{identity:?}")))
}

/// An exporter may list the same attributes in another order.
fn in_order(item: &Value) -> BTreeMap<Option<&str>, &Value> {
    item["attributes"].as_array().into_iter().flatten().map(|pair| (pair["key"].as_str(), &pair["value"])).collect()
}

fn hex(span: &Value, field: &str) -> String {
    span[field].as_str().unwrap_or_default().to_lowercase()
}

/// An agent's span may repeat the tokens of its children, so only a model's count.
fn of_span(span: &Value) -> Option<TelemetrySample> {
    let id = format!("{}-{}", hex(span, "traceId"), hex(span, "spanId"));
    let mut sample = TelemetrySample { key: key(&id), model: model(span), ..TelemetrySample::default() };
    let [tokens_in, tokens_out] = SPAN_TOKENS.map(|names| names.iter().find_map(|name| amount(span, name)));
    match text(span, "gen_ai.operation.name") {
        Some("invoke_agent") => {
            let (code, context_id) =
                (&span["status"]["code"], text(span, "gen_ai.conversation.id").map(|id| label(id, 100)));
            sample.task = Some(EndedTask {
                id: label(&id, 64),
                context_id,
                has_failed: code == 2 || code == "STATUS_CODE_ERROR",
            });
        }
        Some("execute_tool") => sample.amount.steps = 1,
        operation if operation.map_or(tokens_in.is_some(), |operation| MODEL_OPERATIONS.contains(&operation)) => {
            let [tokens_in, tokens_out] = [tokens_in, tokens_out].map(|count| count.unwrap_or(0.0) as u64);
            sample.amount = TelemetryCounts { tokens_in, tokens_out, steps: 1, micro_usd: 0 };
            let times = number(&span["endTimeUnixNano"]).zip(number(&span["startTimeUnixNano"]));
            sample.latency_ms = times.map(|(end, start)| ((end - start) / 1e6).round() as u64);
        }
        _ => return None,
    }
    Some(sample)
}

fn of_record(record: &Value) -> Option<TelemetrySample> {
    let name = text(record, "event.name").or(record["eventName"].as_str())?.trim_start_matches("claude_code.");
    let (_, inputs, outputs) = EVENTS.iter().find(|(event, ..)| *event == name)?;
    let [tokens_in, tokens_out] =
        [inputs, outputs].map(|names| names.iter().filter_map(|name| amount(record, name)).sum::<f64>() as u64);
    let amount = TelemetryCounts {
        tokens_in,
        tokens_out,
        micro_usd: (amount(record, "cost_usd").unwrap_or(0.0) * 1e6).round() as u64,
        steps: 1,
    };
    let latency_ms = self::amount(record, "duration_ms").map(|ms| ms as u64);
    (tokens_in > 0 || tokens_out > 0).then(|| TelemetrySample {
        key: key(record),
        amount,
        model: model(record),
        latency_ms,
        task: None,
    })
}

/// All the points of a running total share a key, until it starts again.
fn of_point(point: &Value, metric: &Value, data: &Value, origin: &str) -> Option<TelemetrySample> {
    let (name, value) =
        (metric["name"].as_str()?, ["asInt", "asDouble", "sum"].iter().find_map(|field| number(&point[field]))?);
    let mut amount = TelemetryCounts::default();
    if name == COST_METRIC {
        amount.micro_usd = (value * 1e6).round() as u64;
    } else {
        let (_, inputs, outputs) = METRICS.iter().find(|(metric, ..)| *metric == name)?;
        let kind = TOKEN_TYPES.iter().find_map(|name| text(point, name)).unwrap_or_default();
        [amount.tokens_in, amount.tokens_out] =
            [inputs, outputs].map(|kinds| if kinds.contains(&kind) { value as u64 } else { 0 });
    }
    let end = (number(&data["aggregationTemporality"]) != Some(CUMULATIVE)).then(|| &point["timeUnixNano"]);
    let identity = (name, origin, in_order(point), &point["startTimeUnixNano"], end);
    (amount != TelemetryCounts::default()).then(|| TelemetrySample {
        key: key(identity),
        amount,
        model: model(point),
        ..TelemetrySample::default()
    })
}

fn of_metric<'a>(metric: &'a Value, origin: &str) -> Vec<(&'a Value, Option<TelemetrySample>)> {
    let mut kinds = ["sum", "histogram", "exponentialHistogram"].into_iter().map(|kind| &metric[kind]);
    let data = kinds.find(|data| data.is_object()).unwrap_or(&Value::Null);
    let points = data["dataPoints"].as_array().into_iter().flatten();
    points.map(|point| (point, of_point(point, metric, data, origin))).collect()
}

/// Each span with the nearest of itself and its ancestors that names an agent.
fn with_owners<'a>(spans: &[&'a Value]) -> Vec<(&'a Value, Option<TelemetrySample>)> {
    let by_id: HashMap<_, _> = spans.iter().map(|span| ((hex(span, "traceId"), hex(span, "spanId")), *span)).collect();
    let parent = |span: &&Value| by_id.get(&(hex(span, "traceId"), hex(span, "parentSpanId"))).copied();
    let owner = |span: &'a Value| {
        std::iter::successors(Some(span), parent).take(DEEPEST).find(|span| text(span, AGENT_ID).is_some())
    };
    spans.iter().map(|span| (owner(span).unwrap_or(span), of_span(span))).collect()
}

/// What an export shows of each agent. One with no samples has still shown that it is there.
pub fn agents(signal: Signal, export: &Value) -> Result<Vec<Observe>, Refusal> {
    let [resources, scopes, items] = match signal {
        Signal::Traces => ["resourceSpans", "scopeSpans", "spans"],
        Signal::Logs => ["resourceLogs", "scopeLogs", "logRecords"],
        Signal::Metrics => ["resourceMetrics", "scopeMetrics", "metrics"],
    };
    let mut agents = BTreeMap::new();
    for group in list(export, resources)? {
        let lists = list(group, scopes)?.iter().map(|scope| list(scope, items)).collect::<Result<Vec<_>, _>>()?;
        let (resource, all) = (&group["resource"], Vec::from_iter(lists.into_iter().flatten()));
        let origin = key(in_order(resource));
        let found = match signal {
            Signal::Traces => with_owners(&all),
            Signal::Logs => all.iter().map(|record| (*record, of_record(record))).collect(),
            Signal::Metrics => all.iter().flat_map(|metric| of_metric(metric, &origin)).collect(),
        };
        // A program that names just one agent is that agent.
        let named = BTreeSet::from_iter(found.iter().filter_map(|(owner, _)| text(owner, AGENT_ID)));
        let only = named.first().copied().filter(|_| named.len() == 1);
        let fallback = only.or(FALLBACK_IDS.iter().find_map(|key| text(resource, key))).unwrap_or("unknown_service");
        let [name, version] = ABOUT.map(|key| text(resource, key));
        for (owner, sample) in found {
            let agent_id = label(text(owner, AGENT_ID).unwrap_or(fallback), 160);
            let new = || Observe { agent_id: agent_id.clone(), name: None, version: None, signal, samples: Vec::new() };
            let agent = agents.entry(agent_id.clone()).or_insert_with(new);
            agent.name = text(owner, ABOUT[0]).or(name).map(|name| label(name, 100)).or(agent.name.take());
            agent.version =
                text(owner, ABOUT[1]).or(version).map(|version| label(version, 40)).or(agent.version.take());
            agent.samples.extend(sample);
        }
    }
    Ok(agents.into_values().collect())
}
