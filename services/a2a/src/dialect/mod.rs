//! Converts JSON between A2A 1.0 and A2A 0.3.
//!
//! A *dialect* is a version of A2A together with a binding, which is JSON-RPC or REST. In 1.0 both bindings use the same
//! JSON. In 0.3 each differs from 1.0, and from the other.
//!
//! The rest of the adapter knows only 1.0. It calls [`upgrade()`] on what arrives, and [`downgrade()`] on what leaves.

mod downgrade;
#[cfg(test)]
mod tests;
mod upgrade;

use a2a::TaskState;
use crewbus_protocol::a2a::Dialect;
use serde_json::{Map, Value, json};

pub use self::{
    downgrade::{downgrade, downgrade_last_item},
    upgrade::upgrade,
};

type Object = Map<String, Value>;

/// Which of A2A's types a JSON value is.
///
/// A conversion follows the shapes down from the top of a value. So it never looks into metadata or a part's data, which
/// belong to users and may use the same keys as A2A does.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A value that is the same in every dialect.
    Other,
    /// The parameters of a send.
    SendRequest,
    SendConfiguration,
    /// A push configuration inside a send's configuration.
    InlinePushConfig,
    /// A push configuration that stands alone.
    PushConfig,
    PushConfigList,
    /// An item of a stream. The result of a send has the same shape.
    StreamItem,
    Task,
    Status,
    StatusUpdate,
    ArtifactUpdate,
    Message,
    Artifact,
    Part,
}

impl Shape {
    /// The members that need converting too: the key of each in 1.0, and its shape or that of its items.
    fn children(self) -> &'static [(&'static str, Self)] {
        match self {
            Self::SendRequest => &[("message", Self::Message), ("configuration", Self::SendConfiguration)],
            Self::SendConfiguration => &[("taskPushNotificationConfig", Self::InlinePushConfig)],
            Self::PushConfigList => &[("configs", Self::PushConfig)],
            Self::StreamItem => &[
                ("task", Self::Task),
                ("message", Self::Message),
                ("statusUpdate", Self::StatusUpdate),
                ("artifactUpdate", Self::ArtifactUpdate),
            ],
            Self::Task => &[("status", Self::Status), ("artifacts", Self::Artifact), ("history", Self::Message)],
            Self::Status => &[("message", Self::Message)],
            Self::StatusUpdate => &[("status", Self::Status)],
            Self::ArtifactUpdate => &[("artifact", Self::Artifact)],
            Self::Message | Self::Artifact => &[("parts", Self::Part)],
            Self::Other | Self::InlinePushConfig | Self::PushConfig | Self::Part => &[],
        }
    }

    /// The `kind` by which 0.3's JSON-RPC tells apart the four things that a stream's item can be.
    fn old_kind(self) -> Option<&'static str> {
        match self {
            Self::Task => Some("task"),
            Self::Message => Some("message"),
            Self::StatusUpdate => Some("status-update"),
            Self::ArtifactUpdate => Some("artifact-update"),
            _ => None,
        }
    }

    fn visit_children(self, object: &mut Object, mut visit: impl FnMut(&mut Value, Self)) {
        for &(key, shape) in self.children() {
            match object.get_mut(key) {
                Some(Value::Array(items)) => {
                    for item in items {
                        visit(item, shape);
                    }
                }
                Some(child) => visit(child, shape),
                None => {}
            }
        }
    }
}

/// The name of a task's state in 0.3 and in ASP, such as `input-required`.
pub fn old_state_name(state: &TaskState) -> String {
    downgrade_state(json!(state).as_str().unwrap_or_default())
}

/// For example, `TASK_STATE_INPUT_REQUIRED` becomes `input-required`.
fn downgrade_state(state: &str) -> String {
    state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-").replace("unspecified", "unknown")
}

/// The name in 1.0 of a state that is spelled in any dialect.
pub fn upgrade_state(state: &str) -> String {
    let name = downgrade_state(state).replace("unknown", "unspecified").replace("cancelled", "canceled");
    format!("TASK_STATE_{}", name.to_uppercase().replace('-', "_"))
}

/// The keys of one field, in 1.0 and in 0.3.
struct FieldKeys {
    new: &'static str,
    old: &'static str,
}

/// The fields of a file. In 1.0 they are members of the part, and in 0.3 of the part's `file`.
fn file_fields(dialect: Dialect) -> [FieldKeys; 4] {
    [
        FieldKeys { new: "raw", old: if dialect.is_rest() { "fileWithBytes" } else { "bytes" } },
        FieldKeys { new: "url", old: if dialect.is_rest() { "fileWithUri" } else { "uri" } },
        FieldKeys { new: "mediaType", old: "mimeType" },
        FieldKeys { new: "filename", old: "name" },
    ]
}

fn rename_key(object: &mut Object, from: &str, to: &str) {
    if let Some(value) = object.remove(from) {
        object.insert(to.to_owned(), value);
    }
}

fn rewrite_string(object: &mut Object, key: &str, rewrite: impl Fn(&str) -> String) {
    if let Some(Value::String(text)) = object.get_mut(key) {
        *text = rewrite(text);
    }
}
