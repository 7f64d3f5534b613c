//! The bus accepts the same messages, escalations and ASP events as their published schemas do.

use std::{fs, path::Path};

use crewbus_protocol::verb::{self, ServiceRequest};
use serde_json::{Value, json};

/// Values of every type, some of them just outside a range or a pattern that a schema has.
fn odd_values() -> Vec<Value> {
    vec![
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
    ]
}

/// Every copy of `value` in which one field or item, at any depth, is left out or replaced by an odd value.
fn mutations(value: &Value) -> Vec<Value> {
    let mut mutated = Vec::new();

    if let Value::Object(fields) = value {
        for (key, field) in fields {
            let mut without_field = fields.clone();
            without_field.remove(key);
            mutated.push(without_field.into());

            for replacement in replacements(field) {
                let mut copy = value.clone();
                copy[key] = replacement;
                mutated.push(copy);
            }
        }
    }

    if let Value::Array(items) = value {
        for (index, item) in items.iter().enumerate() {
            let mut without_item = items.clone();
            without_item.remove(index);
            mutated.push(without_item.into());

            for replacement in replacements(item) {
                let mut copy = value.clone();
                copy[index] = replacement;
                mutated.push(copy);
            }
        }
    }

    mutated
}

/// What to try in place of `value`: each of its own mutations, and each odd value.
fn replacements(value: &Value) -> Vec<Value> {
    [mutations(value), odd_values()].concat()
}

/// Checks that the bus accepts `sample` and each of its mutations exactly when `schema` does. The bus may refuse more
/// only on account of `stricter_fields`.
fn assert_agrees_with_schema<R: ServiceRequest>(schema: &Value, verb: &str, sample: &Value, stricter_fields: &[&str]) {
    let validator = jsonschema::options().should_validate_formats(true).build(schema).unwrap();
    assert!(validator.is_valid(sample));

    let mut bodies = mutations(sample);
    bodies.push(sample.clone());
    for body in bodies {
        let schema_accepts = validator.is_valid(&body);
        match verb::parse::<R>(verb, body.to_string().as_bytes()) {
            Ok(_) => assert!(schema_accepts, "only we accept {body}"),
            Err(refusal) => {
                let may_be_stricter = stricter_fields.iter().any(|field| refusal.details["field"] == *field);
                assert!(!schema_accepts || may_be_stricter, "{refusal}: {body}");
            }
        }
    }
}

/// The schema with this title, among the JSON code blocks of a specification.
fn find_schema(specification: &str, title: &str) -> Value {
    for text_after_fence in specification.split("```json").skip(1) {
        let block = text_after_fence.split("```").next().unwrap();
        let schema: Value = serde_json::from_str(block).unwrap();
        if schema["title"] == title {
            return schema;
        }
    }
    panic!("the specification has no schema with the title {title}");
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The contents of every file under `folder`, at any depth.
fn read_json_files(folder: &Path) -> Vec<Value> {
    let mut values = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            values.extend(read_json_files(&path));
        } else {
            values.push(read_json(&path));
        }
    }
    values
}

mod needs_shared_files {
    use std::fs;

    use crewbus_protocol::{escalation, mail, status};
    use serde_json::json;

    use super::{assert_agrees_with_schema, find_schema, read_json, read_json_files};
    use crate::support::shared;

    const ID: &str = "7c1e4b0a-2f7d-4d1e-9a51-3b8f6c2d9e10";
    const TIMESTAMP: &str = "2026-01-05T09:00:00+01:00";

    #[test]
    #[ignore = "needs ../shared"]
    fn messages_and_escalations_follow_their_published_schemas() {
        let specification = fs::read_to_string(shared("spec/engineering-system.txt")).unwrap();

        // `mine` is a field that the schema does not have.
        let message = json!({
            "message_id": ID,
            "timestamp": TIMESTAMP,
            "from_agent": "ana",
            "to_agent": "bo",
            "message_type": "escalation",
            "priority": "high",
            "mine": 1,
            "payload": {
                "summary": "s",
                "details": "d",
                "affected_workstreams": ["w"],
                "requires_decision": true,
                "mine": 1,
                "options": [{ "description": "d", "tradeoffs": "t", "estimated_effort": "e" }],
            },
        });
        let message_schema = find_schema(&specification, "EngSystemMessage");
        assert_agrees_with_schema::<mail::Request>(&message_schema, "send", &message, &[]);

        let option =
            json!({ "label": "l", "description": "d", "tradeoff": "t", "estimated_time": "e", "risk_level": "low" });
        let question = json!({
            "escalation_id": ID,
            "timestamp": TIMESTAMP,
            "from_agent": "ana",
            "escalation_type": "scope_change",
            "options": [option, option],
            "situation": { "summary": "s", "impact": "i", "root_cause": "r", "what_has_been_tried": "w" },
            "recommendation": "r",
            "deadline_for_decision": "Friday",
        });
        let question_schema = find_schema(&specification, "EscalationToChiefAgentic");
        // The schema allows any text in `from_agent`, but the bus needs the sender's name there.
        assert_agrees_with_schema::<escalation::Request>(&question_schema, "raise", &question, &["from_agent"]);
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn asp_events_follow_their_published_schema() {
        let schema = read_json(&shared("data/asp/asp-event.schema.json"));
        let examples = read_json_files(&shared("data/asp/events"));
        assert_eq!(examples.len(), 6);

        for example in &examples {
            assert_agrees_with_schema::<status::Request>(&schema, "report", example, &[]);
        }
    }
}
