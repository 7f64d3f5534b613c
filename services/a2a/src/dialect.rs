//! Version 0.3 of A2A, whose two bindings spell things differently from 1.0 and from each other.
//!
//! The rest of the adapter knows only 1.0. [`raise`] rewrites what arrives, and [`lower`] what leaves.

use a2a::{Part, PartContent};
use crewbus_protocol::a2a::Dialect;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// What a JSON value is. Metadata and data are users' own, and are never looked into.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Other,
    Send,
    Configuration,
    /// A push address inside a configuration, and one that stands alone.
    Hook,
    Push,
    Pushes,
    /// A stream's item, or the result of a send.
    Item,
    Task,
    Status,
    StatusUpdate,
    ArtifactUpdate,
    Message,
    Artifact,
    Part,
}

/// Each key of an item, and its `kind` in 0.3.
const KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

impl Shape {
    fn children(self) -> &'static [(&'static str, Self)] {
        use Shape::*;
        match self {
            Send => &[("message", Message), ("configuration", Configuration)],
            Configuration => &[("taskPushNotificationConfig", Hook)],
            Pushes => &[("configs", Push)],
            Item => &[
                ("task", Task),
                ("message", Message),
                ("statusUpdate", StatusUpdate),
                ("artifactUpdate", ArtifactUpdate),
            ],
            Task => &[("status", Status), ("artifacts", Artifact), ("history", Message)],
            Status => &[("message", Message)],
            StatusUpdate => &[("status", Status)],
            ArtifactUpdate => &[("artifact", Artifact)],
            Message | Artifact => &[("parts", Part)],
            Other | Hook | Push | Part => &[],
        }
    }

    fn each_child(self, object: &mut Object, mut visit: impl FnMut(&mut Value, Self)) {
        for (key, shape) in self.children() {
            match object.get_mut(*key) {
                Some(Value::Array(items)) => items.iter_mut().for_each(|item| visit(item, *shape)),
                child => child.into_iter().for_each(|child| visit(child, *shape)),
            }
        }
    }
}

/// `TASK_STATE_INPUT_REQUIRED` as 0.3 and ASP spell it.
pub fn old_state(state: &str) -> String {
    state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-").replace("unspecified", "unknown")
}

pub fn new_state(state: &str) -> String {
    let word = old_state(state).replace("unknown", "unspecified").replace("cancelled", "canceled");
    format!("TASK_STATE_{}", word.to_uppercase().replace('-', "_"))
}

fn rename(object: &mut Object, from: &str, to: &str) {
    object.remove(from).map(|value| object.insert(to.to_owned(), value));
}

fn respell(object: &mut Object, key: &str, change: impl Fn(&str) -> String) {
    if let Some(Value::String(word)) = object.get_mut(key) {
        *word = change(word);
    }
}

/// Moves the members of a child into its parent.
fn hoist(object: &mut Object, key: &str) {
    if let Some(Value::Object(inner)) = object.remove(key) {
        object.extend(inner);
    }
}

fn file_keys(is_rest: bool) -> [(&'static str, &'static str); 4] {
    let [raw, url] = if is_rest { ["fileWithBytes", "fileWithUri"] } else { ["bytes", "uri"] };
    [("raw", raw), ("url", url), ("mediaType", "mimeType"), ("filename", "name")]
}

