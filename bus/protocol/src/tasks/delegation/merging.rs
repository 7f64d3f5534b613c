//! The requests that verify submissions, and that repair or undo work that has passed.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Branch, Fence, Repository, Resource, TaskId, Timestamp, limits,
    review::LineComment,
    task::{Commit, MaintenanceCause, Merge},
    verification::{Concern, NewTest, TestEvidence},
};

requests! {
    /// Reports that a submission has passed its deterministic checks, and that the judge is starting to review it. Each
    /// review counts towards the judge's `max_iterations`.
    #[schemars(rename = "Examine")]
    pub struct BeginReview {
        pub id: TaskId,
        pub fence: Fence,
        /// The result of those checks.
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub checks: String,
    }

    /// Gives a verdict on a submission. If the submission has a commit, a pass is only an approval until a judge sends
    /// it with a `merge`.
    pub struct Verify {
        pub id: TaskId,
        pub fence: Fence,
        pub passed: bool,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub evidence: String,
        pub merge: Option<Merge>,
        /// It is recorded only together with a `merge`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tests: Option<TestEvidence>,
        /// For a rejection: what later submissions of the task are examined for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub concern: Option<Concern>,
    }

    /// Reports that a judge cannot pass a submission on its own, so that someone else must give the verdict.
    #[schemars(rename = "Refer")]
    pub struct RequestReview {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
        /// Whether only the Chief may pass it.
        #[serde(default)]
        pub for_chief: bool,
        /// What an approval would settle.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub concern: Option<Concern>,
    }

    /// Sends a submission back to its author because of other work that was merged meanwhile, or to have a concern
    /// explained. The attempt does not count.
    #[schemars(rename = "Return")]
    pub struct ReturnToAuthor {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
        /// Files to add to the task, so that its next attempt waits until they are free.
        #[serde(default)]
        #[schemars(length(max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub files: Vec<Resource>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub concern: Option<Concern>,
    }

    /// Adds the task that repairs a base whose check fails, or returns the one that is already open. That pauses the
    /// stack's merge queue. If such a task was canceled for this commit, the request is refused with `already_decided`.
    pub struct Triage {
        pub repository: Repository,
        /// If absent, the branch that the crew was started on.
        pub base: Option<Branch>,
        /// Whether `commit` is the user's own, and fails with none of the crew's work on it.
        #[serde(default)]
        pub on_base: bool,
        pub cause: MaintenanceCause,
        pub commit: Commit,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub evidence: String,
        /// The task whose check fails. If absent, the check is `default`.
        pub check_of: Option<TaskId>,
    }

    /// Reports that a check has both failed and passed on one commit.
    #[schemars(rename = "Flaked")]
    pub struct ReportFlakyCheck {
        pub repository: Repository,
        #[schemars(length(min = 1, max = limits::MAX_TITLE_CHARS))]
        pub check: String,
        pub commit: Commit,
        /// The check's output when it failed.
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub output: String,
        /// The tests that failed, if the runner said.
        #[serde(default)]
        #[schemars(length(max = limits::MAX_LISTED_TESTS), inner(length(max = limits::MAX_TEST_NAME_CHARS)))]
        pub tests: Vec<String>,
    }

    /// Reports how the new tests of a task do without its change. The task must still be in its stack.
    pub struct ReportNewTests {
        pub id: TaskId,
        /// The task's new tests, in the same order, each with its result.
        #[schemars(length(max = limits::MAX_LISTED_TESTS))]
        pub tests: Vec<NewTest>,
    }

    /// Reports which of the checks that tasks name are not in the committed settings. That replaces the last report.
    pub struct ReportMissingChecks {
        pub repository: Repository,
        #[schemars(length(max = 100))]
        pub checks: BTreeSet<NamedCheck>,
    }

    /// Sends a task's change back to a worker, with a note or comments, and with a fresh set of attempts. The task must
    /// be submitted, or be done and unshipped. A done one goes back at the next replay, with all that is built on it.
    pub struct Rework {
        pub id: TaskId,
        /// The change that the caller has read: the task's `patch_of`, or else its merged commit, or else its
        /// submission's. If the task has another by now, the request is refused with `stale_fence`.
        pub commit: Option<Commit>,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub note: Option<String>,
        #[serde(default)]
        #[schemars(length(max = limits::MAX_REWORK_COMMENTS))]
        pub comments: Vec<LineComment>,
    }

    /// Undoes a done task. One that has not shipped is taken out of its stack, and is the task in the reply. For one
    /// that has shipped, it adds a task whose first submission is `commit`.
    pub struct Revert {
        pub id: TaskId,
        pub commit: Option<Commit>,
    }
}

data! {
    /// A check that has both failed and passed on one commit.
    #[schemars(rename = "Flaky")]
    pub struct FlakyCheck {
        pub repository: Repository,
        pub check: String,
        /// How many times that has happened.
        pub count: u64,
        pub last_at: Timestamp,
        /// The tests that have failed then, each with the last time.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub tests: BTreeMap<String, Timestamp>,
    }

    /// The name of a check, as the tasks for one branch give it.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct NamedCheck {
        /// If absent, the branch that the crew was started on.
        pub base: Option<Branch>,
        #[schemars(length(max = 100))]
        pub name: String,
    }

    /// The checks that are now known to be missing.
    pub struct MissingChecks {
        pub checks: BTreeSet<NamedCheck>,
    }
}

impl Verify {
    /// A verdict with no merge, as anyone but a judge gives it.
    pub fn new(id: TaskId, fence: Fence, passed: bool, evidence: String) -> Self {
        Self { id, fence, passed, evidence, merge: None, tests: None, concern: None }
    }
}
