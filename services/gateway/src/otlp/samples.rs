//! Reads the figures from one span, log record or data point.
//!
//! Each sample has a key, by which the `status` service recognises a repeat. Those keys are stored, so what is hashed
//! into them must not change.

use std::fmt::Debug;

use crewbus_protocol::{
    Label, fingerprint,
    status::{EndedTask, TelemetryCounts, TelemetrySample},
};
use serde_json::Value;

use super::{
    conventions::{self, TokenMetric},
    json::{hex_id, number, number_attribute, safe_text, sorted_attributes, string_attribute},
};

const MAX_TASK_ID_CHARS: usize = 64;
const MAX_CONTEXT_ID_CHARS: usize = 100;
/// OTLP's `STATUS_CODE_ERROR`.
const STATUS_CODE_ERROR: u64 = 2;
/// OTLP's `AGGREGATION_TEMPORALITY_CUMULATIVE`: each point holds a running total, and not the change since the last.
const TEMPORALITY_CUMULATIVE: f64 = 2.0;

/// One data point, with what it needs from the metric that it belongs to.
pub struct DataPoint<'a> {
    pub point: &'a Value,
    metric_name: Option<&'a str>,
    is_cumulative: bool,
}

/// Only a model's span counts tokens, since an agent's span may repeat those of its children. Codex names the
/// model only in an ancestor.
pub fn from_span<'a>(span: &Value, mut span_and_ancestors: impl Iterator<Item = &'a Value>) -> Option<TelemetrySample> {
    let id = format!("{}-{}", hex_id(span, "traceId"), hex_id(span, "spanId"));
    let model = span_and_ancestors.find_map(model);
    let mut sample = TelemetrySample { key: hash_key(&id), model, ..TelemetrySample::default() };

    let operation = string_attribute(span, conventions::OPERATION);
    let is_model_call = match operation {
        Some(operation) => conventions::MODEL_OPERATIONS.contains(&operation),
        None => first_number(span, conventions::SPAN_TOKENS.input).is_some(),
    };

    if operation == Some(conventions::AGENT_OPERATION) {
        sample.task = Some(ended_task(span, &id));
    } else if operation == Some(conventions::TOOL_OPERATION) {
        sample.amount.steps = 1;
    } else if is_model_call {
        sample.amount.steps = 1;
        sample.amount.tokens = conventions::SPAN_TOKENS.counts(|names| first_number(span, names).unwrap_or(0.0));
        sample.latency_ms = span_duration_ms(span);
    } else {
        return None;
    }
    Some(sample)
}

fn ended_task(span: &Value, id: &str) -> EndedTask {
    let conversation_id = string_attribute(span, conventions::CONVERSATION_ID);
    let status_code = &span["status"]["code"];
    EndedTask {
        id: safe_text(id, MAX_TASK_ID_CHARS),
        context_id: conversation_id.map(|id| safe_text(id, MAX_CONTEXT_ID_CHARS)),
        has_failed: *status_code == STATUS_CODE_ERROR || status_code == "STATUS_CODE_ERROR",
    }
}

fn span_duration_ms(span: &Value) -> Option<u64> {
    let nanoseconds = number(&span["endTimeUnixNano"])? - number(&span["startTimeUnixNano"])?;
    Some((nanoseconds / 1e6).round() as u64)
}

/// Only a known event that reports some tokens gives a sample.
pub fn from_log_record(record: &Value) -> Option<TelemetrySample> {
    let full_name = string_attribute(record, conventions::EVENT_NAME).or(record["eventName"].as_str())?;
    let name = full_name.trim_start_matches(conventions::CLAUDE_CODE_EVENT_PREFIX);
    let event = conventions::USAGE_EVENTS.iter().find(|event| event.name == name)?;

    let tokens = event.attributes.counts(|names| sum_of(record, names));
    if tokens.is_zero() {
        return None;
    }

    let micro_usd = to_micro_usd(number_attribute(record, conventions::EVENT_COST_USD).unwrap_or(0.0));
    Some(TelemetrySample {
        key: hash_key(record),
        amount: TelemetryCounts { tokens, micro_usd, steps: 1 },
        model: model(record),
        latency_ms: number_attribute(record, conventions::EVENT_DURATION_MS).map(|ms| ms as u64),
        task: None,
    })
}