fn raise_old(object: &mut Object, shape: Shape, is_rest: bool) {
    match shape {
        Shape::Send => rename(object, "request", "message"),
        Shape::Configuration => {
            rename(
                object,
                if is_rest { "pushNotification" } else { "pushNotificationConfig" },
                "taskPushNotificationConfig",
            );
            // Protobuf leaves out what is false or zero.
            let blocks = object.get("blocking").and_then(Value::as_bool).unwrap_or(!is_rest);
            object.insert("returnImmediately".to_owned(), (!blocks).into());
        }
        Shape::Hook | Shape::Push => {
            rename(object, "configId", "id");
            ["config", "pushNotificationConfig"].into_iter().for_each(|key| hoist(object, key));
            if let Some(Value::Object(auth)) = object.get_mut("authentication") {
                let scheme = auth.remove("schemes").and_then(|schemes| schemes.get(0).cloned());
                auth.insert("scheme".to_owned(), scheme.unwrap_or("Bearer".into()));
            }
        }
        Shape::Item => {
            if let Some((key, _)) = KINDS.iter().find(|(_, kind)| object.get("kind").is_some_and(|own| own == kind)) {
                *object = Object::from_iter([((*key).to_owned(), std::mem::take(object).into())]);
            }
        }
        Shape::Status => respell(object, "state", new_state),
        Shape::Message => {
            rename(object, "content", "parts");
            respell(object, "role", |role| format!("ROLE_{}", role.trim_start_matches("ROLE_").to_uppercase()));
        }
        Shape::Part if is_rest && object.contains_key("data") => hoist(object, "data"),
        Shape::Part => {
            hoist(object, "file");
            file_keys(is_rest).into_iter().for_each(|(new, old)| rename(object, old, new));
        }
        _ => {}
    }
}

/// Into 1.0, with the fields that senders leave out when they are empty.
pub fn raise(value: &mut Value, shape: Shape, dialect: Dialect) {
    let Some(object) = value.as_object_mut() else { return };
    if dialect.is_old() {
        raise_old(object, shape, dialect.is_rest());
    }
    match shape {
        Shape::Task | Shape::StatusUpdate | Shape::ArtifactUpdate => _ = object.entry("contextId").or_insert("".into()),
        Shape::Artifact => _ = object.entry("parts").or_insert(json!([])),
        // Some send a time with no zone, which would make the whole task unreadable.
        Shape::Status => object.retain(|key, value| {
            key != "timestamp" || value.as_str().is_some_and(|time| time.parse::<crewbus_protocol::Timestamp>().is_ok())
        }),
        _ => {}
    }
    shape.each_child(object, |child, shape| raise(child, shape, dialect));
}

fn lower_part(part: &mut Object, is_rest: bool) {
    let kind = ["text", "data"].into_iter().find(|key| part.contains_key(*key)).unwrap_or("file");
    let file = file_keys(is_rest).into_iter().filter_map(|(new, old)| Some((old.to_owned(), part.remove(new)?)));
    let file = Object::from_iter(file);
    match kind {
        "file" => _ = part.insert("file".to_owned(), file.into()),
        "data" if is_rest => part["data"] = json!({ "data": part["data"] }),
        _ => {}
    }
    if !is_rest {
        part.insert("kind".to_owned(), kind.into());
    }
}

/// From 1.0. `is_last` marks the update that ends its stream.
pub fn lower(value: &mut Value, shape: Shape, dialect: Dialect, is_last: bool) {
    let (Some(object), true, is_rest) = (value.as_object_mut(), dialect.is_old(), dialect.is_rest()) else { return };
    shape.each_child(object, |child, shape| lower(child, shape, dialect, is_last));
    let kind = Shape::Item.children().iter().zip(KINDS).find(|((_, own), _)| *own == shape && !is_rest);
    object.extend(kind.map(|(_, (_, kind))| ("kind".to_owned(), kind.into())));
    match shape {
        Shape::Configuration => {
            let blocks = object.remove("returnImmediately") != Some(true.into());
            object.insert("blocking".to_owned(), blocks.into());
        }
        Shape::Push => {
            let task_id = object.remove("taskId").unwrap_or_default();
            if let Some(Value::Object(auth)) = object.get_mut("authentication") {
                auth.remove("scheme").map(|scheme| auth.insert("schemes".to_owned(), json!([scheme])));
            }
            let [task, id] =
                [Some(&task_id), object.get("id")].map(|id| id.and_then(Value::as_str).unwrap_or_default());
            *value = match is_rest {
                true => {
                    json!({ "name": format!("tasks/{task}/pushNotificationConfigs/{id}"), "pushNotificationConfig": object })
                }
                false => json!({ "taskId": task, "pushNotificationConfig": object }),
            };
        }
        Shape::Pushes | Shape::Item if !is_rest => *value = object.values().next().cloned().unwrap_or_default(),
        Shape::Status if is_rest => respell(object, "state", |state| state.replace("CANCELED", "CANCELLED")),
        Shape::Status => respell(object, "state", old_state),
        Shape::StatusUpdate => _ = object.insert("final".to_owned(), is_last.into()),
        Shape::Message if is_rest => rename(object, "parts", "content"),
        Shape::Message => respell(object, "role", |role| role.trim_start_matches("ROLE_").to_lowercase()),
        Shape::Part => lower_part(object, is_rest),
        _ => {}
    }
}

