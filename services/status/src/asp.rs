//! ASP's states, and what can be read from a single event.

use crewbus_protocol::{
    Name,
    asp::{AspEvent, Dimension, EventType, Source},
};

// States of the lifecycle dimension.
pub const ONLINE: &str = "online";
pub const OFFLINE: &str = "offline";
pub const UNREACHABLE: &str = "unreachable";
pub const CRASHED: &str = "crashed";

// States of the health dimension.
pub const HEALTHY: &str = "healthy";
pub const STALLED: &str = "stalled";

// States of the governance dimension.
pub const NORMAL: &str = "normal";
pub const QUARANTINED: &str = "quarantined";

/// The longest heartbeat interval that an agent may declare. The bus assumes it for an agent that declares none.
pub const MAX_HEARTBEAT_INTERVAL_SECS: u64 = 300;

/// Begins the id of each event that the bus itself makes.
pub const BUS_EVENT_ID_PREFIX: &str = "bus-status-";

/// Whether a task in this state should be making progress. In the other unfinished states it is meant to wait.
pub fn expects_progress(task_state: &str) -> bool {
    matches!(task_state, "working" | "retrying")
}

/// Whether a task in this state has finished.
pub fn is_terminal(task_state: &str) -> bool {
    matches!(task_state, "completed" | "failed" | "canceled" | "rejected" | "timed-out")
}

/// The role in which the event was sent. The default is `self`.
pub fn source_of(event: &AspEvent) -> Source {
    event.source.unwrap_or_default()
}

/// The state that the event reports in one dimension. A heartbeat may report both lifecycle and health.
pub fn reported_state(event: &AspEvent, dimension: Dimension) -> Option<&str> {
    if event.event_type == EventType::Heartbeat && matches!(dimension, Dimension::Lifecycle | Dimension::Health) {
        event.string_field(dimension.as_str())
    } else if event.dimension() == Some(dimension) {
        event.string_field("to")
    } else {
        None
    }
}

pub fn reported_lifecycle(event: &AspEvent) -> Option<&str> {
    reported_state(event, Dimension::Lifecycle)
}

/// Whether the event says that it comes from a floor manager, which sees one conversation and nothing else of the agent.
pub fn is_mediated(event: &AspEvent) -> bool {
    event.event_type == EventType::FloorChange && event.fields.get("mediated").is_some_and(|flag| *flag == true)
}

/// Whether the bus made the event. Its `seq` is then a position in the history, and is no part of its reporter's count.
pub fn is_made_by_bus(event: &AspEvent) -> bool {
    event.event_id.starts_with(BUS_EVENT_ID_PREFIX)
}

/// Identifies a sender, as `NAME SOURCE`. One name numbers its events separately for each source that it reports as.
pub fn sender_key(reporter: &Name, event: &AspEvent) -> String {
    format!("{reporter} {}", source_of(event))
}
