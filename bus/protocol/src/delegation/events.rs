//! What the ledger records about tasks.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::{
    Fence, Name, Repository, Resource, RunId, TaskId,
    names::AssumptionId,
    role::Terms,
    task::{Answer, Attempt, BeforeAndAfter, Commit, Merge, Origin, Outcome, Task},
};

data! {
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// `plan` tells this description of an imported task from another.
        TaskAdded {
            task_id: TaskId,
            task: Box<Task>,
            #[serde(skip_serializing_if = "Option::is_none")]
            plan: Option<String>,
        },
        /// Only the task's description and its blockers change, and none of its progress.
        TaskUpdated { task_id: TaskId, task: Box<Task>, plan: Option<String> },
        /// One agent has given a task to another: by name, or by the capabilities that it needs.
        AgentDelegation {
            task_id: TaskId,
            from_agent_id: Name,
            to_agent_id: Name,
            task: String,
            criteria: String,
            ttl_ms: u64,
            context: String,
            chain: Vec<Name>,
            origin: Option<Origin>,
        },
        /// The task is set aside for a claim while its files are leased.
        TaskReserved { task_id: TaskId, fence: Fence, holder: Name, run: Option<RunId>, ttl_ms: u64, ticket: String },
        /// `holder` has one of the files. Without it, the claim was given up for another reason.
        TaskUnreserved { task_id: TaskId, holder: Option<Name>, resource: Option<Resource> },
        /// Without `held_for`, the lease is no task's.
        TaskWaitsForFiles { task_id: TaskId, resource: Resource, holder: Name, held_for: Option<TaskId> },
        TaskFilesFreed { task_id: TaskId },
        TaskClaimed {
            task_id: TaskId,
            fence: Fence,
            holder: Name,
            run: Option<RunId>,
            ttl_ms: u64,
            /// The limits of its holder's role.
            #[serde(skip_serializing_if = "Option::is_none")]
            terms: Option<Terms>,
        },
        TaskClaimRevoked { task_id: TaskId, fence: Fence, reason: String },
        TaskProgress { task_id: TaskId, note: String },
        TaskSubmitted {
            task_id: TaskId,
            fence: Fence,
            commit: Option<Commit>,
            summary: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            evidence: Option<BeforeAndAfter>,
        },
        /// The deterministic checks have passed, and a judge begins to form its own opinion.
        TaskExamined { task_id: TaskId, by: Name, checks: String },
        TaskReferred {
            task_id: TaskId,
            reason: String,
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            for_chief: bool,
        },
        TaskGrew { task_id: TaskId, files: Vec<Resource> },
        /// A returned task is offered to its author alone, and then, with no `holder`, to anyone.
        TaskKept { task_id: TaskId, holder: Option<Name> },
        /// `failure` is the same for failures that read alike.
        WorkerFailed { worker: Name, task_id: TaskId, outcome: Outcome, failure: String },
        /// Each of `refunded` gets an attempt back, for each time that it is named.
        WorkerBenched { worker: Name, refunded: Vec<TaskId>, output: String },
        WorkerUnbenched { worker: Name },
        BaseFollowed { merge: Merge, evidence: String },
        CheckFlaked { repository: Repository, check: String, commit: Commit, output: String },
        /// The finished task, as it is shown from now on.
        TaskReverted { task_id: TaskId, task: Box<Task> },
        TaskApproved { task_id: TaskId, by: Name, evidence: String },
        TaskAttemptEnded { task_id: TaskId, attempt: Attempt },
        TaskBlocked { task_id: TaskId, blocked_by: Vec<TaskId>, escalation_id: Option<Uuid> },
        TaskAnswered { task_id: TaskId, escalation_id: Uuid, answer: Option<Answer> },
        TaskAsked { task_id: TaskId, by: Name, question: String },
        TaskReplied { task_id: TaskId, by: Name, answer: String },
        /// Nothing that rests on this assumption may start, now or later, until `holding_ended`.
        HoldingBegan { assumption_id: AssumptionId },
        /// `settled` if that is by the Chief's choice, and not because it has been verified.
        HoldingEnded { assumption_id: AssumptionId, settled: bool },
        /// With no `reason`, it goes on.
        TaskHalted { task_id: TaskId, reason: Option<String> },
        TaskHeld { task_id: TaskId, assumption_id: AssumptionId },
        TaskResumed { task_id: TaskId, assumption_id: AssumptionId, answer: Option<Answer> },
        /// The bus has asked the Chief about something that it can see, or that has since gone away.
        AlarmRaised { topic: String },
        AlarmsCleared { topics: BTreeSet<String> },
        /// The Chief has approved merging this one commit into the user's branch.
        ShipApproved { repository: Repository, commit: Commit },
        /// The user's branch has the commit or, with a `problem`, the approval is spent and it has not.
        ShipEnded { repository: Repository, commit: Commit, problem: Option<String> },
        TaskDone { task_id: TaskId, merge: Option<Merge> },
        TaskFailed { task_id: TaskId },
        TaskAbandoned { task_id: TaskId },
        TaskCanceled { task_id: TaskId, reason: Option<String> },
        /// The ledger came from a backup. Later fences exceed any that were given after that backup was made.
        LedgerRestored { last_fence: Fence },
        /// `dropped` are the canceled tasks that it no longer waits for.
        TaskReopened { task_id: TaskId, dropped: Vec<TaskId>, answer: Option<Answer> },
    }
}

impl Event {
    pub fn task_id(&self) -> Option<&TaskId> {
        use Event::*;
        match self {
            TaskAdded { task_id, .. }
            | TaskUpdated { task_id, .. }
            | AgentDelegation { task_id, .. }
            | TaskExamined { task_id, .. }
            | TaskHalted { task_id, .. }
            | TaskHeld { task_id, .. }
            | TaskResumed { task_id, .. }
            | TaskReserved { task_id, .. }
            | TaskUnreserved { task_id, .. }
            | TaskWaitsForFiles { task_id, .. }
            | TaskFilesFreed { task_id }
            | TaskClaimed { task_id, .. }
            | TaskClaimRevoked { task_id, .. }
            | TaskProgress { task_id, .. }
            | TaskSubmitted { task_id, .. }
            | TaskReferred { task_id, .. }
            | TaskGrew { task_id, .. }
            | TaskKept { task_id, .. }
            | TaskReverted { task_id, .. }
            | WorkerFailed { task_id, .. }
            | TaskApproved { task_id, .. }
            | TaskAttemptEnded { task_id, .. }
            | TaskBlocked { task_id, .. }
            | TaskAnswered { task_id, .. }
            | TaskAsked { task_id, .. }
            | TaskReplied { task_id, .. }
            | TaskDone { task_id, .. }
            | TaskFailed { task_id }
            | TaskAbandoned { task_id }
            | TaskCanceled { task_id, .. }
            | TaskReopened { task_id, .. } => Some(task_id),
            LedgerRestored { .. }
            | WorkerBenched { .. }
            | WorkerUnbenched { .. }
            | BaseFollowed { .. }
            | CheckFlaked { .. }
            | HoldingBegan { .. }
            | HoldingEnded { .. }
            | AlarmRaised { .. }
            | AlarmsCleared { .. }
            | ShipApproved { .. }
            | ShipEnded { .. } => None,
        }
    }
}
