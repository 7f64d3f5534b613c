//! A task, in the form in which every reply and event shows it.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{
    branch::{Branch, Target},
    review::{Note, ReworkRequest},
    verification::{Concern, TestEvidence},
};
pub use super::{commit::Commit, profile::AttemptProfile};
pub use crate::common::outcome::AttemptOutcome;
use crate::{
    AssumptionId, Capability, Fence, Name, Priority, Repository, Resource, TaskId, Timestamp, definition::Scope, limits,
};

/// The value of a task's `check` that has a person verify the task, even though the project has a default check.
pub const NO_CHECK: &str = "none";

/// The time that counts as one unit of a critical path's length.
const WEIGHT_UNIT_MS: u64 = 15 * 60_000;
/// A task with no estimate counts as half an hour.
const DEFAULT_WEIGHT: u64 = 2;

string_enum! {
    /// Where a task is in its life.
    // The MCP tool list embeds this schema, and every session would pay tokens for a description.
    #[schemars(description = "")]
    TaskState {
        Blocked = "blocked",
        Ready = "ready",
        Claimed = "claimed",
        // An attempt has been submitted, and waits for a verdict.
        Verifying = "verifying",
        Done = "done",
        Failed = "failed",
        Canceled = "canceled",
        // Its TTL passed with no result.
        Abandoned = "abandoned",
    }
}

impl TaskState {
    /// Whether the task may still become `done` without being reopened.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Blocked | Self::Ready | Self::Claimed | Self::Verifying)
    }
}

string_enum! {
    /// Why the bus added a maintenance task: a check fails on the base (`red_base`), or a shipped task is to be undone
    /// (`revert`). Only ledgers of earlier releases have `base_conflict`.
    MaintenanceCause {
        RedBase = "red_base",
        BaseConflict = "base_conflict",
        Revert = "revert",
    }
}

string_enum! {
    /// How far a done task's commit has come on its way to the user's branch.
    ShippingState {
        Unshipped = "unshipped",
        // The project's `ship` command has run on it, and it has not reached the branch yet.
        HandedOver = "handed_over",
        Shipped = "shipped",
        // The Chief has asked for a rework, and the next replay of its stack gives it back to a worker.
        Rework = "rework",
        // It was taken out of its stack, or the user removed it from the branch again.
        TakenOut = "taken_out",
    }
}

