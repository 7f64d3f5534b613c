//! Reads other programs' JSON leniently: a value that is absent, or of another type, counts as empty.

use std::path::Path;

use crewbus_local::input::read_text;
use crewbus_protocol::limits::MIB;
use serde_json::Value;

const MAX_FILE_BYTES: usize = 16 * MIB;

/// The text of a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The JSON in one of a harness's own files. It is null if the harness could not read the file either.
pub(crate) fn read_file(path: &Path) -> Value {
    read_text(path, MAX_FILE_BYTES).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// The values of an object's fields.
pub(crate) fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|fields| fields.values())
}

/// The same value as inline TOML. TOML has no null, so that becomes an empty string.
pub fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => toml_edit::Array::from_iter(items.iter().map(to_toml)).into(),
        Value::Object(fields) => {
            toml_edit::InlineTable::from_iter(fields.iter().map(|(key, value)| (key, to_toml(value)))).into()
        }
    }
}
