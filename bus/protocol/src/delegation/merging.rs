//! Requests about the integration branch: its queue, its base, and shipping it.

use crate::{
    Fence, Repository, Resource, TaskId, Timestamp, limits,
    task::{ChoreCause, Commit, Merge},
};

requests! {
    /// Sends a submission back to its author because of what others did meanwhile. It uses no attempt.
    pub struct Return {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub reason: String,
        /// Added to the task, so that its next attempt waits for them.
        #[serde(default)]
        #[schemars(length(max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub files: Vec<Resource>,
    }

    /// Opens the one task that mends a repository's base, or gives the one that is open. A `red_base` holds the queue.
    /// If such a task was canceled for this commit, it is refused with `already_decided`.
    pub struct Triage {
        pub repository: Repository,
        pub cause: ChoreCause,
        pub commit: Commit,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub evidence: String,
        /// The task whose check is red. Without it, the check is `default`.
        pub check_of: Option<TaskId>,
    }

    /// Moves the head to a checked merge of the user's branch, and cancels the triage tasks that this makes needless.
    pub struct Follow {
        pub merge: Merge,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub evidence: String,
    }

    /// Says that a check has failed and passed on one commit.
    pub struct Flaked {
        pub repository: Repository,
        #[schemars(length(min = 1, max = limits::TITLE_CHARS))]
        pub check: String,
        pub commit: Commit,
        /// What it said when it failed.
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub output: String,
    }

    /// Adds a task that takes a merged one out, with `commit` as its first submission.
    pub struct Revert {
        pub id: TaskId,
        pub commit: Commit,
    }

    /// Approves shipping one commit. A judge, or the Chief's own command, then does that once.
    pub struct Ship {
        pub repository: Repository,
        pub commit: Commit,
    }

    /// Says that this commit is shipped, or why it could not be.
    pub struct Shipped {
        pub repository: Repository,
        pub commit: Commit,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub problem: Option<String>,
    }
}

data! {
    pub struct Shipment {
        pub repository: Repository,
        pub commit: Commit,
    }

    pub struct Flaky {
        pub repository: Repository,
        pub check: String,
        pub count: u64,
        pub last_at: Timestamp,
    }
}
