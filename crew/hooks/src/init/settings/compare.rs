//! Compares our settings with those that a file has, to decide what to add and what to remove.

use crewbus_protocol::{Code, Refusal};
use serde_json::Value;

use super::{Fields, OUR_ENTRY};

/// The part of `wanted` that `existing` lacks. What the user has set is never replaced.
pub fn missing_fields(existing: &Value, wanted: &Fields, file_name: &str) -> Result<Fields, Refusal> {
    let mut missing = Fields::new();
    for (key, wanted_value) in wanted {
        match (existing.get(key), wanted_value) {
            (None, _) => {
                missing.insert(key.clone(), wanted_value.clone());
            }
            (Some(Value::Object(_)), _) if key == OUR_ENTRY => {}
            (Some(existing_object @ Value::Object(_)), Value::Object(wanted_fields)) => {
                let fields = missing_fields(existing_object, wanted_fields, file_name)?;
                if !fields.is_empty() {
                    missing.insert(key.clone(), fields.into());
                }
            }
            (Some(Value::Array(existing_items)), Value::Array(wanted_items)) => {
                let items: Vec<_> =
                    wanted_items.iter().filter(|item| !has_item(existing_items, item)).cloned().collect();
                if !items.is_empty() {
                    missing.insert(key.clone(), items.into());
                }
            }
            (Some(_), Value::Object(_)) => return Err(wrong_type(file_name, key, "an object")),
            (Some(_), Value::Array(_)) => return Err(wrong_type(file_name, key, "a list")),
            (Some(_), _) => {}
        }
    }
    Ok(missing)
}

fn wrong_type(file_name: &str, key: &str, expected: &str) -> Refusal {
    Code::Invalid.because(format!("{file_name}: `{key}` should be {expected}")).with_detail("file", file_name)
}

/// The settings that we added, without our MCP server's entry if the user has changed it or written their own.
pub fn removable_fields(existing: &Value, added: &Fields) -> Fields {
    let mut removable = Fields::new();
    for (key, added_value) in added {
        if key == OUR_ENTRY && existing[key] != *added_value {
            continue;
        }
        let value = match added_value {
            Value::Object(fields) if key != OUR_ENTRY => removable_fields(&existing[key], fields).into(),
            _ => added_value.clone(),
        };
        removable.insert(key.clone(), value);
    }
    removable
}

/// Whether a list has this item. Any two hooks of ours count as the same, so that one stays ours when the user changes
/// its timeout.
pub fn has_item(items: &[Value], wanted: &Value) -> bool {
    items.iter().any(|item| item == wanted || (is_our_hook(item) && is_our_hook(wanted)))
}

/// Whether an item is a group of hooks whose only command is `crewbus hook …`.
fn is_our_hook(item: &Value) -> bool {
    let hooks = &item["hooks"];
    let Some(command) = hooks[0]["command"].as_str() else { return false };
    let runs_crewbus = command.rsplit_once(" hook ").is_some_and(|(program, _)| program.contains("crewbus"));
    runs_crewbus && hooks[1].is_null()
}
