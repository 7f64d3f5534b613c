//! The requests that start, continue and end an attempt at a task.

use std::collections::BTreeMap;

use crate::{
    Branch, Fence, Name, Repository, Resource, TaskId, limits,
    task::{AttemptProfile, BeforeAndAfter, Commit, Task},
};

pub const DEFAULT_CLAIM_TTL_MS: u64 = 600_000;
/// The length of each list of [`PreferredWorkers`].
pub const MAX_PREFERRED_WORKERS: usize = 128;

requests! {
    /// Starts an attempt at a task, and leases the task's files. With `wait_ms` it waits for a task to be ready.
    #[derive(Default)]
    pub struct Claim {
        /// If absent, the most urgent task that the caller can start.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub id: Option<TaskId>,
        /// Skips the tasks of other repositories.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// Skips the tasks of other branches.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub base: Option<Branch>,
        /// Skips the tasks that name files.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub no_files: bool,
        /// Takes only a task that is for the caller by name, or one that needs a capability and names no files.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub only_delegated: bool,
        /// Skips the tasks that these other workers should get.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub leave_to: Option<PreferredWorkers>,
        /// How long the claim lasts without a renewal. The default is 10 minutes.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
    }

    /// The workers that go before the caller. A task that is for anyone is left to them while one of them is running and
    /// may take it, even if that one is busy.
    #[derive(Default)]
    #[serde(default)]
    pub struct PreferredWorkers {
        /// For the tasks that no attempt has failed at.
        #[schemars(length(max = MAX_PREFERRED_WORKERS))]
        pub new_tasks: Vec<Name>,
        /// For the tasks with a failed or rejected attempt.
        #[schemars(length(max = MAX_PREFERRED_WORKERS))]
        pub rejected_tasks: Vec<Name>,
        /// Whether they count before they are running, because they were started together with the caller.
        pub may_be_starting: bool,
    }

    /// Records what the caller's agent is given for this attempt. That can be done once.
    #[schemars(rename = "Profile")]
    pub struct RecordProfile {
        pub id: TaskId,
        pub fence: Fence,
        pub profile: AttemptProfile,
    }

    /// Renews a claim, which restarts its TTL.
    pub struct Renew {
        pub id: TaskId,
        pub fence: Fence,
    }

    /// Records a progress note from the task's holder.
    pub struct Progress {
        pub id: TaskId,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub note: String,
    }

    /// Hands in an attempt for verification.
    pub struct Submit {
        pub id: TaskId,
        pub fence: Fence,
        pub commit: Option<Commit>,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub summary: Option<String>,
        /// The check's output before and after the fix. The caller's role may require it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
    }

    /// Ends an attempt as failed.
    pub struct Fail {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
        /// The work so far, for the next attempt.
        pub commit: Option<Commit>,
    }

    /// Fails both the attempt and the task, because another attempt would be useless or harmful.
    pub struct GiveUp {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
    }

    /// Asks the task's delegator a question. The attempt ends without counting, and the task waits for the answer.
    #[schemars(rename = "Ask")]
    pub struct AskDelegator {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::MAX_SHORT_TEXT_CHARS))]
        pub question: String,
        /// The work so far, for the next attempt.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub commit: Option<Commit>,
    }

    /// Answers a task's question, or the words of a submission that waits for a person. Such a submission goes back to
    /// a worker, which uses no attempt. Only the task's delegator or the Chief may answer.
    #[schemars(rename = "Respond")]
    pub struct AnswerQuestion {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::MAX_TASK_TEXT_BYTES))]
        pub answer: String,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Ends an attempt because its checkout could not be set up. The attempt does not count.
    #[schemars(rename = "Unprepared")]
    pub struct SetupFailed {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
    }

    /// Ends an attempt because a person must step in, as when a login has expired. The attempt does not count. The bus
    /// pauses the caller and asks the Chief.
    #[schemars(rename = "Hindered")]
    pub struct HarnessBlocked {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
        /// The work so far, for the next attempt.
        pub commit: Option<Commit>,
    }

    /// Adds files that the holder has changed to its task. It skips those that another task has.
    #[schemars(rename = "Grow")]
    pub struct AddFiles {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub files: Vec<Resource>,
    }

    /// Takes a task over. The current attempt ends without counting, and the caller gets a claim with the longest TTL.
    #[schemars(rename = "Take")]
    pub struct TakeOver {
        pub id: TaskId,
    }

    /// Hands a task back. The attempt does not count.
    pub struct Release {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: Option<String>,
        /// The work so far, for the next attempt.
        pub commit: Option<Commit>,
    }
}

data! {
    /// The task that was claimed.
    pub struct Claimed {
        pub task: Task,
        /// By repository: the commit that holds the unshipped work for the task's branch, if there is any. The task
        /// builds on that commit, or else on the branch itself.
        pub heads: BTreeMap<Repository, Commit>,
        /// By repository: the branch that its crew was started on. It is given only for a task that names no branch.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub bases: BTreeMap<Repository, Branch>,
        /// The last 20 of the tasks that had to be done first, in any repository.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub predecessors: Vec<Predecessor>,
    }

    /// A done task that another comes after.
    pub struct Predecessor {
        pub id: TaskId,
        pub title: String,
        pub repository_name: Option<String>,
        /// Its author's last words, up to 4,000 bytes.
        pub summary: Option<String>,
    }

    /// The claim that was renewed.
    pub struct Renewed {
        pub id: TaskId,
        pub fence: Fence,
        pub ttl_ms: u64,
    }
}
