//! The `ledger` service, which reads the events that the other services have recorded.

use serde_json::{Map, Value};

use super::verb::ANYONE;
use crate::{Name, ServiceName, Timestamp};

verbs! {
    service: Ledger, schemas: "ledger";
    "read" Read -> Events, Immediate, ANYONE;
    "health" Health -> HealthReport, Immediate, ANYONE;
}

requests! {
    /// Reads the events that the caller may see, in order. With `wait_ms` it waits for the next one.
    #[derive(Default)]
    pub struct Read {
        /// Starts after the event or page that had this cursor.
        #[schemars(length(max = 64))]
        pub cursor: Option<String>,
        /// Without `cursor`, starts at this time.
        pub since: Option<Timestamp>,
        /// Without `cursor` or `since`, starts this many of the ledger's messages before its end.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub recent: Option<u64>,
        /// Keeps only the events of one kind, such as `task_done`, or with the same first words, such as `task`.
        #[schemars(length(max = 100))]
        pub kind: Option<String>,
        /// Keeps only the events of this agent.
        #[schemars(length(max = 256))]
        pub agent_id: Option<String>,
    }

    /// Reports the broker's version, and the ledger's size and durability settings.
    pub struct Health {}
}

data! {
    /// An event, as `crewbus log` prints it and the subject `event.<kind>` carries it.
    pub struct LoggedEvent {
        /// Pass it to `cmd.ledger.read` to continue after this event.
        pub cursor: String,
        pub ts: Timestamp,
        pub kind: String,
        /// The agent that caused the event or, if the bus caused it, the agent that it concerns.
        pub agent_id: String,
        /// The name whose token was used, if that name acted for `agent_id`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub acted_by: Option<Name>,
        /// The service that recorded it.
        pub service: ServiceName,
        /// The fields of this kind of event.
        #[serde(flatten)]
        pub fields: Map<String, Value>,
    }

    /// One page of events. A page may be empty and still not be the last.
    pub struct Events {
        pub events: Vec<LoggedEvent>,
        /// Where the next read should start.
        pub cursor: String,
        /// Whether the page stopped before the end of the ledger.
        pub more: bool,
    }

    /// The state of the broker and the ledger.
    #[schemars(rename = "Report")]
    pub struct HealthReport {
        pub broker_version: String,
        /// Whether the broker syncs every write to disk. Absent if the broker did not say.
        pub fsync: Option<bool>,
        /// The number of copies of the ledger.
        pub replicas: u64,
        /// The number of messages in the ledger. One message may hold many events.
        pub messages: u64,
        pub bytes: u64,
    }
}
