//! What services send to each other. No agent can send or read any of it.
//!
//! The ledger stores these types, so their JSON must not change. That is why many have a `#[serde(rename)]`.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    AssumptionId, Capability, Fence, Name, Resource, Role, RunId, ServiceName, TaskId, Timestamp,
    decision::{RecordDecision, Verdict},
    definition::Rights,
    liveness::{Calibration, DecisionCounts, Liveness, Thresholds},
    mail::EngSystemMessage,
    prompts::{Gate, VersionRef},
    role::RoleLimits,
    tools::ToolRef,
    usage::{Channel, Sample, TokenUsage},
};

/// Who sent a request, according to its token and its headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: Name,
    /// The name whose token was used, if that name acts for `name`.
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

/// A message from one service to another. It waits in the sender's outbox, and is applied once and in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceMessage {
    /// Asks the service to carry out a request for `caller`, and to send back a `ForwardedReply` with the same key.
    #[serde(rename = "ask")]
    ForwardedRequest {
        #[serde(rename = "ticket")]
        request_key: String,
        caller: Caller,
        verb: String,
        body: Value,
    },
    /// The reply to a `ForwardedRequest`, as JSON text.
    #[serde(rename = "answer")]
    ForwardedReply {
        #[serde(rename = "ticket")]
        request_key: String,
        reply: String,
    },
    /// Another message, with the trace of the request that caused it.
    Traced {
        trace: String,
        #[serde(rename = "tell")]
        message: Box<ServiceMessage>,
    },
    /// Mail that a service has written.
    #[serde(rename = "deliver")]
    DeliverMail(Box<EngSystemMessage>),
    /// Asks for a task's files to be leased to the attempt whose fence is `attempt`. The answer is `FilesLeased` or
    /// `FilesUnavailable`.
    LeaseFiles { task_id: TaskId, attempt: Fence, holder: Name, files: Vec<Resource> },
    /// Adds those of the files that are free to the task's lease. It has no answer.
    #[serde(rename = "grow_files")]
    AddFilesToLease { task_id: TaskId, holder: Name, files: Vec<Resource> },
    /// Ends the task's lease.
    ReleaseFiles { task_id: TaskId },
    /// The attempt has the task's files.
    FilesLeased { task_id: TaskId, attempt: Fence },
    /// The files were not leased, because `holder` has `resource`. `FilesFreed` follows when that is no longer so.
    #[serde(rename = "files_held")]
    FilesUnavailable { task_id: TaskId, attempt: Fence, resource: Resource, holder: Name },
    /// What blocked the task's files is gone.
    FilesFreed { task_id: TaskId },
    /// The task that an escalation was about is gone.
    #[serde(rename = "withdraw")]
    WithdrawEscalation { escalation_id: Uuid },
    /// The cause of the alarm that `from` raised under this topic is gone.
    #[serde(rename = "all_clear")]
    ClearAlarm { from: ServiceName, topic: String },
    /// The service `by` has acted on the agent's quarantine that has this serial number.
    #[serde(rename = "enforced")]
    QuarantineEnforced { name: Name, serial: u64, by: ServiceName },
    /// An attempt has reached this state of ASP's task dimension.
    #[serde(rename = "attempt_moved")]
    AttemptStateChanged { holder: Name, task_id: TaskId, fence: Fence, state: String, reason: Option<String> },
    /// A task depends on an assumption.
    #[serde(rename = "rests")]
    TaskAssumes {
        task_id: TaskId,
        #[serde(rename = "on")]
        assumption_id: AssumptionId,
    },
    /// An attempt has ended, and is to be recorded as one of its holder's decisions.
    #[serde(rename = "attempted")]
    AttemptEnded {
        holder: Name,
        record: Box<RecordDecision>,
        /// The verdict, and who gave it.
        verdict: Option<(Verdict, Name)>,
    },
    /// An agent has begun to work on a task or, with no `agent`, nobody works on it any longer.
    #[serde(rename = "working")]
    TaskWorkerChanged {
        task_id: TaskId,
        agent: Option<Name>,
        /// The attempt that has begun.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fence: Option<Fence>,
    },
    /// A task that its budget had stopped has been canceled.
    StoppedTaskCanceled { task_id: TaskId },
    /// Usage to charge to an agent.
    #[serde(rename = "used")]
    UsageReported { agent: Name, channel: Channel, samples: Vec<Sample> },
    /// The running totals of one run of an ASP id. `meter` identifies that run.
    #[serde(rename = "metered")]
    MeterReading { agent: Name, meter: String, used: TokenUsage },
    /// A decision was made with a prompt's version, or such a decision was marked.
    #[serde(rename = "served")]
    PromptServed {
        #[serde(rename = "by")]
        prompt: VersionRef,
        counts: DecisionCounts,
    },
    /// An attempt at a task was made with a prompt's version, or the Chief has since sent back or undone its change.
    PromptUsedOnTask { prompt: VersionRef, counts: DecisionCounts },
    /// A run of the evals of a prompt's version has ended.
    #[serde(rename = "gated")]
    PromptGated { prompt: VersionRef, gate: Gate },
    /// A run of the evals of this revision of an agent's definition has ended.
    #[serde(rename = "tools_passed")]
    AgentGated {
        name: Name,
        revision: u32,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        failed: bool,
        /// When the run began. A message that an earlier release stored lacks it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started_at: Option<Timestamp>,
    },
    /// A tool that had a version already has a newer one, which `tool` names.
    ToolUpdated { tool: ToolRef, published_at: Timestamp },
    /// A provider's answer implies this ASP health state for an agent.
    #[serde(rename = "health")]
    HealthObserved { name: Name, state: String },
    /// An agent has new decisions or marks.
    #[serde(rename = "calibrated")]
    CalibrationAdded { name: Name, added: Calibration },
    /// A budget has stopped an agent or `crew`. With no `reason`, no budget does any longer.
    OverBudget { name: Name, reason: Option<String> },
}

