//! Parses and builds Open Floor envelopes.
//!
//! Agents send looser forms than the specification's. Parsing accepts those and *normalizes* them into the strict form:
//! it fills in what is missing, and drops members that are unknown or of the wrong type. Only that form is stored and
//! sent.

mod dialog_event;
mod event;
mod json;
mod manifest;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Code, Refusal, Timestamp,
    ofp::{ConversationId, FloorEvent},
    shorten,
};
use serde_json::{Value, json};

use self::json::{non_empty_string, pick_members};
pub use self::{dialog_event::DialogDefaults, event::parse_event, manifest::normalize_manifest};

/// An envelope with more events is refused.
const MAX_EVENTS: usize = 20;
/// How much of a refusal's message is quoted in an event's `reason`.
const MAX_QUOTED_CHARS: usize = 300;

/// What the floor manager uses of an envelope that it has received.
pub struct Envelope {
    pub conversation_id: ConversationId,
    pub sender_uri: String,
    pub events: Vec<FloorEvent>,
}

/// Parses an envelope. A dialog event that has no id is given one that starts with `id_prefix`.
pub fn parse(body: &Value, id_prefix: &str, now: Timestamp) -> Result<Envelope, Refusal> {
    let version = required_string(body, "openFloor.schema.version")?;
    if !version.starts_with("1.") {
        return Err(Refusal::invalid("openFloor.schema.version", "only versions 1.0 and 1.1 are supported"));
    }
    let conversation_id = required_string(body, "openFloor.conversation.id")?
        .parse()
        .map_err(|why| Refusal::invalid("openFloor.conversation.id", why))?;
    let sender_uri = required_string(body, "openFloor.sender.speakerUri")?;

    let Some(raw_events) = body["openFloor"]["events"].as_array() else {
        return Err(Refusal::invalid("openFloor.events", "it must be a list, which may be empty"));
    };
    if raw_events.len() > MAX_EVENTS {
        let message = format!("an envelope has at most {MAX_EVENTS} events; send fewer at a time");
        return Err(Code::TooLarge.because(message));
    }

    // Version 1.0 had a `context` event, which is skipped. In 1.1, its history goes with an invitation.
    let supported = raw_events.iter().filter(|raw| raw["eventType"] != "context");
    let mut events = Vec::new();
    for (index, raw) in supported.enumerate() {
        let defaults = DialogDefaults { id: &format!("{id_prefix}-{index}"), speaker_uri: &sender_uri, now };
        events.push(parse_event(raw, &defaults)?);
    }
    Ok(Envelope { conversation_id, sender_uri, events })
}

/// The string at a path such as `openFloor.schema.version`.
fn required_string(body: &Value, path: &str) -> Result<String, Refusal> {
    let value = path.split('.').fold(body, |parent, key| &parent[key]);
    non_empty_string(value)
        .ok_or_else(|| Refusal::invalid(path, "it is required, and must be a string that is not empty"))
}

/// Builds an envelope. `sender` may be a whole `identification`, of which only the URI and the URL are used.
pub fn build(conversation: Value, sender: &Value, events: &[FloorEvent]) -> Value {
    json!({
        "openFloor": {
            "schema": { "version": "1.1.0" },
            "conversation": conversation,
            "sender": pick_members(sender, &["speakerUri", "serviceUrl"], Value::is_string),
            "events": events,
        }
    })
}

/// The `reason` with which an external agent is uninvited when its reply has been refused.
pub fn invalid_reply_reason(refusal: &Refusal) -> String {
    format!("@error it gave an answer that cannot be used: {}", shorten(&refusal.message, MAX_QUOTED_CHARS))
}
