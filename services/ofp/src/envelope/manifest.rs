//! Normalizes a *manifest*, which says who an agent is and what it can do.

use serde_json::{Value, json};

use super::json::{pick_members, string_array};

/// An `identification` must have each of these, so one that is missing becomes an empty string.
const REQUIRED_IDENTIFICATION_KEYS: [&str; 5] =
    ["speakerUri", "serviceUrl", "organization", "conversationalName", "synopsis"];

pub fn normalize_manifest(raw: &Value) -> Value {
    let mut manifest = Value::from(pick_members(raw, &["score"], Value::is_number));
    manifest["identification"] = normalize_identification(&raw["identification"]);
    manifest["capabilities"] = match &raw["capabilities"] {
        Value::Array(capabilities) => capabilities.iter().map(normalize_capability).collect(),
        single @ Value::Object(_) => json!([normalize_capability(single)]),
        _ => json!([]),
    };
    manifest
}

fn normalize_identification(raw: &Value) -> Value {
    let mut identification = Value::from(pick_members(raw, &["department", "role"], Value::is_string));
    for key in REQUIRED_IDENTIFICATION_KEYS {
        identification[key] = raw[key].as_str().unwrap_or_default().into();
    }

    let roles = &raw["openFloorRoles"];
    if roles.is_object() {
        identification["openFloorRoles"] = pick_members(roles, &["convener", "discovery"], Value::is_boolean).into();
    }
    identification
}

fn normalize_capability(raw: &Value) -> Value {
    let mut capability = json!({
        "keyphrases": string_array(&raw["keyphrases"]),
        "descriptions": string_array(&raw["descriptions"]),
    });
    if raw["languages"].is_array() {
        capability["languages"] = string_array(&raw["languages"]);
    }

    // One plain list of layers stands for both directions.
    let layers = &raw["supportedLayers"];
    if !layers.is_null() {
        capability["supportedLayers"] = json!({
            "input": string_array(layers.get("input").unwrap_or(layers)),
            "output": string_array(layers.get("output").unwrap_or(layers)),
        });
    }
    capability
}
