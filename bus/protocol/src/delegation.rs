//! Requests and events about tasks.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::{
    Fence, Name, Priority, Repository, Resource, Role, RunId, TaskId, limits,
    task::{Answer, Attempt, Commit, Merge, Task, TaskState},
    verb::{ANYONE, CHIEF, MEMBERS},
};

pub const DEFAULT_CLAIM_TTL_MS: u64 = 600_000;

verbs! { Delegation:
    "add" Add -> TaskReply, Once, MEMBERS;
    "import" Import -> Imported, Once, CHIEF, max_bytes: limits::IMPORT_BYTES;
    "claim" Claim -> Claimed, Once, &[Role::Agent];
    "renew" Renew -> Renewed, Confirmed, MEMBERS;
    "progress" Progress -> TaskReply, Once, MEMBERS;
    "submit" Submit -> TaskReply, Once, MEMBERS;
    "fail" Fail -> TaskReply, Once, MEMBERS;
    "release" Release -> TaskReply, Once, MEMBERS;
    "block" Block -> TaskReply, Once, MEMBERS;
    "answer" Unblock -> TaskReply, Once, CHIEF;
    "verify" Verify -> TaskReply, Once, MEMBERS;
    "refer" Refer -> TaskReply, Once, &[Role::Judge];
    "cancel" Cancel -> TaskReply, Once, MEMBERS;
    "reopen" Reopen -> TaskReply, Once, CHIEF;
    "show" Show -> TaskReply, AtOnce, ANYONE;
    "list" List -> Tasks, AtOnce, ANYONE;
    "why" Why -> Reasons, AtOnce, ANYONE;
    "board" Watch -> Board, AtOnce, ANYONE;
}

page!(Tasks.tasks: Task);

requests! {
    /// Adds a task.
    #[derive(Default)]
    pub struct Add {
        #[schemars(length(min = 1, max = limits::TITLE_CHARS))]
        pub title: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Name>,
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub after: Vec<TaskId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parent: Option<TaskId>,
        /// Leased to each attempt.
        #[serde(default)]
        #[schemars(length(max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub files: Vec<Resource>,
        /// Only workers in this repository take it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// A name from the project's `[checks]`.
        #[schemars(length(min = 1, max = 100))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// A shell command. Only the Chief may write one.
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_command: Option<String>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub criteria: Option<String>,
        #[schemars(length(max = limits::CONTEXT_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub priority: Option<Priority>,
        /// The task is abandoned if this passes with no result.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::TASK_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
    }

    /// Adds a whole graph, or none of it. Ids that exist are skipped.
    pub struct Import {
        #[schemars(length(max = limits::LIVE_TASKS))]
        pub tasks: Vec<ImportedTask>,
        pub repository: Option<Repository>,
    }

    pub struct ImportedTask {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::TITLE_CHARS))]
        pub title: String,
        #[schemars(length(max = limits::CONTEXT_CHARS))]
        pub context: Option<String>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub criteria: Option<String>,
        #[serde(default)]
        pub priority: Priority,
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub after: Vec<TaskId>,
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub parents: Vec<TaskId>,
        #[serde(default)]
        pub deferred: bool,
    }

    /// Starts an attempt and leases the task's files. With `wait_ms` it waits for a task.
    #[derive(Default)]
    pub struct Claim {
        /// Without it, the most urgent task that the caller can start.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub id: Option<TaskId>,
        /// Leaves out the tasks of other repositories.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// 10 minutes if absent.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
    }

    /// Restarts a claim's countdown.
    pub struct Renew {
        pub id: TaskId,
        pub fence: Fence,
    }

    /// Records the holder's word on how it is going.
    pub struct Progress {
        pub id: TaskId,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub note: String,
    }

    /// Hands in an attempt for verification.
    pub struct Submit {
        pub id: TaskId,
        pub fence: Fence,
        pub commit: Option<Commit>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub summary: Option<String>,
    }

    /// Ends an attempt as failed.
    pub struct Fail {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: String,
        pub commit: Option<Commit>,
    }

    /// Hands a task back. It uses no attempt.
    pub struct Release {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: Option<String>,
        pub commit: Option<Commit>,
    }

    /// Makes a task wait for other tasks. Its attempt ends, and does not count.
    pub struct Block {
        pub id: TaskId,
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub blocked_by: Vec<TaskId>,
        /// Set by the escalation service alone.
        pub escalation_id: Option<Uuid>,
    }

    /// Ends a task's wait for an escalation. The escalation service sends it.
    pub struct Unblock {
        pub id: TaskId,
        pub escalation_id: Uuid,
        /// Absent if the question was withdrawn.
        pub answer: Option<Answer>,
    }

    /// Gives a verdict. A pass on a commit is an approval until a judge sends it with a `merge`.
    pub struct Verify {
        pub id: TaskId,
        pub fence: Fence,
        pub passed: bool,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub evidence: String,
        pub merge: Option<Merge>,
    }

    /// Says that a judge cannot pass a submission alone, and why.
    pub struct Refer {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub reason: String,
    }

    /// Cancels a task. Its delegator or the Chief may.
    pub struct Cancel {
        pub id: TaskId,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: Option<String>,
    }

    /// Gives a failed, abandoned or deferred task a fresh start, and stops a task waiting for canceled ones.
    pub struct Reopen {
        pub id: TaskId,
    }

    /// Shows one task.
    pub struct Show {
        pub id: TaskId,
    }

    /// Lists tasks by id.
    #[derive(Default)]
    pub struct List {
        pub state: Option<TaskState>,
        pub cursor: Option<String>,
    }

    /// Says what a task waits for.
    pub struct Why {
        pub id: TaskId,
    }

    /// Sums up the tasks. With `wait_ms` it waits until `version` is out of date.
    #[derive(Default)]
    pub struct Watch {
        pub repository: Option<Repository>,
        pub version: Option<u64>,
    }
}

