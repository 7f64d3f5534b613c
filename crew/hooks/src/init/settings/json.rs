//! Edits the syntax tree of a JSON settings file.

use std::path::Path;

use crewbus_harness::Harness;
use crewbus_local::input::{error_at_line, json_problem};
use crewbus_protocol::Refusal;
use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstInputValue, CstObject, CstRootNode},
};
use serde_json::Value;

use super::{Fields, OUR_ENTRY, compare::has_item};

/// Parses a file as strictly as the harness that reads it does. An empty file counts as an empty object.
pub fn parse(text: &str, file_name: &str) -> Result<CstRootNode, Refusal> {
    let text = if text.trim().is_empty() { "{}\n" } else { text };
    if !Harness::allows_comments_in(Path::new(file_name))
        && let Err(error) = serde_json::from_str::<Value>(text)
    {
        return Err(error_at_line(file_name, error.line(), json_problem(&error)));
    }

    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    CstRootNode::parse(text, &options).map_err(|error| error_at_line(file_name, error.line_display(), error.kind()))
}

pub fn add(object: &CstObject, fields: &Fields) {
    for (key, value) in fields {
        if let Value::Object(inner_fields) = value
            && let Some(inner_object) = object.object_value(key)
        {
            add(&inner_object, inner_fields);
        } else if let Value::Array(items) = value
            && let Some(list) = object.array_value(key)
        {
            for item in items {
                list.append(to_node(item));
            }
        } else {
            object.append(key, to_node(value));
        }
    }
}

pub fn remove(object: &CstObject, fields: &Fields) {
    for (key, value) in fields {
        let Some(property) = object.get(key) else { continue };
        let has_nothing_of_the_users = if key == OUR_ENTRY {
            true
        } else if let Value::Object(inner_fields) = value
            && let Some(inner_object) = property.object_value()
        {
            remove(&inner_object, inner_fields);
            inner_object.properties().is_empty()
        } else if let Value::Array(items) = value
            && let Some(list) = property.array_value()
        {
            remove_items(&list, items);
            list.elements().is_empty()
        } else {
            property.to_serde_value().as_ref() == Some(value)
        };

        if has_nothing_of_the_users {
            property.remove();
        }
    }
}

fn remove_items(list: &CstArray, items: &[Value]) {
    for element in list.elements() {
        if element.to_serde_value().is_some_and(|value| has_item(items, &value)) {
            element.remove();
        }
    }
}

fn to_node(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_node).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), to_node(value))).collect())
        }
    }
}
