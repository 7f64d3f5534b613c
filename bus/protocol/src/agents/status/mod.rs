//! The `status` service, which receives ASP events and keeps a snapshot of each agent's state.

mod snapshot;
mod telemetry;

use std::collections::BTreeMap;

pub use self::{snapshot::*, telemetry::*};
use super::asp::AspEvent;
use crate::{
    Name, Role, ServiceName, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

/// The field that the bus adds to each event that it publishes on `status.<agentId>`. It holds an [`EventPosition`].
pub const POSITION_FIELD: &str = "crewbus";

verbs! {
    service: Status, schemas: "status";
    "report" AspEvent -> Accepted, Immediate, MEMBERS,
        custom_subject: crate::verb::CustomSubject { segment: "asp", id_field: None },
        max_bytes: limits::MAX_ASP_EVENT_BYTES;
    "show" Show -> SnapshotReply, Immediate, ANYONE;
    "list" List -> Snapshots, Immediate, ANYONE;
    "history" History -> EventHistory, Immediate, ANYONE;
    "govern" SetGovernance -> SnapshotReply, Deduplicated, &[Role::Operator, Role::Guardrail];
    "observe" Observe -> Observed, Deduplicated, MEMBERS;
    "probed" ReportProbe -> SnapshotReply, Immediate, CHIEF_ONLY;
}

page!(Snapshots.agents: Snapshot);

string_enum! {
    /// A state of ASP's governance dimension.
    Governance {
        Normal = "normal",
        Sandboxed = "sandboxed",
        Quarantined = "quarantined",
        PolicyViolation = "policy-violation",
        UnderReview = "under-review",
    }
}

requests! {
    /// Shows one agent's ASP snapshot. With `wait_ms` it waits for a quarantine to be enforced.
    pub struct Show {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
    }

    /// Lists every agent's ASP snapshot, including offline agents.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }

    /// Reads one page of the recorded ASP events.
    pub struct History {
        /// Reads the events after this position. If absent, the reply gives only the latest position.
        pub after: Option<u64>,
    }

    /// Sets an agent's governance state, using the caller's highest-ranking role.
    #[schemars(rename = "Govern")]
    pub struct SetGovernance {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
        pub to: Governance,
        #[schemars(length(max = 256))]
        pub reason: Option<String>,
    }

    /// Reports whether an unreachable agent's `healthUrl` answered.
    #[schemars(rename = "Probed")]
    pub struct ReportProbe {
        #[schemars(length(min = 1, max = 256))]
        pub agent_id: String,
        pub answered: bool,
    }
}

data! {
    /// The position of an event among the recorded ones, counting from 1.
    #[derive(Copy)]
    pub struct EventPosition {
        /// The event's own position or, if it was not recorded, that of the last recorded event before it.
        pub position: u64,
        /// False for a heartbeat that changed nothing.
        pub recorded: bool,
    }

    /// One page of recorded events.
    #[schemars(rename = "Recorded")]
    pub struct EventHistory {
        /// The events at the positions that follow `after`, in order.
        pub events: Vec<AspEvent>,
        /// The position of the newest recorded event.
        pub position: u64,
    }

    /// The result of reporting an event.
    pub struct Accepted {
        pub accepted: usize,
        /// False for a duplicate, and for an event that is older than its sender's newest.
        pub applied: bool,
    }

    /// One agent's snapshot.
    pub struct SnapshotReply {
        pub agent: Snapshot,
    }

    /// One page of snapshots.
    pub struct Snapshots {
        pub agents: Vec<Snapshot>,
        pub cursor: Option<String>,
        /// The position of the newest recorded event.
        pub position: u64,
    }

    /// An event of the `status` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// An ASP event has changed an agent's state. `reporter` is the name whose token sent it.
        StatusChanged { reporter: Name, event: AspEvent },
        /// An event arrived after a later one from the same sender. It changed nothing.
        StatusOutOfOrder { reporter: Name, event: AspEvent },
        /// A service has revoked a quarantined agent's grants, and gives it no new ones.
        QuarantineConfirmed { agent: Name, by: ServiceName },
        /// An ASP id has been gone for so long that its snapshot was dropped.
        AgentForgotten { agent: String },
        /// A guardrail agent has stopped watching.
        GuardrailGap { state: String },
        /// Telemetry has added to an agent's totals. `counted` has the new amount for each sample's key.
        TelemetryCounted { agent: String, signal: Signal, added: TelemetryCounts, counted: BTreeMap<String, TelemetryCounts> },
    }
}