data! {
    /// A unit of work. An optional field that has no value is left out, except for `holder` and `fence`.
    pub struct Task {
        pub id: TaskId,
        pub title: String,
        pub state: TaskState,
        /// The agent that has the current attempt, while the task is `claimed` or `verifying`.
        pub holder: Option<Name>,
        /// The fence of the current attempt.
        pub fence: Option<Fence>,
        /// How long the current claim lasts without a renewal.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        /// The number of attempts begun, not counting those that ended through no fault of the work.
        pub attempts: u32,
        /// The agents that it has passed through: the delegator of its first ancestor, each later delegator, and then
        /// `to`.
        pub chain: Vec<Name>,
        /// Who added it.
        pub delegator: Name,
        /// The task that its chain of delegations began with, unless that is this task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub origin: Option<Origin>,
        /// Only this agent may claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Name>,
        /// Only an agent with all of these capabilities may claim it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub needs: Vec<Capability>,
        /// Only an agent whose definition covers this scope may claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// Whether its result is a report, and never a commit.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub read_only: bool,
        /// Describes the budget that has stopped it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub over_budget: Option<String>,
        pub priority: Priority,
        /// How long the work should take.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimate_ms: Option<u64>,
        /// When the Chief wants it done.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub due: Option<Timestamp>,
        /// The assumptions that it depends on.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub assumes: BTreeSet<AssumptionId>,
        /// Those of its assumptions that have failed. It cannot start while there are any.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub held_by: BTreeSet<AssumptionId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// What people call its repository, which is usually the name of its folder.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository_name: Option<String>,
        /// The branch that it is built on and shipped to. If absent, the one that its repository's crew was started on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub base: Option<Branch>,
        /// The files that are leased to each attempt.
        pub files: Vec<Resource>,
        /// How many of `files` it was given. The rest were added as its attempts changed them. Absent if none were.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub named_files: Option<usize>,
        /// The name of its check in the project's `[checks]`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// Its check, as a shell command that the Chief wrote.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_command: Option<String>,
        /// Whether it is meant to change what existing tests expect.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub changes_tests: bool,
        /// What the result must achieve.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub criteria: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<String>,
        /// The tasks that must be done first.
        pub after: Vec<TaskId>,
        /// The tasks that it is a part of. They wait for it.
        pub parents: Vec<TaskId>,
        /// Its blockers and children that are not done yet.
        pub waits_for: BTreeSet<TaskId>,
        /// The escalations that it waits for.
        pub questions: BTreeSet<Uuid>,
        /// Whether it is set aside until the Chief reopens it.
        pub deferred: bool,
        pub created_at: Timestamp,
        /// When it will be abandoned, unless it has a result by then.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deadline: Option<Timestamp>,
        /// The W3C `traceparent` under which it was added, or else that of the task that it came from. All its events
        /// belong to that trace.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub trace: Option<String>,
        /// The holder's latest progress note.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub progress: Option<String>,
        /// What the current attempt's agent was given.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub profile: Option<AttemptProfile>,
        /// The work that waits for a verdict.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub submission: Option<Submission>,
        /// The latest attempts that have ended, oldest first.
        pub history: Vec<Attempt>,
        /// The Chief's latest answers to escalations about it.
        pub decisions: Vec<ChiefAnswer>,
        /// The latest questions to its delegator. The task waits while the last one has no answer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub inquiries: Vec<Inquiry>,
        /// The latest messages from the Chief, and the reasons for approving, stopping or canceling it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<Note>,
        /// The latest times that the Chief has sent its change back, oldest first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub reworks: Vec<ReworkRequest>,
        /// The last words of its latest submission or question.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub summary: Option<String>,
        /// What a judge has sent earlier submissions back for.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub sent_back_for: BTreeSet<Concern>,
        /// What is known about the tests of the submission that passed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tests: Option<TestEvidence>,
        /// The summary of the submission that passed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub result: Option<String>,
        /// Present if the bus added the task, to repair a base or to undo a shipped task.
        #[serde(rename = "chore")]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub maintenance: Option<Maintenance>,
        /// Its commit, which gets a new id whenever its stack is replayed. Its change is that commit's difference from
        /// its first parent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub merged: Option<Merge>,
        /// The first commit that had the same patch, if that is an earlier one. It identifies the change across replays.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub patch_of: Option<Commit>,
        /// How far that commit has come.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub shipping: Option<ShippingState>,
        /// The commit of the user's branch in which it arrived.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub shipped_in: Option<Commit>,
        /// How many of its `attempts` were lost because their worker died. These are not held against the work.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub lost_workers: Option<u32>,
        /// How many times it has gone back to a worker after it was done.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub returns: Option<u32>,
        /// The task that has since undone its change. For a task that was taken out, that is the task itself.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reverted_by: Option<TaskId>,
    }

    /// A question from a task's holder to its delegator.
    pub struct Inquiry {
        pub asked_by: Name,
        pub question: String,
        pub answered_by: Option<Name>,
        pub answer: Option<String>,
    }

    /// What a maintenance task is for.
    pub struct Maintenance {
        pub cause: MaintenanceCause,
        /// The commit that fails its check, or that is to be undone.
        pub commit: Commit,
        /// Whether it is the user's branch alone that fails. The repair then goes beneath the crew's unshipped work.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub on_base: bool,
        /// The task whose change is to be undone.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reverts: Option<TaskId>,
    }

    /// The task that a chain of delegations began with.
    pub struct Origin {
        pub task_id: TaskId,
        pub title: String,
        pub criteria: Option<String>,
        /// How many times the work has been passed on since that task.
        pub hops: u32,
    }

    /// The output of a task's check before a fix, and after it.
    pub struct BeforeAndAfter {
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub before: String,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub after: String,
    }

    /// Work that has been handed in for verification.
    pub struct Submission {
        pub commit: Option<Commit>,
        pub summary: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
        /// Who has passed it. A judge still has to merge it.
        pub approved_by: Option<Name>,
        /// Why a judge cannot pass it without a review.
        pub needs_review: Option<String>,
        /// Whether only the Chief may pass it, as when it changes a protected path.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub for_chief: bool,
        /// The concerns that it has been held for. An approval settles these, and no others.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub held_for: BTreeSet<Concern>,
        /// Whether the task's files were released when it was held, so that other tasks could start.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub files_released: bool,
    }

    /// An attempt that has ended.
    pub struct Attempt {
        pub agent: Name,
        pub fence: Fence,
        pub outcome: AttemptOutcome,
        /// The reason for a failure, or the evidence for a verdict.
        pub output: String,
        pub commit: Option<Commit>,
        pub verified_by: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
        /// What its agent was given.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub profile: Option<AttemptProfile>,
        pub ended_at: Timestamp,
    }

    /// The Chief's answer to an escalation, as it appears in a task's brief.
    pub struct ChiefAnswer {
        pub escalation_id: Uuid,
        pub question: String,
        /// The label of the option that was chosen.
        pub label: String,
        /// The description of that option.
        pub description: String,
        pub note: Option<String>,
    }

    /// A task's commit, which has passed its check on top of a stack.
    pub struct Merge {
        pub repository: Repository,
        /// The base branch of that stack.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub branch: Option<Branch>,
        /// The head of the stack before this commit.
        pub base: Commit,
        pub commit: Commit,
    }
}

