//! Reading the ledger.

use serde_json::{Map, Value};

use crate::{Name, ServiceName, Timestamp, verb::ANYONE};

verbs! { Ledger:
    "read" Read -> Events, AtOnce, ANYONE;
    "health" Health -> Report, AtOnce, ANYONE;
}

requests! {
    /// Reads the events that the caller may see, in order. With `wait_ms` it waits for the next.
    #[derive(Default)]
    pub struct Read {
        /// Start after this event or page.
        #[schemars(length(max = 64))]
        pub cursor: Option<String>,
        pub since: Option<Timestamp>,
        /// Without a cursor or a time, start this many of the ledger's messages before its end.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub recent: Option<u64>,
        /// A kind, such as `task_done`, or its first words, such as `task`.
        #[schemars(length(max = 100))]
        pub kind: Option<String>,
        #[schemars(length(max = 256))]
        pub agent_id: Option<String>,
    }

    /// Describes the broker and the ledger.
    pub struct Health {}
}

data! {
    /// An event, as `log` prints it and `event.<kind>` carries it.
    pub struct LoggedEvent {
        pub cursor: String,
        pub ts: Timestamp,
        pub kind: String,
        /// Who did it or, if the bus did, whom it concerns.
        pub agent_id: String,
        /// The credential, where that was another name's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub acted_by: Option<Name>,
        pub service: ServiceName,
        /// The fields of this kind of event.
        #[serde(flatten)]
        pub fields: Map<String, Value>,
    }

    pub struct Events {
        pub events: Vec<LoggedEvent>,
        /// Where to go on from. A page may be empty and still not be the last.
        pub cursor: String,
        /// Whether the page stopped before the end of the ledger.
        pub more: bool,
    }

    pub struct Report {
        pub broker_version: String,
        /// Whether the broker syncs every write to disk. Absent if it would not say.
        pub fsync: Option<bool>,
        pub replicas: u64,
        pub messages: u64,
        pub bytes: u64,
    }
}
