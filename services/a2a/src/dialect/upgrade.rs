//! Converts what arrives in any dialect to A2A 1.0.

use crewbus_protocol::{Timestamp, a2a::Dialect};
use serde_json::{Value, json};

use super::{Object, Shape, file_fields, rename_key, rewrite_string, upgrade_state};

/// Rewrites a value from `dialect` to 1.0, and repairs what real senders get wrong.
pub fn upgrade(value: &mut Value, shape: Shape, dialect: Dialect) {
    let Some(object) = value.as_object_mut() else { return };
    if dialect.is_old() {
        upgrade_members(object, shape, dialect);
    }
    repair(object, shape);
    shape.visit_children(object, |child, child_shape| upgrade(child, child_shape, dialect));
}

/// Rewrites the object's own members from 0.3, but not what is inside them.
fn upgrade_members(object: &mut Object, shape: Shape, dialect: Dialect) {
    match shape {
        Shape::SendRequest => rename_key(object, "request", "message"),
        Shape::SendConfiguration => upgrade_send_configuration(object, dialect),
        Shape::InlinePushConfig | Shape::PushConfig => upgrade_push_config(object),
        Shape::StreamItem => upgrade_stream_item(object),
        Shape::Status => rewrite_string(object, "state", upgrade_state),
        Shape::Message => {
            rename_key(object, "content", "parts");
            rewrite_string(object, "role", |role| format!("ROLE_{}", role.trim_start_matches("ROLE_").to_uppercase()));
        }
        Shape::Part => upgrade_part(object, dialect),
        _ => {}
    }
}

fn upgrade_send_configuration(configuration: &mut Object, dialect: Dialect) {
    let push_key = if dialect.is_rest() { "pushNotification" } else { "pushNotificationConfig" };
    rename_key(configuration, push_key, "taskPushNotificationConfig");

    // REST uses Protobuf's JSON, which leaves out whatever is false. In JSON-RPC a send blocks by default.
    let is_blocking = configuration.get("blocking").and_then(Value::as_bool).unwrap_or(!dialect.is_rest());
    configuration.insert("returnImmediately".to_owned(), (!is_blocking).into());
}

fn upgrade_push_config(config: &mut Object) {
    rename_key(config, "configId", "id");
    flatten_member(config, "config");
    flatten_member(config, "pushNotificationConfig");

    if let Some(Value::Object(authentication)) = config.get_mut("authentication") {
        let first_scheme = authentication.remove("schemes").and_then(|schemes| schemes.get(0).cloned());
        authentication.insert("scheme".to_owned(), first_scheme.unwrap_or("Bearer".into()));
    }
}

/// In 0.3's JSON-RPC an item says what it is with `kind`. In 1.0 it is wrapped in an object whose one key says that.
fn upgrade_stream_item(item: &mut Object) {
    let Some(kind) = item.get("kind").and_then(Value::as_str) else { return };
    let child = Shape::StreamItem.children().iter().find(|(_, shape)| shape.old_kind() == Some(kind));
    if let Some(&(key, _)) = child {
        let content = std::mem::take(item);
        item.insert(key.to_owned(), content.into());
    }
}

fn upgrade_part(part: &mut Object, dialect: Dialect) {
    // REST has a data part's content at `data.data`.
    if dialect.is_rest() && part.contains_key("data") {
        flatten_member(part, "data");
        return;
    }

    flatten_member(part, "file");
    for field in file_fields(dialect) {
        rename_key(part, field.old, field.new);
    }
}

/// Adds the required fields that senders leave out when they are empty, and removes what could not be parsed.
fn repair(object: &mut Object, shape: Shape) {
    match shape {
        Shape::Task | Shape::StatusUpdate | Shape::ArtifactUpdate => {
            object.entry("contextId").or_insert("".into());
        }
        Shape::Artifact => {
            object.entry("parts").or_insert(json!([]));
        }
        // Some agents send a time with no zone, which would make the whole task unreadable.
        Shape::Status => object.retain(|key, value| key != "timestamp" || is_timestamp(value)),
        _ => {}
    }
}

fn is_timestamp(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok())
}

/// Removes a member and, if it is an object, moves its own members up into `object`.
fn flatten_member(object: &mut Object, key: &str) {
    if let Some(Value::Object(members)) = object.remove(key) {
        object.extend(members);
    }
}
