//! The bus accepts the same messages, escalations and ASP events as their published schemas do.

use std::{fs, path::Path};

use crewbus_protocol::{escalation, mail, status, verb};
use serde_json::{Value, json};

use crate::support::shared;

fn files_under(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path.display().to_string()] }).collect()
}

/// `value` with each of its fields in turn left out, or replaced by something else.
fn mutations(value: &Value) -> Vec<Value> {
    let others = [
        json!(null),
        json!(-1),
        json!(0),
        json!(1.5),
        json!(301),
        json!(""),
        json!("x-odd"),
        json!("two words"),
        json!([]),
        json!({}),
        json!(true),
    ];
    let keys: Vec<Value> = match value {
        Value::Object(fields) => fields.keys().map(|key| json!(key)).collect(),
        Value::Array(items) => (0..items.len()).map(|n| json!(n)).collect(),
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for key in keys {
        let pointer = format!("/{}", key.as_str().map_or(key.to_string(), str::to_owned));
        let mut without = value.clone();
        match &mut without {
            Value::Object(fields) => _ = fields.remove(key.as_str().unwrap()),
            items => _ = items.as_array_mut().unwrap().remove(key.as_u64().unwrap() as usize),
        }
        all.push(without);
        for replacement in mutations(value.pointer(&pointer).unwrap()).into_iter().chain(others.clone()) {
            let mut changed = value.clone();
            *changed.pointer_mut(&pointer).unwrap() = replacement;
            all.push(changed);
        }
    }
    all
}

/// We accept a body exactly when the published schema does, except in the fields where we are `stricter`.
fn agrees<R: verb::ServiceRequest>(published: &Value, verb: &str, sample: &Value, stricter: &[&str]) {
    let published = jsonschema::options().should_validate_formats(true).build(published).unwrap();
    assert!(published.is_valid(sample));
    for body in mutations(sample).iter().chain([sample]) {
        match (verb::parse::<R>(verb, body.to_string().as_bytes()), published.is_valid(body)) {
            (Ok(_), valid) => assert!(valid, "only we accept {body}"),
            (Err(refusal), valid) => {
                assert!(!valid || stricter.iter().any(|field| refusal.details["field"] == *field), "{refusal}: {body}")
            }
        }
    }
}

#[test]
fn messages_and_escalations_follow_their_published_schemas() {
    let Some(path) = shared("spec/engineering-system.txt") else { return };
    let text = fs::read_to_string(path).unwrap();
    let schema = |title: &str| {
        let blocks = text
            .split("```json")
            .skip(1)
            .map(|block| serde_json::from_str::<Value>(block.split("```").next().unwrap()).unwrap());
        blocks.into_iter().find(|schema| schema["title"] == title).unwrap()
    };
    let (id, time) = ("7c1e4b0a-2f7d-4d1e-9a51-3b8f6c2d9e10", "2026-01-05T09:00:00+01:00");
    let message = json!({
        "message_id": id, "timestamp": time, "from_agent": "ana", "to_agent": "bo", "message_type": "escalation", "priority": "high", "mine": 1,
        "payload": {
            "summary": "s", "details": "d", "affected_workstreams": ["w"], "requires_decision": true, "mine": 1,
            "options": [{ "description": "d", "tradeoffs": "t", "estimated_effort": "e" }],
        },
    });
    agrees::<mail::Request>(&schema("EngSystemMessage"), "send", &message, &[]);
    let option =
        json!({ "label": "l", "description": "d", "tradeoff": "t", "estimated_time": "e", "risk_level": "low" });
    let question = json!({
        "escalation_id": id, "timestamp": time, "from_agent": "ana", "escalation_type": "scope_change", "options": [option, option],
        "situation": { "summary": "s", "impact": "i", "root_cause": "r", "what_has_been_tried": "w" },
        "recommendation": "r", "deadline_for_decision": "Friday",
    });
    // `from_agent` has to be the sender's name, so it has to be a name.
    agrees::<escalation::Request>(&schema("EscalationToChiefAgentic"), "raise", &question, &["from_agent"]);
}

#[test]
fn asp_events_follow_their_published_schema() {
    let Some(folder) = shared("data/asp") else { return };
    let read = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let (schema, examples) = (read(&folder.join("asp-event.schema.json")), files_under(&folder.join("events")));
    assert_eq!(examples.len(), 6);
    examples.iter().for_each(|path| agrees::<status::Request>(&schema, "report", &read(Path::new(path)), &[]));
}
