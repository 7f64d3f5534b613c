//! Finds the agent that each span, log record or data point of an export belongs to, and groups the samples by agent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter::successors,
};

use crewbus_protocol::{
    Refusal,
    status::{Observe, Signal, TelemetrySample},
};
use serde_json::Value;

use super::{
    conventions::{AGENT_ID, AGENT_NAME, AGENT_VERSION, RESOURCE_IDS},
    json::{hex_id, list, safe_text, string_attribute},
    samples,
};

/// How many spans are searched for an agent's id: a span itself, and then its ancestors.
const MAX_SEARCHED_SPANS: usize = 32;
/// OpenTelemetry's name for a program that gives none.
const UNKNOWN_SERVICE: &str = "unknown_service";

const MAX_AGENT_ID_CHARS: usize = 160;
const MAX_NAME_CHARS: usize = 100;
const MAX_VERSION_CHARS: usize = 40;

/// The fields that hold the three nested lists of one signal's export.
struct ExportFields {
    resources: &'static str,
    scopes: &'static str,
    items: &'static str,
}

impl ExportFields {
    fn of(signal: Signal) -> Self {
        match signal {
            Signal::Traces => Self { resources: "resourceSpans", scopes: "scopeSpans", items: "spans" },
            Signal::Logs => Self { resources: "resourceLogs", scopes: "scopeLogs", items: "logRecords" },
            Signal::Metrics => Self { resources: "resourceMetrics", scopes: "scopeMetrics", items: "metrics" },
        }
    }
}

/// What one span, log record or data point shows.
struct Reading<'a> {
    /// The item whose attributes may name the agent. For a span, it may be an ancestor.
    owner: &'a Value,
    sample: Option<TelemetrySample>,
}

/// What an export shows of each agent. An agent with no samples is included, since it has shown that it is running.
pub fn observations(signal: Signal, export: &Value) -> Result<Vec<Observe>, Refusal> {
    let fields = ExportFields::of(signal);
    let mut by_agent = BTreeMap::new();
    for group in list(export, fields.resources)? {
        let mut items = Vec::new();
        for scope in list(group, fields.scopes)? {
            items.extend(list(scope, fields.items)?);
        }

        let resource = &group["resource"];
        let readings = match signal {
            Signal::Traces => read_spans(&items),
            Signal::Logs => read_log_records(&items),
            Signal::Metrics => read_metrics(&items, resource),
        };
        add_readings(&mut by_agent, readings, resource, signal);
    }
    Ok(by_agent.into_values().collect())
}

/// A span's owner is the nearest of itself and its ancestors that names an agent.
fn read_spans<'a>(spans: &[&'a Value]) -> Vec<Reading<'a>> {
    let mut by_trace_and_id = HashMap::new();
    for &span in spans {
        by_trace_and_id.insert((hex_id(span, "traceId"), hex_id(span, "spanId")), span);
    }
    let parent = |span: &&Value| by_trace_and_id.get(&(hex_id(span, "traceId"), hex_id(span, "parentSpanId"))).copied();

    let mut readings = Vec::new();
    for &span in spans {
        let lineage = || successors(Some(span), parent).take(MAX_SEARCHED_SPANS);
        let owner = lineage().find(|candidate| string_attribute(candidate, AGENT_ID).is_some()).unwrap_or(span);
        readings.push(Reading { owner, sample: samples::from_span(span, lineage()) });
    }
    readings
}

fn read_log_records<'a>(records: &[&'a Value]) -> Vec<Reading<'a>> {
    records.iter().map(|record| Reading { owner: record, sample: samples::from_log_record(record) }).collect()
}

fn read_metrics<'a>(metrics: &[&'a Value], resource: &Value) -> Vec<Reading<'a>> {
    let resource_key = samples::resource_key(resource);
    let token_metrics = samples::token_metrics_of(metrics);
    let mut readings = Vec::new();
    for metric in metrics {
        for data_point in samples::data_points(metric) {
            let sample = samples::from_data_point(&data_point, &resource_key, token_metrics);
            readings.push(Reading { owner: data_point.point, sample });
        }
    }
    readings
}

/// Adds the readings of one resource to their agents. An owner's own attributes override the resource's.
fn add_readings(by_agent: &mut BTreeMap<String, Observe>, readings: Vec<Reading>, resource: &Value, signal: Signal) {
    let default_agent_id = default_agent_id(&readings, resource);
    let resource_name = string_attribute(resource, AGENT_NAME);
    let resource_version = string_attribute(resource, AGENT_VERSION);

    for Reading { owner, sample } in readings {
        let agent_id = safe_text(string_attribute(owner, AGENT_ID).unwrap_or(default_agent_id), MAX_AGENT_ID_CHARS);
        let agent = by_agent.entry(agent_id).or_insert_with_key(|agent_id| Observe {
            agent_id: agent_id.clone(),
            name: None,
            version: None,
            signal,
            samples: Vec::new(),
        });

        if let Some(name) = string_attribute(owner, AGENT_NAME).or(resource_name) {
            agent.name = Some(safe_text(name, MAX_NAME_CHARS));
        }
        if let Some(version) = string_attribute(owner, AGENT_VERSION).or(resource_version) {
            agent.version = Some(safe_text(version, MAX_VERSION_CHARS));
        }
        if let Some(sample) = sample {
            agent.samples.push(sample);
        }
    }
}

/// The agent of the readings that name none. If all the others name the same agent, the whole program is that agent.
fn default_agent_id<'a>(readings: &[Reading<'a>], resource: &'a Value) -> &'a str {
    let named: BTreeSet<_> = readings.iter().filter_map(|reading| string_attribute(reading.owner, AGENT_ID)).collect();
    if named.len() == 1
        && let Some(only) = named.first()
    {
        return only;
    }
    RESOURCE_IDS.iter().find_map(|key| string_attribute(resource, key)).unwrap_or(UNKNOWN_SERVICE)
}
