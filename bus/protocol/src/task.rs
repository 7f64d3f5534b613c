//! A task, as every reply and event shows it.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::{
    Fence, Name, Priority, Repository, Resource, TaskId, Timestamp,
    definition::Scope,
    limits,
    names::{AssumptionId, Capability},
    words,
};

/// As a task's `check`, it has a person verify the task, though the project has a default.
pub const NO_CHECK: &str = "none";

words! {
    TaskState {
        Blocked = "blocked",
        Ready = "ready",
        Claimed = "claimed",
        Verifying = "verifying",
        Done = "done",
        Failed = "failed",
        Canceled = "canceled",
        Abandoned = "abandoned",
    }
}

impl TaskState {
    /// Whether the task may still become `done` without being reopened.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Blocked | Self::Ready | Self::Claimed | Self::Verifying)
    }
}

words! {
    /// How an attempt ended.
    Outcome {
        Passed = "passed",
        Failed = "failed",
        Rejected = "rejected",
        Lost = "lost",
        Blocked = "blocked",
        Released = "released",
        Canceled = "canceled",
        Returned = "returned",
        SetupFailed = "setup_failed",
        Taken = "taken",
        Hindered = "hindered",
    }
}

impl Outcome {
    pub fn uses_an_attempt(self) -> bool {
        !matches!(
            self,
            Self::Blocked | Self::Released | Self::Returned | Self::SetupFailed | Self::Taken | Self::Hindered
        )
    }
}

words! {
    /// Why the bus added a task of its own.
    ChoreCause {
        RedBase = "red_base",
        BaseConflict = "base_conflict",
        Revert = "revert",
    }
}

checked_string! {
    /// A git commit's full id.
    Commit,
    |text| match matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase().into()),
        false => Err(format!("{:?} is not a full commit id; get one with `git rev-parse`", crate::shorten(text, 70))),
    }
}

impl Commit {
    pub fn short(&self) -> &str {
        &self.as_str()[..8]
    }
}

data! {
    /// An optional field that has no value is left out, except for `holder` and `fence`.
    pub struct Task {
        pub id: TaskId,
        pub title: String,
        pub state: TaskState,
        /// Who has the current attempt, while the task is `claimed` or `verifying`.
        pub holder: Option<Name>,
        /// The current attempt's fence.
        pub fence: Option<Fence>,
        /// The current claim's countdown.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        /// Attempts begun, less those that ended through no fault of the work.
        pub attempts: u32,
        /// Who delegated it, from the first delegator of its ancestors down, and then `to`.
        pub chain: Vec<Name>,
        pub delegator: Name,
        /// The task that its chain began with, unless that is this one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub origin: Option<Origin>,
        /// Only this agent may claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Name>,
        /// Only an agent with all of these capabilities may claim it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub needs: Vec<Capability>,
        /// Only an agent whose definition reaches this scope may claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// Its result is a report, and never a commit.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub read_only: bool,
        /// Which budget has stopped it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub over_budget: Option<String>,
        pub priority: Priority,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimate_ms: Option<u64>,
        /// When the Chief wants it done.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub due: Option<Timestamp>,
        /// The assumptions that it rests on, and those of them whose failure holds it.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub assumes: BTreeSet<AssumptionId>,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub held_by: BTreeSet<AssumptionId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        pub files: Vec<Resource>,
        /// A name from the project's `[checks]`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// A check that the Chief wrote out.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_command: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub criteria: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<String>,
        pub after: Vec<TaskId>,
        pub parents: Vec<TaskId>,
        /// The blockers and children that are not done yet.
        pub waits_for: BTreeSet<TaskId>,
        /// Escalations that it waits for.
        pub questions: BTreeSet<Uuid>,
        /// Set aside until the Chief reopens it.
        pub deferred: bool,
        pub created_at: Timestamp,
        /// When it is abandoned, unless it has a result.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deadline: Option<Timestamp>,
        /// The W3C `traceparent` under which it was added, or else that of the task that it came from. All its events belong to that trace.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub trace: Option<String>,
        /// The holder's latest word.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub progress: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub submission: Option<Submission>,
        /// The latest attempts that have ended, oldest first.
        pub history: Vec<Attempt>,
        /// The Chief's latest answers about it.
        pub decisions: Vec<Answer>,
        /// The latest questions to its delegator. It waits while the last has no answer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub inquiries: Vec<Inquiry>,
        /// The summary of the submission that passed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub result: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub chore: Option<Chore>,
        /// The merge that brought it in. Its change is that commit's difference from its first parent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub merged: Option<Merge>,
        /// The task that has since taken its change out.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reverted_by: Option<TaskId>,
    }

    pub struct Inquiry {
        pub asked_by: Name,
        pub question: String,
        pub answered_by: Option<Name>,
        pub answer: Option<String>,
    }

    /// Upkeep of the integration branch.
    pub struct Chore {
        pub cause: ChoreCause,
        /// The commit that is red, that conflicts, or that is to be undone. The work must build on it.
        pub commit: Commit,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reverts: Option<TaskId>,
    }

    pub struct Origin {
        pub task_id: TaskId,
        pub title: String,
        pub criteria: Option<String>,
        /// How many times the work has been passed on since.
        pub hops: u32,
    }

    /// What the task's check said before a fix, and after it.
    pub struct BeforeAndAfter {
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub before: String,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub after: String,
    }

    pub struct Submission {
        pub commit: Option<Commit>,
        pub summary: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
        /// Who passed it. A judge still has to merge it.
        pub approved_by: Option<Name>,
        /// Why a judge cannot pass it alone.
        pub needs_review: Option<String>,
        /// It changes a protected path, so only the Chief may pass it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub for_chief: bool,
    }

    pub struct Attempt {
        pub agent: Name,
        pub fence: Fence,
        pub outcome: Outcome,
        /// The reason for a failure, or a verdict's evidence.
        pub output: String,
        pub commit: Option<Commit>,
        pub verified_by: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
        pub ended_at: Timestamp,
    }

    pub struct Answer {
        pub escalation_id: Uuid,
        pub question: String,
        pub label: String,
        pub description: String,
        pub note: Option<String>,
    }

    /// A checked merge of a submission into the integration head.
    pub struct Merge {
        pub repository: Repository,
        /// The head that it was made on.
        pub base: Commit,
        pub commit: Commit,
    }
}

impl Task {
    /// Whether something keeps it from being `ready`.
    pub fn must_wait(&self) -> bool {
        self.deferred
            || self.over_budget.is_some()
            || !self.waits_for.is_empty()
            || !self.questions.is_empty()
            || !self.held_by.is_empty()
            || self.open_inquiry().is_some()
    }

    pub fn open_inquiry(&self) -> Option<&Inquiry> {
        self.inquiries.last().filter(|inquiry| inquiry.answer.is_none())
    }

    /// Whether it mends the base, which no lease and no held queue may stand in the way of.
    pub fn is_repair(&self) -> bool {
        self.chore.as_ref().is_some_and(|chore| chore.cause != ChoreCause::Revert)
    }

    /// Its share of a chain's length, in quarters of an hour. With no estimate it counts as half an hour.
    pub fn weight(&self) -> u64 {
        self.estimate_ms.map_or(2, |ms| ms.div_ceil(15 * 60_000).max(1))
    }
}
