//! A ledger event in the form that the page shows, in its feed and in an agent's timeline.

use crewbus_protocol::{Name, ServiceName, Timestamp, ledger::LoggedEvent};
use crewbus_views::events::describe_event;
use serde::Serialize;
use serde_json::Value;

/// The most events that the page is sent at once.
pub const MAX_EVENTS: usize = 300;

/// `FeedEvent` in `page/types.d.ts`.
#[derive(Serialize)]
pub struct FeedEvent {
    cursor: String,
    ts: Timestamp,
    agent: String,
    /// Who acted in the agent's name, if someone else did.
    by: Option<Name>,
    service: ServiceName,
    kind: String,
    /// The event in words. An event that has none is only drawn in a timeline's chart.
    text: Option<String>,
    task: Option<Value>,
    /// The repository and the branch of the stack that it is about.
    stack: Option<Value>,
    /// The lifecycle state that the agent entered.
    lifecycle: Option<String>,
}

impl FeedEvent {
    /// Returns `None` for an event that the page has no use for.
    pub fn from_logged(event: &LoggedEvent) -> Option<Self> {
        let asp_event = match event.fields.get("event") {
            Some(asp_event) if event.kind == "status_changed" => asp_event,
            _ => &Value::Null,
        };
        let text = describe_event(event);
        let lifecycle = lifecycle_after(asp_event);
        if text.is_none() && lifecycle.is_none() {
            return None;
        }

        Some(Self {
            cursor: event.cursor.clone(),
            ts: event.ts,
            agent: event.agent_id.clone(),
            by: event.acted_by.clone(),
            service: event.service,
            kind: asp_event["type"].as_str().unwrap_or(&event.kind).to_owned(),
            text,
            task: event.fields.get("task_id").cloned(),
            stack: event.fields.get("stack").cloned(),
            lifecycle: lifecycle.map(str::to_owned),
        })
    }
}

/// The lifecycle state that an ASP event reports, if it reports one.
fn lifecycle_after(asp_event: &Value) -> Option<&str> {
    match asp_event["type"].as_str() {
        Some("register") => Some("online"),
        Some("deregister") => Some("offline"),
        Some("heartbeat") => asp_event["lifecycle"].as_str(),
        _ if asp_event["dimension"] == "lifecycle" => asp_event["to"].as_str(),
        _ => None,
    }
}