data! {
    #[schemars(rename = "TaskReply")]
    pub struct TaskReply<T = Task> {
        pub task: T,
    }

    pub struct Claimed {
        pub task: Task,
        /// The integration head of each repository in which a verdict has moved it. Work starts from there.
        pub heads: BTreeMap<Repository, Commit>,
    }

    pub struct Renewed {
        pub id: TaskId,
        pub fence: Fence,
        pub ttl_ms: u64,
    }

    pub struct Imported {
        pub imported: usize,
        pub skipped: usize,
    }

    pub struct Tasks {
        pub tasks: Vec<Task>,
        pub cursor: Option<String>,
    }

    pub struct Reasons {
        pub reasons: Vec<String>,
    }

    /// Each list holds its first hundred entries.
    pub struct Board {
        pub version: u64,
        /// A count per state, over all repositories.
        pub tasks: BTreeMap<TaskState, usize>,
        pub head: Option<Commit>,
        /// The tasks that are being worked on.
        pub claimed: Vec<Card>,
        /// Submissions for a judge, oldest first.
        pub to_judge: Vec<Card>,
        /// Submissions that wait for a verdict from a person or another agent.
        pub to_review: Vec<Card>,
        /// Tasks that failed, were abandoned, or wait for a canceled one.
        pub stuck: Vec<Card>,
        /// Whether any worker could start a task now.
        pub wants_any_worker: bool,
        /// The agents that could start a task that is theirs alone.
        pub wants_workers: BTreeSet<Name>,
        /// Whether a task waits for a lease that is no other task's.
        pub waits_for_lease: bool,
    }

    pub struct Card {
        pub id: TaskId,
        pub title: String,
        pub state: TaskState,
        pub holder: Option<Name>,
        pub fence: Option<Fence>,
        /// The holder's progress, or why it needs someone.
        pub note: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        TaskAdded { task_id: TaskId, task: Box<Task> },
        /// The task is set aside for a claim while its files are leased.
        TaskReserved { task_id: TaskId, fence: Fence, holder: Name, run: Option<RunId>, ttl_ms: u64, ticket: String },
        /// `holder` has one of the files. Without it, the claim was given up for another reason.
        TaskUnreserved { task_id: TaskId, holder: Option<Name>, resource: Option<Resource> },
        /// Without `held_for`, the lease is no task's.
        TaskWaitsForFiles { task_id: TaskId, resource: Resource, holder: Name, held_for: Option<TaskId> },
        TaskFilesFreed { task_id: TaskId },
        TaskClaimed { task_id: TaskId, fence: Fence, holder: Name, run: Option<RunId>, ttl_ms: u64 },
        TaskClaimRevoked { task_id: TaskId, fence: Fence, reason: String },
        TaskProgress { task_id: TaskId, note: String },
        TaskSubmitted { task_id: TaskId, fence: Fence, commit: Option<Commit>, summary: Option<String> },
        TaskReferred { task_id: TaskId, reason: String },
        TaskApproved { task_id: TaskId, by: Name, evidence: String },
        TaskAttemptEnded { task_id: TaskId, attempt: Attempt },
        TaskBlocked { task_id: TaskId, blocked_by: Vec<TaskId>, escalation_id: Option<Uuid> },
        TaskAnswered { task_id: TaskId, escalation_id: Uuid, answer: Option<Answer> },
        TaskDone { task_id: TaskId, merge: Option<Merge> },
        TaskFailed { task_id: TaskId },
        TaskAbandoned { task_id: TaskId },
        TaskCanceled { task_id: TaskId, reason: Option<String> },
        /// The ledger came from a backup. Later fences exceed any that were given after that backup was made.
        LedgerRestored { last_fence: Fence },
        /// `dropped` are the canceled tasks that it no longer waits for.
        TaskReopened { task_id: TaskId, dropped: Vec<TaskId> },
    }
}

impl Board {
    /// Whether no unfinished task can move without the Chief.
    pub fn is_idle(&self) -> bool {
        self.claimed.is_empty()
            && self.to_judge.is_empty()
            && !self.wants_any_worker
            && self.wants_workers.is_empty()
            && !self.waits_for_lease
    }
}

impl Event {
    pub fn task_id(&self) -> Option<&TaskId> {
        use Event::*;
        match self {
            TaskAdded { task_id, .. }
            | TaskReserved { task_id, .. }
            | TaskUnreserved { task_id, .. }
            | TaskWaitsForFiles { task_id, .. }
            | TaskFilesFreed { task_id }
            | TaskClaimed { task_id, .. }
            | TaskClaimRevoked { task_id, .. }
            | TaskProgress { task_id, .. }
            | TaskSubmitted { task_id, .. }
            | TaskReferred { task_id, .. }
            | TaskApproved { task_id, .. }
            | TaskAttemptEnded { task_id, .. }
            | TaskBlocked { task_id, .. }
            | TaskAnswered { task_id, .. }
            | TaskDone { task_id, .. }
            | TaskFailed { task_id }
            | TaskAbandoned { task_id }
            | TaskCanceled { task_id, .. }
            | TaskReopened { task_id, .. } => Some(task_id),
            LedgerRestored { .. } => None,
        }
    }
}