/// The points of a sum or a histogram. Other kinds of metric give none.
pub fn data_points(metric: &Value) -> impl Iterator<Item = DataPoint<'_>> {
    let mut kinds = ["sum", "histogram", "exponentialHistogram"].into_iter().map(|kind| &metric[kind]);
    let data = kinds.find(|data| data.is_object()).unwrap_or(&Value::Null);
    let metric_name = metric["name"].as_str();
    let is_cumulative = number(&data["aggregationTemporality"]) == Some(TEMPORALITY_CUMULATIVE);

    let points = data["dataPoints"].as_array().into_iter().flatten();
    points.map(move |point| DataPoint { point, metric_name, is_cumulative })
}

/// The token metrics to count, given all the metrics of one program.
pub fn token_metrics_of(metrics: &[&Value]) -> &'static [TokenMetric] {
    let is_used = |known: &TokenMetric| metrics.iter().any(|metric| metric["name"] == known.name);
    conventions::TOKEN_METRICS.into_iter().find(|group| group.iter().any(is_used)).unwrap_or_default()
}

/// `resource_key` identifies the program that sent the point. It comes from [`resource_key`].
pub fn from_data_point(
    data_point: &DataPoint,
    resource_key: &str,
    token_metrics: &[TokenMetric],
) -> Option<TelemetrySample> {
    let point = data_point.point;
    let metric_name = data_point.metric_name?;
    let amount = point_amount(point, metric_name, token_metrics)?;
    if amount == TelemetryCounts::default() {
        return None;
    }

    // The points of a running total leave out their own time, so they share a key until the total starts again.
    let end_time = if data_point.is_cumulative { None } else { Some(&point["timeUnixNano"]) };
    let identity = (metric_name, resource_key, sorted_attributes(point), &point["startTimeUnixNano"], end_time);
    Some(TelemetrySample { key: hash_key(identity), amount, model: model(point), ..TelemetrySample::default() })
}

fn point_amount(point: &Value, metric_name: &str, token_metrics: &[TokenMetric]) -> Option<TelemetryCounts> {
    let value = ["asInt", "asDouble", "sum"].iter().find_map(|field| number(&point[field]))?;
    let mut amount = TelemetryCounts::default();
    if metric_name == conventions::COST_METRIC {
        amount.micro_usd = to_micro_usd(value);
        return Some(amount);
    }

    let metric = token_metrics.iter().find(|metric| metric.name == metric_name)?;
    let token_type = conventions::TOKEN_TYPE.iter().find_map(|key| string_attribute(point, key)).unwrap_or_default();
    amount.tokens = metric.types.counts(|types| if types.contains(&token_type) { value } else { 0.0 });
    Some(amount)
}

/// Identifies the program that a resource describes.
pub fn resource_key(resource: &Value) -> String {
    hash_key(sorted_attributes(resource))
}

fn hash_key(identity: impl Debug) -> String {
    format!("{:016x}", fingerprint(format!("{identity:?}")))
}

fn model(item: &Value) -> Option<Label> {
    conventions::MODEL.iter().find_map(|key| string_attribute(item, key)?.parse().ok())
}

fn first_number(item: &Value, keys: &[&str]) -> Option<f64> {
    keys.iter().find_map(|key| number_attribute(item, key))
}

fn sum_of(item: &Value, keys: &[&str]) -> f64 {
    keys.iter().filter_map(|key| number_attribute(item, key)).sum()
}

fn to_micro_usd(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}
