//! The part of `AspEvent`'s schema that depends on the event's type, which cannot be derived from the struct.

use schemars::Schema;
use serde_json::{Value, json};

use super::Dimension;

const LIFECYCLE_STATES: &str =
    "registering|initializing|online|idle|busy|at-capacity|paused|draining|stopping|offline|unreachable|crashed";
const HEALTH_STATES: &str =
    "healthy|degraded|rate-limited|quota-exhausted|dependency-down|auth-error|overloaded|unhealthy|stalled";
const TASK_STATES: &str = "submitted|queued|working|input-required|auth-required|awaiting-approval|delegated|retrying|\
                           completed|failed|canceled|rejected|timed-out|unknown";
const FLOOR_STATES: &str = "not-joined|invited|joined|requesting-floor|has-floor|yielded|floor-revoked|left";
const GOVERNANCE_STATES: &str = "normal|sandboxed|quarantined|policy-violation|under-review";

/// Adds the fields that each type of event has.
pub fn add_to(schema: &mut Schema) {
    schema.insert("allOf".to_owned(), json!([register(), heartbeat(), state_change(), floor_change()]));
}

fn register() -> Value {
    let text = json!({ "type": "string" });
    let texts = json!({ "type": "array", "items": text });
    let properties = json!({
        "heartbeatIntervalSec": { "type": "integer", "minimum": 1, "maximum": 300 },
        "name": text, "version": text, "protocols": texts, "capabilities": texts,
        "stallAfterSec": { "type": "integer", "minimum": 1 },
        "healthUrl": { "type": "string", "format": "uri" },
    });
    when("type", "register", &["heartbeatIntervalSec"], properties)
}

fn heartbeat() -> Value {
    let integer = json!({ "type": "integer" });
    let number = json!({ "type": "number" });
    let properties = json!({
        "lifecycle": state(LIFECYCLE_STATES),
        "health": state(HEALTH_STATES),
        "activity": { "type": "string" },
        "progressSeq": { "type": "integer", "minimum": 0 },
        "metrics": { "type": "object", "properties": {
            "queueDepth": integer, "activeTasks": integer, "maxConcurrentTasks": integer, "tokensIn": integer,
            "tokensOut": integer, "latencyMs": number, "costUsd": number, "errorRate": number,
        } },
    });
    when("type", "heartbeat", &[], properties)
}

fn state_change() -> Value {
    let properties = json!({
        "dimension": { "enum": Dimension::ALL },
        "taskId": id(),
        "contextId": id(),
        "maxDurationSec": { "type": "integer", "minimum": 1 },
    });
    let from_and_to = |states| json!({ "from": state(states), "to": state(states) });

    let mut condition = when("type", "state_change", &["dimension", "from", "to"], properties);
    condition["then"]["allOf"] = json!([
        when("dimension", "lifecycle", &[], from_and_to(LIFECYCLE_STATES)),
        when("dimension", "health", &[], from_and_to(HEALTH_STATES)),
        when("dimension", "task", &["taskId"], from_and_to(TASK_STATES)),
        when("dimension", "governance", &[], from_and_to(GOVERNANCE_STATES)),
    ]);
    condition
}

fn floor_change() -> Value {
    let properties = json!({
        "conversationId": id(),
        "from": state(FLOOR_STATES),
        "to": state(FLOOR_STATES),
        "role": { "type": "string", "maxLength": 40 },
    });
    when("type", "floor_change", &["conversationId", "from", "to"], properties)
}

/// A condition: if `field` has `value`, then the event must have the `required` fields and fit `properties`.
fn when(field: &str, value: &str, required: &[&str], properties: Value) -> Value {
    json!({
        "if": { "required": [field], "properties": { field: { "const": value } } },
        "then": { "required": required, "properties": properties },
    })
}

/// One of `states`, or an extension state that begins with `x-`.
fn state(states: &str) -> Value {
    json!({ "type": "string", "maxLength": 64, "pattern": format!("^({states}|x-[a-z0-9-]+)$") })
}

fn id() -> Value {
    json!({ "type": "string", "maxLength": 256, "pattern": r"^[^\x00-\x1f]*$" })
}
