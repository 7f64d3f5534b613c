//! What services say to each other. No agent can send or read any of it, but the ledger stores it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    AssumptionId, Capability, Fence, Name, Resource, Role, RunId, ServiceName, TaskId,
    decision::{Record, Verdict},
    definition::Rights,
    liveness::{Calibration, Counts, Liveness, Thresholds},
    mail::EngSystemMessage,
    prompts::{Gate, VersionRef},
    role::Terms,
    usage::{Channel, Sample, Used},
};

/// Who is speaking, as the credential and its headers say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: Name,
    /// The credential's own name, when it acts for `name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acted_by: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// A W3C `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

impl Caller {
    pub fn new(name: Name) -> Self {
        Self { name, acted_by: None, run: None, trace: None }
    }

    /// The name whose token was used.
    pub fn credential(&self) -> &Name {
        self.acted_by.as_ref().unwrap_or(&self.name)
    }
}

/// A message in a service's outbox. It is applied once, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tell {
    /// Carry out a request for `caller`, and send back an `Answer` with the same ticket.
    Ask {
        ticket: String,
        caller: Caller,
        verb: String,
        body: Value,
    },
    Answer {
        ticket: String,
        reply: String,
    },
    /// Carries the trace of its cause to another service.
    Traced {
        trace: String,
        tell: Box<Tell>,
    },
    Deliver(Box<EngSystemMessage>),
    /// `attempt` is the attempt's fence.
    LeaseFiles {
        task_id: TaskId,
        attempt: Fence,
        holder: Name,
        files: Vec<Resource>,
    },
    /// Adds those that are free to the task's lease. It has no answer.
    GrowFiles {
        task_id: TaskId,
        holder: Name,
        files: Vec<Resource>,
    },
    ReleaseFiles {
        task_id: TaskId,
    },
    FilesLeased {
        task_id: TaskId,
        attempt: Fence,
    },
    /// `FilesFreed` follows when that obstacle is gone.
    FilesHeld {
        task_id: TaskId,
        attempt: Fence,
        resource: Resource,
        holder: Name,
    },
    FilesFreed {
        task_id: TaskId,
    },
    /// The task that this question was about is gone.
    Withdraw {
        escalation_id: Uuid,
    },
    /// The cause of the question that `from` raised under this topic is gone.
    AllClear {
        from: ServiceName,
        topic: String,
    },
    /// The sender has acted on this quarantine.
    Enforced {
        name: Name,
        serial: u64,
        by: ServiceName,
    },
    /// An attempt has reached this state of ASP's task dimension.
    AttemptMoved {
        holder: Name,
        task_id: TaskId,
        fence: Fence,
        state: String,
        reason: Option<String>,
    },
    Rests {
        task_id: TaskId,
        on: AssumptionId,
    },
    /// An attempt has ended, and is one of its holder's decisions. The verdict comes with who gave it.
    Attempted {
        holder: Name,
        record: Box<Record>,
        verdict: Option<(Verdict, Name)>,
    },
    /// An agent has begun to work on a task or, with none, nobody works on it any longer.
    Working {
        task_id: TaskId,
        agent: Option<Name>,
    },
    Used {
        agent: Name,
        channel: Channel,
        samples: Vec<Sample>,
    },
    /// The running totals of one run of an ASP id.
    Metered {
        agent: Name,
        meter: String,
        used: Used,
    },
    /// A decision that a prompt's version served, or its mark.
    Served {
        by: VersionRef,
        counts: Counts,
    },
    Gated {
        prompt: VersionRef,
        gate: Gate,
    },
    /// The evals of this revision of an agent's definition have passed.
    ToolsPassed {
        name: Name,
        revision: u32,
    },
    /// What a provider's answer shows of an agent's ASP health.
    Health {
        name: Name,
        state: String,
    },
    /// New decisions and marks.
    Calibrated {
        name: Name,
        added: Calibration,
    },
    /// Which budget stops an agent or `crew`, or with none that no budget does any longer.
    OverBudget {
        name: Name,
        reason: Option<String>,
    },
}

/// A change in an agent's standing. Other services learn it by following the records of the one that announced it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub name: Name,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    /// All that the registry knows it can do, and the limits of its role.
    Described {
        capabilities: Vec<Capability>,
        terms: Option<Terms>,
    },
    Paused,
    Resumed,
    Admitted {
        roles: Vec<Role>,
        agent_ids: Vec<String>,
    },
    Revoked,
    Governance(String),
    /// It follows the `Governance` that begins a quarantine, and numbers that among the agent's own.
    Quarantined(u64),
    RunStarted(RunId),
    /// It said goodbye, or someone saw it exit, so it can no longer be writing.
    RunEnded(RunId),
    /// It went silent, and may still be writing.
    RunLost(RunId),
    RunFound(RunId),
    Offers(Offer),
    Defined(Box<Rights>),
    Liveness(Liveness),
    /// These two may be about `crew`.
    OverBudget(Option<String>),
    Thresholds(Thresholds),
}

/// What an agent's current run has said about the work that it will take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub capabilities: Vec<Capability>,
    /// The state in which it wants no work, such as `at-capacity` or `rate-limited`.
    pub unavailable: Option<String>,
    /// How many tasks it can have at once.
    pub capacity: Option<u64>,
}

/// What news means for a lease or a claim.
pub enum RunVerdict {
    Free,
    /// Refuse renewals, for this reason, and wait out the countdown: the holder may still be writing.
    Revoke(&'static str),
}

impl News {
    /// The verdict on a right that the agent was granted in `run`. News of a run touches only that run's rights.
    pub fn verdict_on(&self, run: Option<&RunId>) -> Option<RunVerdict> {
        match &self.change {
            Change::RunEnded(ended) if Some(ended) == run => Some(RunVerdict::Free),
            Change::RunLost(lost) if Some(lost) == run => Some(RunVerdict::Revoke("its holder became unreachable")),
            Change::RunStarted(new) if run.is_some_and(|run| run != new) => {
                Some(RunVerdict::Revoke("its holder started again"))
            }
            Change::Quarantined(_) => Some(RunVerdict::Revoke("its holder was quarantined")),
            Change::Liveness(Liveness::Retired) => Some(RunVerdict::Revoke("its holder was retired")),
            Change::Revoked => Some(RunVerdict::Revoke("its holder's tokens were revoked")),
            _ => None,
        }
    }
}
