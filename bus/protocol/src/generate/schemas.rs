//! Generates the files in `schemas/`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::ServiceApi;
use crate::{
    Refusal, ServiceName, definition::Definition, ledger::LoggedEvent, limits, manifest::Manifest, role::AgentTask,
    schema, tools::Tool, verb::VerbSpec,
};

/// Every schema, by its path from the repository's root.
pub fn all(services: &[ServiceApi]) -> BTreeMap<String, Value> {
    let mut schemas = BTreeMap::from([
        ("schemas/error.json".to_owned(), schema::of::<Refusal>()),
        ("schemas/AgentTask.json".to_owned(), schema::of::<AgentTask>()),
        ("schemas/agent-definition.json".to_owned(), schema::of::<Definition>()),
        ("schemas/agent-manifest.json".to_owned(), schema::of::<Manifest>()),
        ("schemas/tool.json".to_owned(), schema::of::<Tool>()),
        ("schemas/event.json".to_owned(), schema::of::<LoggedEvent>()),
    ]);
    for service in services {
        for spec in service.verbs {
            schemas.insert(spec.schema_source.request_file.to_owned(), request_schema(spec));
            schemas.insert(reply_file(spec), (spec.schema_source.reply)());
        }
        if let Some(events) = &service.events_schema {
            schemas.insert(events_file(service.name), events.clone());
        }
    }
    schemas
}

/// A reply's file is named after its type. `#[schemars(rename = "..")]` keeps the path when the type is renamed.
pub fn reply_file(spec: &VerbSpec) -> String {
    let schema = (spec.schema_source.reply)();
    let title = schema["title"].as_str().expect("a derived schema has its type's name");
    format!("schemas/{}/replies/{title}.json", spec.service)
}

pub fn events_file(service: ServiceName) -> String {
    format!("schemas/{service}/events.json")
}

/// The schema against which a verb's requests are validated.
fn request_schema(spec: &VerbSpec) -> Value {
    let mut schema = (spec.schema_source.request)();
    if spec.custom_subject.is_some() {
        // In the published message formats, an optional field may be absent but never `null`.
        forbid_null(&mut schema);
        return schema;
    }

    schema["properties"]["request_id"] = json!({
        "description": "An id of the caller's choice, which makes it safe to send the request again.",
        "type": ["string", "null"], "minLength": 1, "maxLength": limits::MAX_REQUEST_ID_CHARS,
    });
    schema["properties"]["wait_ms"] = json!({
        "description": "How long to wait, if this is a verb that can wait.",
        "type": ["integer", "null"], "minimum": 0, "maximum": limits::MAX_WAIT_MS,
    });
    schema
}

/// Removes `null` from every list of types, values or alternatives, and unwraps a list that has one entry left.
fn forbid_null(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            items.retain(|item| !item.is_null() && item != "null" && item["type"] != "null");
            for item in items {
                forbid_null(item);
            }
        }
        Value::Object(keywords) => {
            for value in keywords.values_mut() {
                forbid_null(value);
            }
            if let Some(only_type) = only_item(keywords.get("type")) {
                keywords.insert("type".to_owned(), only_type);
            }
            if let Some(Value::Object(only_alternative)) = only_item(keywords.get("anyOf")) {
                keywords.extend(only_alternative);
                keywords.shift_remove("anyOf");
            }
        }
        _ => {}
    }
}

/// The item of an array that has exactly one.
fn only_item(array: Option<&Value>) -> Option<Value> {
    match array?.as_array()?.as_slice() {
        [item] => Some(item.clone()),
        _ => None,
    }
}
