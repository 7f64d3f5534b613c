//! The fields that a message and an escalation both have, and that the user need not supply.

use crewbus_protocol::Name;
use serde_json::{Value, json};
use uuid::Uuid;

/// Removes a message's null fields, and adds a new id, the time and the sender unless it has them already.
pub fn fill_envelope(mut message: Value, id_field: &str, sender: &Name) -> Value {
    let fields = message.as_object_mut().expect("a message is an object");
    fields.retain(|_, value| !value.is_null());
    fields.entry(id_field).or_insert(json!(Uuid::new_v4()));
    fields.entry("timestamp").or_insert(json!(chrono::Utc::now()));
    fields.entry("from_agent").or_insert(json!(sender));
    message
}
