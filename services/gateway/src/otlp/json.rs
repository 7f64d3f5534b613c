//! Reads values from OTLP's JSON form. An *item* is anything that has attributes, such as a span or a resource.

use std::collections::BTreeMap;

use crewbus_protocol::{Refusal, sanitize_line, shorten};
use serde_json::Value;

/// The list in an object's field. A missing field is an empty list.
pub fn list<'a>(object: &'a Value, field: &str) -> Result<&'a [Value], Refusal> {
    match &object[field] {
        Value::Array(items) if object.is_object() => Ok(items),
        Value::Null if object.is_object() => Ok(&[]),
        _ => Err(Refusal::invalid(field, "it must be a list, inside an object")),
    }
}

/// OTLP's JSON has 64-bit numbers as strings, and some programs send all numbers that way.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// One of a span's ids. They are hexadecimal, in either case.
pub fn hex_id(span: &Value, field: &str) -> String {
    span[field].as_str().unwrap_or_default().to_lowercase()
}

/// An attribute is written `{"key": "…", "value": {"stringValue": "…"}}`, where the inner field's name is the type.
fn attribute<'a>(item: &'a Value, key: &str) -> Option<&'a Value> {
    let entry = item["attributes"].as_array()?.iter().find(|entry| entry["key"] == key)?;
    entry["value"].as_object()?.values().next()
}

/// An empty string counts as absent.
pub fn string_attribute<'a>(item: &'a Value, key: &str) -> Option<&'a str> {
    attribute(item, key)?.as_str().filter(|text| !text.is_empty())
}

pub fn number_attribute(item: &Value, key: &str) -> Option<f64> {
    number(attribute(item, key)?)
}

/// All of an item's attributes in one fixed order, since an exporter may list them in any.
pub fn sorted_attributes(item: &Value) -> BTreeMap<Option<&str>, &Value> {
    let entries = item["attributes"].as_array().into_iter().flatten();
    entries.map(|entry| (entry["key"].as_str(), &entry["value"])).collect()
}

/// Makes text from an export safe to print, and at most `max_chars` long.
pub fn safe_text(text: &str, max_chars: usize) -> String {
    // The first cut bounds the work of escaping, and the second is needed because escaping can lengthen the text.
    let escaped = sanitize_line(shorten(text, max_chars));
    shorten(&escaped, max_chars)
}
