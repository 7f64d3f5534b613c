//! Parses one event of an envelope.

use crewbus_protocol::{
    Code, Refusal, limits,
    ofp::{Addressee, FloorEvent, FloorEventType},
    secret,
};
use serde_json::{Map, Value, json};

use super::{
    dialog_event::{DialogDefaults, normalize_dialog_event},
    json::{array_items, non_empty_string, pick_members},
    manifest::normalize_manifest,
};

/// An event that is larger in the strict form is refused.
pub const MAX_EVENT_BYTES: usize = 16 * limits::KIB;

/// Parses an event into the strict form, with its secrets redacted.
pub fn parse_event(raw: &Value, defaults: &DialogDefaults) -> Result<FloorEvent, Refusal> {
    let raw = secret::redact_value(raw);
    let type_name = raw["eventType"].as_str().unwrap_or_default();
    let event_type = type_name.parse().map_err(|why| Refusal::invalid("eventType", why))?;
    let to = parse_addressee(&raw["to"])?;
    let parameters = normalize_parameters(event_type, &raw["parameters"], defaults)?;
    let event = FloorEvent { event_type, to, reason: non_empty_string(&raw["reason"]), parameters };

    if json!(event).to_string().len() > MAX_EVENT_BYTES {
        return Err(Code::TooLarge.because(format!("an event is at most {MAX_EVENT_BYTES} bytes; say less at a time")));
    }
    Ok(event)
}

/// Returns `None` for an event that is addressed to nobody in particular.
fn parse_addressee(raw: &Value) -> Result<Option<Addressee>, Refusal> {
    let speaker_uri = non_empty_string(&raw["speakerUri"]);
    let service_url = non_empty_string(&raw["serviceUrl"]);
    let private = raw["private"] == true;

    if speaker_uri.is_some() || service_url.is_some() {
        return Ok(Some(Addressee { speaker_uri, service_url, private }));
    }
    if private {
        return Err(Refusal::invalid("to", "a private event needs an addressee"));
    }
    Ok(None)
}

/// Keeps only the parameters that this type of event has.
fn normalize_parameters(
    event_type: FloorEventType,
    raw: &Value,
    defaults: &DialogDefaults,
) -> Result<Map<String, Value>, Refusal> {
    let mut parameters = Map::new();
    match event_type {
        FloorEventType::Utterance => {
            parameters.insert("dialogEvent".to_owned(), normalize_dialog_event(&raw["dialogEvent"], defaults)?);
        }
        FloorEventType::Invite => {
            let history = normalize_history(&raw["dialogHistory"], defaults)?;
            if !history.is_empty() {
                parameters.insert("dialogHistory".to_owned(), history.into());
            }
        }
        FloorEventType::GetManifests => parameters = pick_members(raw, &["recommendScope"], Value::is_string),
        FloorEventType::PublishManifests => {
            for key in ["servicingManifests", "discoveryManifests"] {
                parameters.insert(key.to_owned(), array_items(&raw[key]).map(normalize_manifest).collect());
            }
        }
        _ => {}
    }
    Ok(parameters)
}

/// Normalizes the earlier dialog events that come with an invitation. Each has a default id of its own.
fn normalize_history(raw: &Value, defaults: &DialogDefaults) -> Result<Vec<Value>, Refusal> {
    let mut history = Vec::new();
    for (index, dialog_event) in array_items(raw).enumerate() {
        let id = format!("{}-{index}", defaults.id);
        history.push(normalize_dialog_event(dialog_event, &DialogDefaults { id: &id, ..*defaults })?);
    }
    Ok(history)
}