/// A part as the text that a task can hold. A file's address is quoted and never fetched. Other bytes have none.
pub fn words(part: &Part) -> Option<String> {
    let name = part.filename.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    Some(match &part.content {
        PartContent::Text(text) => text.clone(),
        PartContent::Data(data) => data.to_string(),
        PartContent::Url(url) => format!("The file{name} is at {url}"),
        PartContent::Raw(bytes) => {
            format!("The file{name}:\n{}", str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_lowered_is_raised_unchanged_and_users_data_is_left_alone() {
        let trap = json!({ "kind": "task", "state": "TASK_STATE_WORKING", "content": [], "data": 1 });
        let parts = json!([{ "text": "a" }, { "data": trap }, { "raw": "YQ==", "filename": "a" }, { "url": "u", "mediaType": "x/y" }]);
        let message = json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": parts, "metadata": trap });
        let status = json!({ "state": "TASK_STATE_CANCELED", "message": message });
        let task = json!({ "id": "t", "contextId": "c", "status": status, "artifacts": [{ "artifactId": "a", "parts": parts }] });
        let update = json!({ "taskId": "t", "contextId": "c", "status": status });
        for item in [json!({ "task": task }), json!({ "message": message }), json!({ "statusUpdate": update })] {
            for dialect in Dialect::ALL {
                let mut copy = item.clone();
                lower(&mut copy, Shape::Item, *dialect, true);
                assert_eq!(copy != item, dialect.is_old());
                raise(&mut copy, Shape::Item, *dialect);
                let [copy, item] = [&copy, &item].map(|one| serde_json::from_value::<a2a::StreamResponse>(one.clone()));
                assert_eq!(copy.unwrap(), item.unwrap(), "{dialect}");
            }
        }
    }

    fn any_json(random: &mut fastrand::Rng, depth: u8) -> Value {
        const KEYS: &str = "kind task message status state parts content file data history artifacts configuration \
                            authentication schemes config role name url supportedInterfaces skills id securitySchemes";
        let word = |random: &mut fastrand::Rng| random.choice(Vec::from_iter(KEYS.split(' '))).unwrap();
        match random.u8(if depth == 0 { 4..7 } else { 0..7 }) {
            0 => (0..2).map(|_| any_json(random, depth - 1)).collect(),
            1..4 => (0..6).map(|_| (word(random), any_json(random, depth - 1))).collect(),
            4 => word(random).into(),
            5 => random.u8(..).into(),
            _ => Value::Null,
        }
    }

    #[test]
    fn any_json_is_raised_without_a_panic_and_none_of_it_passes_for_a_card() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let given = any_json(&mut random, 4);
            assert!(crate::card::read(&given, None, 1_000).is_err());
            for (dialect, shape) in
                Dialect::ALL.iter().flat_map(|one| [Shape::Item, Shape::Send, Shape::Push].map(|shape| (one, shape)))
            {
                let mut raised = given.clone();
                raise(&mut raised, shape, *dialect);
                assert_eq!(raised.is_object(), given.is_object());
            }
        }
    }
}
