//! Events of the Agent Status Protocol, version 0.1.

use schemars::Schema;
use serde_json::{Map, Value, json};

use crate::{Timestamp, words};

pub const VERSION: &str = "0.1";

const LIFECYCLE: &str =
    "registering|initializing|online|idle|busy|at-capacity|paused|draining|stopping|offline|unreachable|crashed";
const HEALTH: &str =
    "healthy|degraded|rate-limited|quota-exhausted|dependency-down|auth-error|overloaded|unhealthy|stalled";
const TASK: &str = "submitted|queued|working|input-required|auth-required|awaiting-approval|delegated|retrying|\
                    completed|failed|canceled|rejected|timed-out|unknown";
const FLOOR: &str = "not-joined|invited|joined|requesting-floor|has-floor|yielded|floor-revoked|left";
const GOVERNANCE: &str = "normal|sandboxed|quarantined|policy-violation|under-review";

words! {
    EventType {
        Register = "register",
        Heartbeat = "heartbeat",
        StateChange = "state_change",
        FloorChange = "floor_change",
        Deregister = "deregister",
    }
}

words! {
    /// The role in which the sender reports.
    #[derive(Default)]
    Source {
        #[default]
        Own = "self",
        Supervisor = "supervisor",
        Guardrail = "guardrail",
        Operator = "operator",
        Peer = "peer",
        Server = "server",
    }
}

words! {
    Dimension {
        Lifecycle = "lifecycle",
        Health = "health",
        Task = "task",
        Governance = "governance",
    }
}

data! {
    /// Reports an agent's status. `register` starts a run; 2.5 silent heartbeat intervals make it `unreachable`.
    #[serde(rename_all = "camelCase")]
    #[schemars(transform = add_conditions)]
    pub struct AspEvent {
        #[schemars(pattern(r"^0\.[0-9]+$"))]
        pub asp_version: String,
        #[serde(rename = "type")]
        pub event_type: EventType,
        /// The agent that the event is about.
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
        #[schemars(length(min = 1, max = 128))]
        pub event_id: String,
        pub seq: u64,
        pub ts: Timestamp,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub source: Option<Source>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 256))]
        pub reason: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ext: Option<Map<String, Value>>,
        /// The fields of the event's type, and any that a later version adds.
        #[serde(flatten)]
        pub fields: Map<String, Value>,
    }
}

impl AspEvent {
    /// An event with the members of the object `fields`.
    pub fn new(
        event_type: EventType,
        agent_id: &str,
        event_id: String,
        seq: u64,
        ts: Timestamp,
        fields: Value,
    ) -> Self {
        let Value::Object(fields) = fields else { unreachable!("callers pass an object") };
        let (asp_version, agent_id) = (VERSION.to_owned(), agent_id.to_owned());
        Self { asp_version, event_type, agent_id, event_id, seq, ts, source: None, reason: None, ext: None, fields }
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// An integer field. As in JSON Schema, `1.0` is one.
    pub fn integer(&self, field: &str) -> Option<u64> {
        let value = self.fields.get(field)?;
        value.as_u64().or_else(|| value.as_f64().map(|float| float as u64))
    }

    pub fn texts(&self, field: &str) -> Vec<String> {
        let items = self.fields.get(field).and_then(Value::as_array).into_iter().flatten();
        items.filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn dimension(&self) -> Option<Dimension> {
        self.text("dimension").filter(|_| self.event_type == EventType::StateChange)?.parse().ok()
    }
}

/// Adds what each type of event, and each dimension, requires.
fn add_conditions(schema: &mut Schema) {
    let state =
        |values: &str| json!({ "type": "string", "maxLength": 64, "pattern": format!("^({values}|x-[a-z0-9-]+)$") });
    let when = |field: &str, value: &str, required: &[&str], properties: Value| {
        json!({
            "if": { "required": [field], "properties": { field: { "const": value } } },
            "then": { "required": required, "properties": properties },
        })
    };
    let change = |values: &str| json!({ "from": state(values), "to": state(values) });
    let (text, id) =
        (json!({ "type": "string" }), json!({ "type": "string", "maxLength": 256, "pattern": r"^[^\x00-\x1f]*$" }));
    let texts = json!({ "type": "array", "items": text });
    let (integer, number) = (json!({ "type": "integer" }), json!({ "type": "number" }));
    let positive = json!({ "type": "integer", "minimum": 1 });

    let register = json!({
        "heartbeatIntervalSec": { "type": "integer", "minimum": 1, "maximum": 300 },
        "name": text, "version": text, "protocols": texts, "capabilities": texts, "stallAfterSec": positive,
        "healthUrl": { "type": "string", "format": "uri" },
    });
    let heartbeat = json!({
        "lifecycle": state(LIFECYCLE), "health": state(HEALTH), "activity": text,
        "progressSeq": { "type": "integer", "minimum": 0 },
        "metrics": { "type": "object", "properties": {
            "queueDepth": integer, "activeTasks": integer, "maxConcurrentTasks": integer, "tokensIn": integer,
            "tokensOut": integer, "latencyMs": number, "costUsd": number, "errorRate": number,
        } },
    });
    let any_change = json!({
        "dimension": { "enum": Dimension::ALL }, "taskId": id, "contextId": id, "maxDurationSec": positive,
    });
    let mut state_change = when("type", "state_change", &["dimension", "from", "to"], any_change);
    state_change["then"]["allOf"] = json!([
        when("dimension", "lifecycle", &[], change(LIFECYCLE)),
        when("dimension", "health", &[], change(HEALTH)),
        when("dimension", "task", &["taskId"], change(TASK)),
        when("dimension", "governance", &[], change(GOVERNANCE)),
    ]);
    let floor = json!({ "conversationId": id, "from": state(FLOOR), "to": state(FLOOR), "role": { "type": "string", "maxLength": 40 } });
    let conditions = json!([
        when("type", "register", &["heartbeatIntervalSec"], register),
        when("type", "heartbeat", &[], heartbeat),
        state_change,
        when("type", "floor_change", &["conversationId", "from", "to"], floor),
    ]);
    schema.insert("allOf".to_owned(), conditions);
}
