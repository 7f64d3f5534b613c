//! The state that the bus keeps from ASP events.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    Name, RunId, Timestamp,
    asp::{AspEvent, Source},
    limits,
    verb::{ANYONE, MEMBERS},
};

verbs! { Status:
    "report" AspEvent -> Accepted, AtOnce, MEMBERS, door: ("asp", None), max_bytes: limits::ASP_BYTES;
    "show" Show -> SnapshotReply, AtOnce, ANYONE;
    "list" List -> Snapshots, AtOnce, ANYONE;
}

page!(Snapshots.agents: Snapshot);

requests! {
    /// Shows one agent's ASP snapshot.
    pub struct Show {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
    }

    /// Lists every agent's ASP snapshot, offline agents included.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }
}

data! {
    pub struct Accepted {
        pub accepted: usize,
        /// False for a duplicate, and for an event older than its sender's newest.
        pub applied: bool,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Snapshot {
        pub agent_id: String,
        pub name: String,
        pub version: Option<String>,
        pub protocols: Vec<String>,
        pub capabilities: Vec<String>,
        pub ext: Option<Map<String, Value>>,
        pub run: RunId,
        pub heartbeat_interval_sec: u64,
        pub stall_after_sec: Option<u64>,
        pub lifecycle: String,
        /// The `reason` of the event that set `lifecycle`.
        pub lifecycle_reason: Option<String>,
        pub health: String,
        pub health_self_reported: String,
        /// The latest report by someone else.
        pub peer_health: Option<PeerHealth>,
        pub governance: String,
        pub governance_set_by: Source,
        pub tasks: BTreeMap<String, String>,
        pub conversations: BTreeMap<String, Floor>,
        pub metrics: Map<String, Value>,
        pub activity: Option<String>,
        pub progress_seq: Option<u64>,
        /// True while it is unreachable.
        pub stale: bool,
        /// False after `deregister`.
        pub monitored: bool,
        pub last_event_age_sec: f64,
    }

    pub struct PeerHealth {
        pub state: String,
        pub reason: Option<String>,
        pub ts: Timestamp,
    }

    pub struct Floor {
        pub state: String,
        pub role: Option<String>,
    }

    pub struct SnapshotReply {
        pub agent: Snapshot,
    }

    pub struct Snapshots {
        pub agents: Vec<Snapshot>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// An ASP event that changed state. `reporter` is the credential that sent it.
        StatusChanged { reporter: Name, event: AspEvent },
        /// An event that arrived after a later one from the same sender. It changed nothing.
        StatusOutOfOrder { reporter: Name, event: AspEvent },
    }
}

impl Snapshot {
    /// Whether its process is there, as far as the bus knows.
    pub fn is_present(&self) -> bool {
        !matches!(self.lifecycle.as_str(), "offline" | "unreachable" | "crashed")
    }
}
