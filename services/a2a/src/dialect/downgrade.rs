//! Converts A2A 1.0 to the dialect that the other side speaks.

use crewbus_protocol::a2a::Dialect;
use serde_json::{Value, json};

use super::{Object, Shape, downgrade_state, file_fields, rename_key, rewrite_string};

/// Rewrites a value from 1.0 to `dialect`. It changes nothing if that is a dialect of 1.0.
pub fn downgrade(value: &mut Value, shape: Shape, dialect: Dialect) {
    Downgrade { dialect, ends_stream: false }.apply(value, shape);
}

/// Like [`downgrade`], for the item that ends a stream. Version 0.3 marks that one as `final`.
pub fn downgrade_last_item(item: &mut Value, dialect: Dialect) {
    Downgrade { dialect, ends_stream: true }.apply(item, Shape::StreamItem);
}

struct Downgrade {
    dialect: Dialect,
    ends_stream: bool,
}

impl Downgrade {
    fn apply(&self, value: &mut Value, shape: Shape) {
        if !self.dialect.is_old() {
            return;
        }
        let Some(object) = value.as_object_mut() else { return };
        let is_rest = self.dialect.is_rest();

        // The children go first, while they still have their keys of 1.0.
        shape.visit_children(object, |child, child_shape| self.apply(child, child_shape));

        if !is_rest && let Some(kind) = shape.old_kind() {
            object.insert("kind".to_owned(), kind.into());
        }
        match shape {
            Shape::SendConfiguration => {
                let is_blocking = object.remove("returnImmediately") != Some(true.into());
                object.insert("blocking".to_owned(), is_blocking.into());
            }
            Shape::PushConfig => *value = wrap_push_config(object, self.dialect),
            // In 1.0 these are objects with one member. JSON-RPC has that member's value alone.
            Shape::PushConfigList | Shape::StreamItem if !is_rest => {
                *value = object.values().next().cloned().unwrap_or_default();
            }
            Shape::Status if is_rest => rewrite_string(object, "state", |state| state.replace("CANCELED", "CANCELLED")),
            Shape::Status => rewrite_string(object, "state", downgrade_state),
            Shape::StatusUpdate => {
                object.insert("final".to_owned(), self.ends_stream.into());
            }
            Shape::Message if is_rest => rename_key(object, "parts", "content"),
            Shape::Message => rewrite_string(object, "role", |role| role.trim_start_matches("ROLE_").to_lowercase()),
            Shape::Part => downgrade_part(object, self.dialect),
            _ => {}
        }
    }
}

/// In 0.3 a push configuration is inside an object that names its task.
fn wrap_push_config(config: &mut Object, dialect: Dialect) -> Value {
    let task_id = config.remove("taskId").unwrap_or_default();
    let task_id = task_id.as_str().unwrap_or_default();
    if let Some(Value::Object(authentication)) = config.get_mut("authentication")
        && let Some(scheme) = authentication.remove("scheme")
    {
        authentication.insert("schemes".to_owned(), json!([scheme]));
    }

    if dialect.is_rest() {
        let id = config.get("id").and_then(Value::as_str).unwrap_or_default();
        json!({ "name": format!("tasks/{task_id}/pushNotificationConfigs/{id}"), "pushNotificationConfig": config })
    } else {
        json!({ "taskId": task_id, "pushNotificationConfig": config })
    }
}

fn downgrade_part(part: &mut Object, dialect: Dialect) {
    let kind = ["text", "data"].into_iter().find(|key| part.contains_key(*key)).unwrap_or("file");

    // Only a file has these fields in 0.3, so any other part loses them.
    let mut file = Object::new();
    for field in file_fields(dialect) {
        if let Some(value) = part.remove(field.new) {
            file.insert(field.old.to_owned(), value);
        }
    }

    if kind == "file" {
        part.insert("file".to_owned(), file.into());
    } else if kind == "data" && dialect.is_rest() {
        part["data"] = json!({ "data": part["data"] });
    }
    if !dialect.is_rest() {
        part.insert("kind".to_owned(), kind.into());
    }
}
