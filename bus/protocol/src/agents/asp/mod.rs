//! Events of the Agent Status Protocol (ASP), version 0.1, by which agents report that they are alive and how they are.

#[cfg(test)]
mod conditions;

use serde_json::{Map, Value};

use crate::Timestamp;

pub const VERSION: &str = "0.1";

string_enum! {
    /// The type of an ASP event, which decides what further fields it has.
    EventType {
        Register = "register",
        Heartbeat = "heartbeat",
        StateChange = "state_change",
        FloorChange = "floor_change",
        Deregister = "deregister",
    }
}

string_enum! {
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

string_enum! {
    /// The part of an agent's state that a `state_change` event is about.
    Dimension {
        Lifecycle = "lifecycle",
        Health = "health",
        Task = "task",
        Governance = "governance",
    }
}

data! {
    /// Reports an agent's status. A `register` event starts a run. After 2.5 heartbeat intervals with no event, the
    /// agent is `unreachable`.
    #[serde(rename_all = "camelCase")]
    #[schemars(transform = conditions::add_to)]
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
        /// Numbers the sender's events, so that a late or repeated one can be recognised.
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
    /// An event that has the members of `fields`, which must be an object.
    pub fn new(
        event_type: EventType,
        agent_id: &str,
        event_id: String,
        seq: u64,
        ts: Timestamp,
        fields: Value,
    ) -> Self {
        let Value::Object(fields) = fields else { unreachable!("callers pass an object") };
        Self {
            asp_version: VERSION.to_owned(),
            event_type,
            agent_id: agent_id.to_owned(),
            event_id,
            seq,
            ts,
            source: None,
            reason: None,
            ext: None,
            fields,
        }
    }

    pub fn string_field(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// As in JSON Schema, `1.0` counts as an integer.
    pub fn integer_field(&self, field: &str) -> Option<u64> {
        let value = self.fields.get(field)?;
        value.as_u64().or_else(|| value.as_f64().map(|float| float as u64))
    }

    /// The strings in an array field. The list is empty if there is no such field.
    pub fn string_list_field(&self, field: &str) -> Vec<String> {
        let Some(Value::Array(items)) = self.fields.get(field) else { return Vec::new() };
        items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// `None` unless this is a `state_change` event.
    pub fn dimension(&self) -> Option<Dimension> {
        if self.event_type != EventType::StateChange {
            return None;
        }
        self.string_field("dimension")?.parse().ok()
    }
}
