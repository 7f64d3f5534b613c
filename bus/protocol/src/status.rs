//! The state that the bus keeps from ASP events.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    Name, Role, RunId, ServiceName, Timestamp,
    asp::{AspEvent, Source},
    limits,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

/// The field that `status.<agentId>` adds to each event. It holds a [`Placement`].
pub const PLACEMENT: &str = "crewbus";
/// The lifecycle and health of an agent of which only a floor manager has spoken.
pub const UNREPORTED: &str = "x-unreported";
/// The heartbeat metric in which a busy worker gives the time of its command's last activity, in RFC 3339.
pub const LAST_ACTIVITY: &str = "lastActivityAt";
/// Samples in one `observe`.
pub const SAMPLES: usize = 400;

verbs! { Status:
    "report" AspEvent -> Accepted, AtOnce, MEMBERS, door: ("asp", None), max_bytes: limits::ASP_BYTES;
    "show" Show -> SnapshotReply, AtOnce, ANYONE;
    "list" List -> Snapshots, AtOnce, ANYONE;
    "history" History -> Recorded, AtOnce, ANYONE;
    "govern" Govern -> SnapshotReply, Once, &[Role::Operator, Role::Guardrail];
    "observe" Observe -> Observed, Once, MEMBERS;
    "probed" Probed -> SnapshotReply, AtOnce, CHIEF;
}

page!(Snapshots.agents: Snapshot);

requests! {
    /// Shows one agent's ASP snapshot. With `wait_ms` it waits for a quarantine to be enforced.
    pub struct Show {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
    }

    /// Lists every agent's ASP snapshot, offline agents included.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }

    /// Reads a page of the recorded ASP events that follow a position, or with none only says where they end.
    pub struct History {
        pub after: Option<u64>,
    }

    /// Sets an agent's governance state, with the caller's highest rank.
    pub struct Govern {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
        pub to: Governance,
        #[schemars(length(max = 256))]
        pub reason: Option<String>,
    }

    /// Reports what OpenTelemetry has shown of an agent. An id that is not the caller's is put under its name.
    pub struct Observe {
        #[schemars(length(min = 1, max = 160))]
        pub agent_id: String,
        #[schemars(length(max = 100))]
        pub name: Option<String>,
        #[schemars(length(max = 40))]
        pub version: Option<String>,
        pub signal: Signal,
        #[schemars(length(max = SAMPLES))]
        pub samples: Vec<Sample>,
    }

    /// Says whether an unreachable agent's `healthUrl` answered.
    pub struct Probed {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
        pub answered: bool,
    }
}

words! {
    Governance {
        Normal = "normal",
        Sandboxed = "sandboxed",
        Quarantined = "quarantined",
        PolicyViolation = "policy-violation",
        UnderReview = "under-review",
    }
}

words! {
    Signal {
        Traces = "traces",
        Logs = "logs",
        Metrics = "metrics",
    }
}

data! {
    /// One span, log record or data point, with nothing of its content.
    #[derive(Default)]
    pub struct Sample {
        /// Only what exceeds the last amount under this key counts. So a repeat adds nothing, and a running total its rise.
        #[schemars(length(min = 1, max = 32))]
        pub key: String,
        #[serde(default)]
        pub amount: Amount,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<crate::Label>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub latency_ms: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task: Option<EndedTask>,
    }

    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Amount {
        pub tokens_in: u64,
        pub tokens_out: u64,
        pub micro_usd: u64,
        /// Calls to a model or a tool.
        pub steps: u64,
    }

    pub struct EndedTask {
        #[schemars(length(min = 1, max = 64))]
        pub id: String,
        #[schemars(length(max = 256))]
        pub context_id: Option<String>,
        pub has_failed: bool,
    }

    pub struct Observed {
        pub agent_id: String,
    }

    /// Where an event stands among the recorded ones, which count from 1.
    #[derive(Copy)]
    pub struct Placement {
        /// Its own or, for a heartbeat that changed nothing, that of the last one before it.
        pub position: u64,
        pub recorded: bool,
    }

    pub struct Recorded {
        /// They have the positions that follow `after`, in order.
        pub events: Vec<AspEvent>,
        /// That of the newest event.
        pub position: u64,
    }

    /// One change of governance.
    pub struct Ruling {
        pub to: String,
        pub source: Source,
        /// The credential.
        pub by: Name,
        pub reason: Option<String>,
        pub ts: Timestamp,
    }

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
        /// The credential that registered it.
        pub reported_by: Name,
        pub health_url: Option<String>,
        /// The latest report of each credential other than its own.
        pub peer_reports: BTreeMap<Name, PeerHealth>,
        /// The latest changes, oldest first.
        pub governance_history: Vec<Ruling>,
        /// Lease and delegation have both confirmed its quarantine.
        pub quarantine_enforced: bool,
        /// It is a guardrail, and is unreachable, crashed or stalled.
        pub guardrail_gap: bool,
        /// When each of its floor states began.
        pub floor_since: BTreeMap<String, Timestamp>,
    }

    pub struct PeerHealth {
        pub state: String,
        pub reason: Option<String>,
        pub ts: Timestamp,
    }

    pub struct Floor {
        pub state: String,
        pub role: Option<String>,
        /// A floor manager reports it, so it outlasts the agent's runs.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub mediated: bool,
    }

    pub struct SnapshotReply {
        pub agent: Snapshot,
    }

    pub struct Snapshots {
        pub agents: Vec<Snapshot>,
        pub cursor: Option<String>,
        /// That of the newest recorded event.
        pub position: u64,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// An ASP event that changed state. `reporter` is the credential that sent it.
        StatusChanged { reporter: Name, event: AspEvent },
        /// An event that arrived after a later one from the same sender. It changed nothing.
        StatusOutOfOrder { reporter: Name, event: AspEvent },
        /// A service has revoked a quarantined agent's rights, and grants it no more.
        QuarantineConfirmed { agent: Name, by: ServiceName },
        /// An ASP id has been gone so long that its snapshot is dropped.
        AgentForgotten { agent: String },
        /// A guardrail has stopped watching.
        GuardrailGap { state: String },
        /// `counted` has the new amount under each sample's key.
        TelemetryCounted { agent: String, signal: Signal, added: Amount, counted: BTreeMap<String, Amount> },
    }
}

impl Amount {
    pub fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens_in: each(self.tokens_in, other.tokens_in),
            tokens_out: each(self.tokens_out, other.tokens_out),
            micro_usd: each(self.micro_usd, other.micro_usd),
            steps: each(self.steps, other.steps),
        }
    }
}

impl Snapshot {
    /// Whether the bus registered it, on the strength of its telemetry alone.
    pub fn is_inferred(&self) -> bool {
        self.reported_by.is_service()
    }

    /// When a busy worker's command last wrote output, changed a file or used the processor.
    pub fn last_activity(&self) -> Option<Timestamp> {
        self.metrics.get(LAST_ACTIVITY).filter(|_| self.lifecycle == "busy")?.as_str()?.parse().ok()
    }

    /// Whether its process is there, as far as the bus knows.
    pub fn is_present(&self) -> bool {
        !matches!(self.lifecycle.as_str(), "offline" | "unreachable" | "crashed" | UNREPORTED)
    }
}
