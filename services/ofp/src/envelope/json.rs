//! Lenient access to JSON. A value of the wrong type is treated as absent.

use serde_json::{Map, Value};

pub fn array_items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn non_empty_string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// An array of those of `value`'s items that are strings.
pub fn string_array(value: &Value) -> Value {
    array_items(value).filter(|item| item.is_string()).cloned().collect()
}

/// Copies each member of `object` that has one of these keys and a valid value.
pub fn pick_members(object: &Value, keys: &[&str], is_valid: fn(&Value) -> bool) -> Map<String, Value> {
    let mut members = Map::new();
    for &key in keys {
        if is_valid(&object[key]) {
            members.insert(key.to_owned(), object[key].clone());
        }
    }
    members
}
