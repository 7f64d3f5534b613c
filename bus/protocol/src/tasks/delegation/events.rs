//! What the ledger records about tasks.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{
    merging::NamedCheck,
    shipping::Offer,
    stacks::{ReplayedTask, ReturnedTask, StackProblem},
};
use crate::{
    AssumptionId, Branch, Fence, Name, Repository, Resource, RunId, StackId, TaskId,
    review::{Note, ReworkRequest},
    role::RoleLimits,
    task::{Attempt, AttemptOutcome, AttemptProfile, BeforeAndAfter, ChiefAnswer, Commit, Merge, Origin, Task},
    verification::{Concern, TestEvidence},
};

data! {
    /// An event of the `delegation` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A task was added. For an imported task, `plan` is a fingerprint of its description, by which a later import
        /// notices a change.
        TaskAdded {
            task_id: TaskId,
            task: Box<Task>,
            #[serde(skip_serializing_if = "Option::is_none")]
            plan: Option<String>,
        },
        /// A task's description or blockers have changed. Its progress has not.
        TaskUpdated { task_id: TaskId, task: Box<Task>, plan: Option<String> },
        /// One agent has given a task to another, either by name or through the capabilities that the task needs.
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
        /// The task is set aside for a claim while its files are being leased.
        TaskReserved {
            task_id: TaskId,
            fence: Fence,
            holder: Name,
            run: Option<RunId>,
            ttl_ms: u64,
            #[serde(rename = "ticket")]
            request_key: String,
        },
        /// The claim was not made. `holder` has `resource`, one of the task's files. If they are absent, there was
        /// another reason.
        TaskUnreserved { task_id: TaskId, holder: Option<Name>, resource: Option<Resource> },
        /// The task cannot start while `holder` has `resource`. `held_for` is the task that the lease belongs to, if
        /// any.
        TaskWaitsForFiles { task_id: TaskId, resource: Resource, holder: Name, held_for: Option<TaskId> },
        /// The lease that the task was waiting for has ended.
        TaskFilesFreed { task_id: TaskId },
        /// An attempt has begun.
        TaskClaimed {
            task_id: TaskId,
            fence: Fence,
            holder: Name,
            run: Option<RunId>,
            ttl_ms: u64,
            /// The limits of the holder's role.
            #[serde(rename = "terms")]
            #[serde(skip_serializing_if = "Option::is_none")]
            role_limits: Option<RoleLimits>,
        },
        /// The claim can no longer be renewed.
        TaskClaimRevoked { task_id: TaskId, fence: Fence, reason: String },
        /// The run that has the claim has died, so the attempt is not charged to the task.
        TaskWorkerLost { task_id: TaskId, fence: Fence },
        /// The worker has said what its agent is given for this attempt.
        TaskProfileRecorded { task_id: TaskId, fence: Fence, profile: AttemptProfile },
        TaskProgress { task_id: TaskId, note: String },
        TaskSubmitted {
            task_id: TaskId,
            fence: Fence,
            commit: Option<Commit>,
            summary: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            evidence: Option<BeforeAndAfter>,
        },
        /// The deterministic checks have passed, and a judge has begun its own review.
        TaskExamined { task_id: TaskId, by: Name, checks: String },
        /// The judge cannot pass the submission on its own.
        TaskReferred {
            task_id: TaskId,
            reason: String,
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            for_chief: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            concern: Option<Concern>,
        },
        /// The submission is held, and other tasks may have its files meanwhile.
        TaskFilesReleased { task_id: TaskId },
        /// A judge is sending the submission back for this concern.
        TaskConcernRaised { task_id: TaskId, concern: Concern },
        /// What is known about the task's tests. `stack` is given once the task is done.
        TaskTestsRecorded { task_id: TaskId, stack: Option<StackId>, tests: TestEvidence },
        /// These are now the checks that tasks name and the repository's settings lack.
        MissingChecksChanged { repository: Repository, checks: BTreeSet<NamedCheck> },
        /// Files that the holder changed were added to the task. It had been given `named_files` of those before them.
        #[serde(rename = "task_grew")]
        TaskFilesAdded {
            task_id: TaskId,
            files: Vec<Resource>,
            #[serde(skip_serializing_if = "Option::is_none")]
            named_files: Option<usize>,
        },
        /// Someone has said something about the task.
        TaskNoted { task_id: TaskId, note: Note },
        /// The Chief has set the task aside, until it is reopened.
        TaskStopped { task_id: TaskId },
        /// The Chief has sent the task's change back. With `stack`, it stays there until the next replay.
        TaskReworkRequested { task_id: TaskId, stack: Option<StackId>, rework: ReworkRequest },
        /// A returned task is offered only to its author, `holder`. A later event with no `holder` offers it to anyone.
        #[serde(rename = "task_kept")]
        TaskKeptForAuthor { task_id: TaskId, holder: Option<Name> },
        /// A worker's attempt has failed. `failure` is the same for failures whose output is alike.
        WorkerFailed { worker: Name, task_id: TaskId, outcome: AttemptOutcome, failure: String },
        /// A worker was paused because it keeps failing in the same way. Each task in `refunded` gets one attempt back
        /// for each time that it is listed.
        #[serde(rename = "worker_benched")]
        CircuitBreakerOpened { worker: Name, refunded: Vec<TaskId>, output: String },
        /// Such a worker was resumed.
        #[serde(rename = "worker_unbenched")]
        CircuitBreakerReset { worker: Name },
        /// A release without stacks merged the user's branch into the integration branch.
        BaseFollowed { merge: Merge, evidence: String },
        /// A check both failed and passed on one commit.
        CheckFlaked {
            repository: Repository,
            check: String,
            commit: Commit,
            output: String,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            tests: Vec<String>,
        },
        /// The task's change was undone. `task` is the finished task, as it is shown from now on.
        TaskReverted { task_id: TaskId, task: Box<Task> },
        /// The submission has passed, and waits for a judge to merge it.
        TaskApproved { task_id: TaskId, by: Name, evidence: String },
        TaskAttemptEnded { task_id: TaskId, attempt: Attempt },
        TaskBlocked { task_id: TaskId, blocked_by: Vec<TaskId>, escalation_id: Option<Uuid> },
        /// An escalation that the task waited for was decided or, with no `answer`, withdrawn.
        TaskAnswered { task_id: TaskId, escalation_id: Uuid, answer: Option<ChiefAnswer> },
        /// The holder has asked the task's delegator a question.
        TaskAsked { task_id: TaskId, by: Name, question: String },
        /// That question was answered.
        TaskReplied { task_id: TaskId, by: Name, answer: String },
        /// No task that depends on this assumption may start until `holding_ended`, even one that is added later.
        HoldingBegan { assumption_id: AssumptionId },
        /// Those tasks may start again. `settled` is true if the Chief chose that, and false if the assumption was
        /// verified.
        HoldingEnded { assumption_id: AssumptionId, settled: bool },
        /// A budget has stopped the task or, with no `reason`, no longer does.
        TaskHalted { task_id: TaskId, reason: Option<String> },
        /// A failed assumption has stopped the task.
        TaskHeld { task_id: TaskId, assumption_id: AssumptionId },
        /// That assumption no longer stops the task.
        TaskResumed { task_id: TaskId, assumption_id: AssumptionId, answer: Option<ChiefAnswer> },
        /// The service has raised an escalation of its own, about a problem that it noticed.
        AlarmRaised { topic: String },
        /// Those problems have gone away.
        AlarmsCleared { topics: BTreeSet<String> },
        /// The Chief has approved a commit of an integration branch that has not been converted to a stack yet.
        ShipApproved { repository: Repository, commit: Commit },
        /// A release without stacks shipped a commit or, with a `problem`, used up its approval in vain.
        ShipEnded { repository: Repository, commit: Commit, problem: Option<String> },
        /// A branch has a stack from now on. `is_primary` makes it the one that the crew was started on.
        StackOpened { stack: StackId, repository_name: Option<String>, is_primary: bool },
        /// The stack has taken the place of an old integration branch. `task_stacked` events add its tasks.
        BranchConverted { stack: StackId, base_commit: Commit, head: Commit },
        /// A task that was done earlier has joined the stack, at `position` from the bottom.
        TaskStacked { task_id: TaskId, stack: StackId, task: Box<Task>, position: usize },
        /// The stack is now built on `base_commit`, and has exactly these tasks.
        StackReplayed { stack: StackId, base_commit: Commit, tasks: Vec<ReplayedTask>, evidence: String, is_red: bool },
        /// The stack's next replay leaves the task out.
        TaskTakenOut { task_id: TaskId, stack: StackId },
        /// A done task has left the stack, and is unfinished again. It waits for `waits_for`, of which `taken_out` are
        /// gone for good.
        TaskSentBack {
            task_id: TaskId,
            stack: StackId,
            reason: String,
            waits_for: BTreeSet<TaskId>,
            taken_out: BTreeSet<TaskId>,
            uses_an_attempt: bool,
        },
        /// An unfinished task waits for `blocker` again, since that has been sent back or taken out.
        TaskWaitsAgain { task_id: TaskId, blocker: TaskId, is_taken_out: bool },
        /// The project's `ship` command has run on the task.
        TaskHandedOver { task_id: TaskId, stack: StackId },
        /// The task is on the user's branch, in `commit` if that is known. With `is_own_commit`, that commit holds nothing
        /// else.
        TaskShipped { task_id: TaskId, stack: StackId, commit: Option<Commit>, is_own_commit: bool },
        /// These handed-over tasks, and no others, may or may not have landed on the branch.
        LandingDoubted { stack: StackId, tasks: BTreeSet<TaskId> },
        /// A handed-over task has not landed, and counts as unshipped again.
        TaskNotLanded { task_id: TaskId, stack: StackId },
        /// The user's branch no longer has a task that had shipped.
        TaskLost { task_id: TaskId, stack: StackId },
        /// The Chief has decided about the lost tasks.
        LostTasksSettled { stack: StackId },
        /// Something keeps the stack from following its branch or, with no `problem`, no longer does.
        StackProblemChanged { stack: StackId, problem: Option<StackProblem> },
        /// These are now the commits that someone else has made on the crew's branch, and that the Chief is asked about.
        StrayCommitsChanged { stack: StackId, commits: Vec<Commit> },
        /// The stack of a branch that is gone has been closed. With `moved_to`, its tasks now belong to that branch.
        StackClosed { stack: StackId, moved_to: Option<Branch> },
        /// This is now the stack's one offer.
        OfferMade { stack: StackId, offer: Offer },
        OfferApproved { stack: StackId, number: u64 },
        /// These tasks have left the approved offer, because they depend on one that it leaves out.
        OfferNarrowed { stack: StackId, number: u64, staying: Vec<ReturnedTask> },
        /// The offer has been shipped or has lapsed. With a `problem`, it was approved and could not be shipped.
        OfferEnded { stack: StackId, number: u64, problem: Option<String> },
        TaskDone { task_id: TaskId, merge: Option<Merge> },
        TaskFailed { task_id: TaskId },
        TaskAbandoned { task_id: TaskId },
        TaskCanceled { task_id: TaskId, reason: Option<String> },
        /// The ledger was restored from a backup. Later fences are higher than any that were granted after the backup
        /// was made.
        LedgerRestored { last_fence: Fence },
        /// The task was reopened. `dropped` lists the canceled tasks that it no longer waits for.
        TaskReopened { task_id: TaskId, dropped: Vec<TaskId>, answer: Option<ChiefAnswer> },
    }
}