/// Why a submission without a commit is held.
pub const NO_COMMIT_REASON: &str = "it changes no file, so there is no commit for a judge to check";

impl Task {
    /// How many attempts count towards its limit, including one that is under way.
    pub fn charged_attempts(&self) -> u32 {
        self.attempts.saturating_sub(self.lost_workers.unwrap_or(0))
    }

    /// The commit that identifies the change which is to be reviewed: the merged one, or else the submitted one.
    pub fn reviewed_commit(&self) -> Option<&Commit> {
        match &self.merged {
            Some(merge) => Some(self.patch_of.as_ref().unwrap_or(&merge.commit)),
            None => self.submission.as_ref()?.commit.as_ref(),
        }
    }

    /// The fence of the current attempt, or else of the last one that has ended.
    pub fn latest_fence(&self) -> Option<Fence> {
        self.fence.or(self.history.last().map(|attempt| attempt.fence))
    }

    /// The agent that has or had the attempt with this fence, if the task still lists it.
    pub fn agent_of(&self, fence: Fence) -> Option<&Name> {
        if self.fence == Some(fence) {
            return self.holder.as_ref();
        }
        self.history.iter().find(|attempt| attempt.fence == fence).map(|attempt| &attempt.agent)
    }

    /// The files that it was given, without those that its attempts have added.
    pub fn given_files(&self) -> &[Resource] {
        self.named_files.and_then(|count| self.files.get(..count)).unwrap_or(&self.files)
    }

    /// Whether an agent that may not commit can do it. That is so if it was meant for that kind of agent, and a person
    /// verifies it.
    pub fn accepts_report(&self) -> bool {
        let is_delegated = self.to.is_some() || !self.needs.is_empty();
        self.read_only || (is_delegated && self.files.is_empty() && self.check.as_deref() == Some(NO_CHECK))
    }

    /// Whether one of its attempts has failed or has been rejected.
    pub fn has_been_rejected(&self) -> bool {
        let mut outcomes = self.history.iter().map(|attempt| attempt.outcome);
        outcomes.any(|outcome| matches!(outcome, AttemptOutcome::Failed | AttemptOutcome::Rejected))
    }

    /// Whether something keeps it from being `ready`.
    pub fn must_wait(&self) -> bool {
        self.deferred
            || self.over_budget.is_some()
            || !self.waits_for.is_empty()
            || !self.questions.is_empty()
            || !self.held_by.is_empty()
            || self.open_inquiry().is_some()
    }

    /// Whether its submission has been held, and so no longer keeps other tasks from its files.
    pub fn has_released_files(&self) -> bool {
        self.submission.as_ref().is_some_and(|submission| submission.files_released)
    }

    /// The question that its delegator has not answered yet.
    pub fn open_inquiry(&self) -> Option<&Inquiry> {
        self.inquiries.last().filter(|inquiry| inquiry.answer.is_none())
    }

    /// Whether it repairs the base. Neither a lease nor a paused merge queue may block such a task.
    pub fn is_base_repair(&self) -> bool {
        self.maintenance.as_ref().is_some_and(|maintenance| maintenance.cause != MaintenanceCause::Revert)
    }

    /// Whether it repairs the user's branch itself, and so is built on that and not on the stack.
    pub fn goes_beneath_stack(&self) -> bool {
        self.maintenance.as_ref().is_some_and(|maintenance| maintenance.on_base)
    }

    /// The repository and the branch that it is for, if it names a repository.
    pub fn target(&self) -> Option<Target> {
        let repository = self.repository.clone()?;
        Some(Target { repository, repository_name: self.repository_name.clone(), base: self.base.clone() })
    }

    /// What it adds to the length of a chain of dependent tasks, in quarters of an hour.
    pub fn critical_path_weight(&self) -> u64 {
        match self.estimate_ms {
            Some(estimate_ms) => estimate_ms.div_ceil(WEIGHT_UNIT_MS).max(1),
            None => DEFAULT_WEIGHT,
        }
    }
}