/// A change in an agent's state. One service announces it, and the others learn of it by following that service's
/// records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentUpdate {
    pub name: Name,
    pub change: AgentChange,
}

/// What has changed about an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentChange {
    /// It was registered.
    Added,
    /// All the capabilities that the registry knows it to have, and the limits of its role.
    #[serde(rename = "described")]
    CapabilitiesChanged {
        capabilities: Vec<Capability>,
        #[serde(rename = "terms")]
        role_limits: Option<RoleLimits>,
    },
    Paused,
    Resumed,
    /// It was given a token, and now has these roles and ASP ids.
    #[serde(rename = "admitted")]
    AccessGranted {
        roles: Vec<Role>,
        agent_ids: Vec<String>,
    },
    #[serde(rename = "revoked")]
    TokensRevoked,
    /// It has this ASP governance state.
    #[serde(rename = "governance")]
    GovernanceChanged(String),
    /// Follows the `GovernanceChanged` that begins a quarantine, and gives that quarantine's serial number.
    Quarantined(u64),
    RunStarted(RunId),
    /// The run deregistered, or someone saw its process exit. So it can no longer be writing.
    RunEnded(RunId),
    /// The run went silent, and may still be writing.
    RunLost(RunId),
    /// A lost run has been heard from again.
    #[serde(rename = "run_found")]
    RunRecovered(RunId),
    #[serde(rename = "offers")]
    AvailabilityChanged(Availability),
    /// Its definition gives it these rights.
    #[serde(rename = "defined")]
    RightsChanged(Box<Rights>),
    /// Its tool set gives it no version of a tool that was published after this time. With no time, it gets the latest.
    ToolVersionsHeld(Option<Timestamp>),
    #[serde(rename = "liveness")]
    LivenessChanged(Liveness),
    /// Describes the budget that stops it, if one does. The update may be about `crew`.
    OverBudget(Option<String>),
    /// The workspace has new thresholds. The update may be about `crew`.
    #[serde(rename = "thresholds")]
    ThresholdsChanged(Thresholds),
}

/// What an agent's current run has reported about the work that it will take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Availability {
    pub capabilities: Vec<Capability>,
    /// Present if it wants no work. It is the ASP state that says so, such as `at-capacity` or `rate-limited`.
    pub unavailable: Option<String>,
    /// How many tasks it can have at once.
    pub capacity: Option<u64>,
}

/// What a service must do with a lease or a claim because of an [`AgentUpdate`].
pub enum GrantAction {
    /// End the grant now.
    Release,
    /// Refuse renewals for this reason, and wait for the TTL to pass, since the holder may still be writing.
    Revoke(&'static str),
}

impl AgentUpdate {
    /// What to do with a grant that the agent received in `run`. An update about a run affects only that run's grants.
    pub fn action_on_grant(&self, run: Option<&RunId>) -> Option<GrantAction> {
        match &self.change {
            AgentChange::RunEnded(ended) if Some(ended) == run => Some(GrantAction::Release),
            AgentChange::RunLost(lost) if Some(lost) == run => {
                Some(GrantAction::Revoke("its holder became unreachable"))
            }
            AgentChange::RunStarted(started) if run.is_some_and(|run| run != started) => {
                Some(GrantAction::Revoke("its holder started again"))
            }
            AgentChange::Quarantined(_) => Some(GrantAction::Revoke("its holder was quarantined")),
            AgentChange::LivenessChanged(Liveness::Retired) => Some(GrantAction::Revoke("its holder was retired")),
            AgentChange::TokensRevoked => Some(GrantAction::Revoke("its holder's tokens were revoked")),
            _ => None,
        }
    }
}
