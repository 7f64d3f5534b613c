//! The state that the bus keeps for each ASP id.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{Name, RunId, Timestamp, asp::Source};

/// The lifecycle and health of an agent that is known only from a floor manager's reports.
pub const UNREPORTED: &str = "x-unreported";
/// The heartbeat metric in which a busy worker gives the time of its command's last activity, in RFC 3339.
pub const LAST_ACTIVITY_METRIC: &str = "lastActivityAt";

data! {
    /// An agent's current state, as its ASP events have left it.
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
        /// The latest report on its health by someone else.
        pub peer_health: Option<PeerHealth>,
        pub governance: String,
        pub governance_set_by: Source,
        /// The state of each of its tasks, by task id.
        pub tasks: BTreeMap<String, String>,
        /// Its floor state in each conversation, by conversation id.
        pub conversations: BTreeMap<String, Floor>,
        pub metrics: Map<String, Value>,
        pub activity: Option<String>,
        pub progress_seq: Option<u64>,
        /// True while it is unreachable.
        pub stale: bool,
        /// False after `deregister`.
        pub monitored: bool,
        pub last_event_age_sec: f64,
        /// The name whose token registered it.
        pub reported_by: Name,
        pub health_url: Option<String>,
        /// The latest report on its health from each other name.
        pub peer_reports: BTreeMap<Name, PeerHealth>,
        /// The latest changes of its governance state, oldest first.
        pub governance_history: Vec<GovernanceChange>,
        /// Whether the `lease` and `delegation` services have both confirmed its quarantine.
        pub quarantine_enforced: bool,
        /// Whether it is a guardrail that is unreachable, crashed or stalled.
        pub guardrail_gap: bool,
        /// When each of its floor states began.
        pub floor_since: BTreeMap<String, Timestamp>,
    }

    /// A report on an agent's health by someone else.
    pub struct PeerHealth {
        pub state: String,
        pub reason: Option<String>,
        pub ts: Timestamp,
    }

    /// An agent's floor state in one conversation.
    pub struct Floor {
        pub state: String,
        pub role: Option<String>,
        /// Whether a floor manager reports this state. If so, it outlasts the agent's runs.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub mediated: bool,
    }

    /// One change of an agent's governance state.
    pub struct GovernanceChange {
        pub to: String,
        pub source: Source,
        /// The name whose token made the change.
        pub by: Name,
        pub reason: Option<String>,
        pub ts: Timestamp,
    }
}

impl Snapshot {
    /// Whether the bus itself registered the agent, because of its telemetry alone.
    pub fn is_inferred(&self) -> bool {
        self.reported_by.is_service()
    }

    /// When a busy worker's command last wrote output, changed a file or used the processor.
    pub fn last_activity(&self) -> Option<Timestamp> {
        if self.lifecycle != "busy" {
            return None;
        }
        self.metrics.get(LAST_ACTIVITY_METRIC)?.as_str()?.parse().ok()
    }

    /// Whether its process is running, as far as the bus knows.
    pub fn is_present(&self) -> bool {
        !matches!(self.lifecycle.as_str(), "offline" | "unreachable" | "crashed" | UNREPORTED)
    }
}
