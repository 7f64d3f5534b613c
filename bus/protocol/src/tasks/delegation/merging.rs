//! The requests that verify submissions, and that repair or undo work that has passed.

use crate::{
    Branch, Fence, Repository, Resource, TaskId, Timestamp, limits,
    task::{Commit, MaintenanceCause, Merge},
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
    }

    /// Reports that a judge cannot pass a submission on its own, so that someone else must give the verdict.
    #[schemars(rename = "Refer")]
    pub struct RequestReview {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
        /// Whether it changes a protected path, so that only the Chief may pass it.
        #[serde(default)]
        pub for_chief: bool,
    }

    /// Sends a submission back to its author because of other work that was merged meanwhile. The attempt does not
    /// count.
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
    }
}
