//! Normalizes a *dialog event*, which is the content of an utterance: who said what, and when.

use chrono::{NaiveDateTime, SecondsFormat};
use crewbus_protocol::{Refusal, Timestamp};
use serde_json::{Map, Value, json};

use super::json::{array_items, pick_members, string_array};

/// What a dialog event is given if it lacks its own id, speaker or start time.
pub struct DialogDefaults<'a> {
    pub id: &'a str,
    pub speaker_uri: &'a str,
    pub now: Timestamp,
}

pub fn normalize_dialog_event(raw: &Value, defaults: &DialogDefaults) -> Result<Value, Refusal> {
    let has_text = raw["features"]["text"]["tokens"].is_array();
    let Some(features) = raw["features"].as_object().filter(|_| has_text) else {
        return Err(Refusal::invalid("dialogEvent", "it has no features.text.tokens"));
    };

    let mut event = Value::from(pick_members(raw, &["previousId"], Value::is_string));
    event["id"] = raw["id"].as_str().unwrap_or(defaults.id).into();
    event["speakerUri"] = raw["speakerUri"].as_str().unwrap_or(defaults.speaker_uri).into();
    event["span"] = normalize_span(&raw["span"]).unwrap_or_else(|| json!({ "startTime": format_time(defaults.now) }));
    event["features"] = features.iter().map(|(name, feature)| (name, normalize_feature(feature))).collect();
    Ok(event)
}

fn normalize_feature(raw: &Value) -> Value {
    let mut feature = Value::from(pick_members(raw, &["lang", "encoding", "tokenSchema"], Value::is_string));
    feature["mimeType"] = raw["mimeType"].as_str().unwrap_or("text/plain").into();
    feature["tokens"] = normalize_tokens(&raw["tokens"]);
    if let Some(alternates) = raw["alternates"].as_array() {
        feature["alternates"] = alternates.iter().map(normalize_tokens).collect();
    }
    feature
}

fn normalize_tokens(raw: &Value) -> Value {
    array_items(raw).filter_map(normalize_token).collect()
}

/// A token has a `value` or else a `valueUrl`. One that has neither is dropped.
fn normalize_token(raw: &Value) -> Option<Value> {
    let mut token = if !raw["value"].is_null() {
        json!({ "value": raw["value"] })
    } else if raw["valueUrl"].is_string() {
        json!({ "valueUrl": raw["valueUrl"] })
    } else {
        return None;
    };

    if raw["confidence"].is_number() {
        token["confidence"] = raw["confidence"].clone();
    }
    if let Some(span) = normalize_span(&raw["span"]) {
        token["span"] = span;
    }
    if let Some(links) = raw.get("links") {
        token["links"] = string_array(links);
    }
    Some(token)
}

/// Each end of a span is a time or else an offset. A span that has no start is dropped.
fn normalize_span(raw: &Value) -> Option<Value> {
    let mut span = Map::new();
    for (time_key, offset_key) in [("startTime", "startOffset"), ("endTime", "endOffset")] {
        if let Some(time) = parse_time(&raw[time_key]) {
            span.insert(time_key.to_owned(), format_time(time).into());
        } else if raw[offset_key].is_string() {
            span.insert(offset_key.to_owned(), raw[offset_key].clone());
        }
    }

    let has_start = span.contains_key("startTime") || span.contains_key("startOffset");
    has_start.then(|| span.into())
}

/// A space may stand for the `T`, and a time with no zone is taken as UTC.
fn parse_time(value: &Value) -> Option<Timestamp> {
    let text = value.as_str()?.replace(' ', "T");
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let without_zone: NaiveDateTime = text.parse().ok()?;
    Some(without_zone.and_utc())
}

fn format_time(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}