impl Event {
    /// The task that the event is about, if it is about one.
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
            | TaskWorkerLost { task_id, .. }
            | TaskProfileRecorded { task_id, .. }
            | TaskProgress { task_id, .. }
            | TaskSubmitted { task_id, .. }
            | TaskReferred { task_id, .. }
            | TaskFilesReleased { task_id }
            | TaskConcernRaised { task_id, .. }
            | TaskTestsRecorded { task_id, .. }
            | TaskFilesAdded { task_id, .. }
            | TaskNoted { task_id, .. }
            | TaskStopped { task_id }
            | TaskReworkRequested { task_id, .. }
            | TaskKeptForAuthor { task_id, .. }
            | TaskReverted { task_id, .. }
            | WorkerFailed { task_id, .. }
            | TaskApproved { task_id, .. }
            | TaskAttemptEnded { task_id, .. }
            | TaskBlocked { task_id, .. }
            | TaskAnswered { task_id, .. }
            | TaskAsked { task_id, .. }
            | TaskReplied { task_id, .. }
            | TaskStacked { task_id, .. }
            | TaskTakenOut { task_id, .. }
            | TaskSentBack { task_id, .. }
            | TaskWaitsAgain { task_id, .. }
            | TaskHandedOver { task_id, .. }
            | TaskShipped { task_id, .. }
            | TaskNotLanded { task_id, .. }
            | TaskLost { task_id, .. }
            | TaskDone { task_id, .. }
            | TaskFailed { task_id }
            | TaskAbandoned { task_id }
            | TaskCanceled { task_id, .. }
            | TaskReopened { task_id, .. } => Some(task_id),
            LedgerRestored { .. }
            | CircuitBreakerOpened { .. }
            | CircuitBreakerReset { .. }
            | BaseFollowed { .. }
            | CheckFlaked { .. }
            | MissingChecksChanged { .. }
            | HoldingBegan { .. }
            | HoldingEnded { .. }
            | AlarmRaised { .. }
            | AlarmsCleared { .. }
            | StackOpened { .. }
            | BranchConverted { .. }
            | StackReplayed { .. }
            | LandingDoubted { .. }
            | LostTasksSettled { .. }
            | StackProblemChanged { .. }
            | StrayCommitsChanged { .. }
            | StackClosed { .. }
            | OfferMade { .. }
            | OfferApproved { .. }
            | OfferNarrowed { .. }
            | OfferEnded { .. }
            | ShipApproved { .. }
            | ShipEnded { .. } => None,
        }
    }
}
