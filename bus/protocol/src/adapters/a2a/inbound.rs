//! Inbound tasks, which A2A callers give to the crew.

use crate::{
    Name, TaskId, Timestamp, limits, secret,
    task::{Commit, Task, TaskState},
};

/// The length of an id that the other side chooses.
pub const MAX_ID_CHARS: usize = 200;
/// The tasks in one page of a list.
pub const MAX_PAGE_SIZE: usize = 100;

string_enum! {
    /// The state of an inbound task, spelled as in A2A 0.3 and ASP.
    Stage {
        Submitted = "submitted",
        Working = "working",
        InputRequired = "input-required",
        Completed = "completed",
        Failed = "failed",
        Canceled = "canceled",
    }
}

requests! {
    /// Adds a task for an A2A caller or, with `task_id`, answers that task's question. Each `message_id` is acted on
    /// only once, however much later it is repeated.
    pub struct Send {
        #[schemars(length(min = 1, max = MAX_ID_CHARS))]
        pub message_id: String,
        #[schemars(length(min = 1, max = MAX_ID_CHARS))]
        pub context_id: Option<String>,
        pub task_id: Option<TaskId>,
        /// An exposed agent. If absent, anyone in the crew may claim the task.
        pub to: Option<Name>,
        #[schemars(length(min = 1, max = limits::MAX_CONTEXT_CHARS))]
        pub text: String,
        pub push: Option<PushConfig>,
    }

    /// Cancels one of the caller's tasks.
    pub struct Cancel {
        pub id: TaskId,
    }

    /// Adds, replaces or removes an address to which a task's changes are pushed.
    pub struct SetPush {
        pub task_id: TaskId,
        #[schemars(length(min = 1, max = MAX_ID_CHARS))]
        pub id: String,
        /// The encrypted push configuration. If absent, the one with this `id` is removed.
        #[schemars(length(max = 8 * limits::KIB))]
        pub sealed: Option<String>,
    }

    /// Shows one of the caller's tasks. With `wait_ms` it waits until `revision` is out of date.
    pub struct Show {
        pub id: TaskId,
        pub revision: Option<u64>,
    }

    /// Lists the caller's tasks, most recently changed first.
    #[derive(Default)]
    pub struct List {
        pub context_id: Option<String>,
        pub stage: Option<String>,
        pub after: Option<Timestamp>,
        #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
        pub page_size: Option<usize>,
        pub cursor: Option<String>,
    }

    /// Records the status of an inbound task, unless the task has changed since `revision`.
    #[schemars(rename = "Note")]
    pub struct UpdateStatus {
        pub id: TaskId,
        pub revision: u64,
        #[serde(rename = "standing")]
        pub status: InboundStatus,
    }

    /// Records that an inbound task's changes up to `revision` have been pushed, or given up on.
    #[schemars(rename = "Pushed")]
    pub struct MarkPushed {
        pub id: TaskId,
        pub revision: u64,
    }
}

data! {
    /// Where a task's changes are pushed.
    pub struct PushConfig {
        #[schemars(length(min = 1, max = MAX_ID_CHARS))]
        pub id: String,
        /// The address and its secrets, encrypted with a key that only the services have.
        #[schemars(length(max = 8 * limits::KIB))]
        pub sealed: String,
    }

    /// All that a caller is told about its task.
    pub struct InboundStatus {
        pub stage: Stage,
        /// The task's question, its progress, the reason for its failure, or its result.
        pub text: Option<String>,
        /// The commit that merged its work.
        pub merged: Option<Commit>,
        pub verified_by: Option<Name>,
    }

    /// One change of an inbound task's status.
    pub struct StatusChange {
        pub revision: u64,
        pub at: Timestamp,
        #[serde(rename = "standing")]
        pub status: InboundStatus,
    }

    /// One message between the caller and the crew.
    pub struct Turn {
        pub message_id: String,
        /// Whether the caller sent it.
        #[serde(rename = "is_callers")]
        pub is_from_caller: bool,
        pub text: String,
    }

    /// A task that an A2A caller has given to the crew.
    pub struct InboundTask {
        pub id: TaskId,
        pub caller: Name,
        pub context_id: String,
        /// The latest changes of its status, oldest first.
        pub changes: Vec<StatusChange>,
        /// The latest messages, oldest first.
        pub turns: Vec<Turn>,
        pub pushes: Vec<PushConfig>,
        /// The last revision that was pushed.
        pub pushed: u64,
    }

    /// One inbound task.
    #[schemars(rename = "HireReply")]
    pub struct InboundTaskReply {
        #[serde(rename = "hire")]
        pub task: InboundTask,
    }

    /// One page of inbound tasks.
    #[schemars(rename = "Hires")]
    pub struct InboundTasks {
        #[serde(rename = "hires")]
        pub tasks: Vec<InboundTask>,
        pub cursor: Option<String>,
        pub total: usize,
    }

    /// A reply with no fields.
    #[schemars(rename = "Noted")]
    pub struct Acknowledged {}

    /// A caller's request that waits for the `delegation` service to answer.
    pub struct PendingRequest {
        pub caller: Name,
        pub context_id: String,
        pub turn: Option<Turn>,
        pub push: Option<PushConfig>,
    }
}

impl Stage {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled)
    }
}

impl InboundStatus {
    /// What a caller may know of a task. Work that waits for its verdict is still `working`, and its result is hidden.
    pub fn from_task(task: &Task) -> Self {
        let (stage, text) = stage_and_text(task);
        let verified_by = match task.history.last() {
            Some(attempt) if stage == Stage::Completed => attempt.verified_by.clone(),
            _ => None,
        };
        Self {
            stage,
            text: text.map(|text| secret::redact(&text).into_owned()),
            merged: task.merged.as_ref().map(|merge| merge.commit.clone()),
            verified_by,
        }
    }
}

fn stage_and_text(task: &Task) -> (Stage, Option<String>) {
    match (task.state, task.open_inquiry()) {
        (TaskState::Done, _) => (Stage::Completed, task.result.clone()),
        (TaskState::Canceled, _) => (Stage::Canceled, None),
        (TaskState::Abandoned, _) => (Stage::Failed, Some("Its time ran out with no result.".to_owned())),
        (TaskState::Failed, _) => {
            let reason = task.history.last().and_then(|attempt| attempt.output.lines().next()).unwrap_or_default();
            (Stage::Failed, Some(format!("The crew has given it up. Its last attempt ended with: {reason}")))
        }
        (_, Some(inquiry)) => (Stage::InputRequired, Some(inquiry.question.clone())),
        (TaskState::Verifying, _) => (Stage::Working, Some("The result is being verified.".to_owned())),
        (TaskState::Claimed, _) => (Stage::Working, task.progress.clone()),
        _ if task.history.is_empty() => (Stage::Submitted, None),
        _ => (Stage::Working, None),
    }
}

impl InboundTask {
    /// The latest change, which has the current status.
    pub fn latest(&self) -> &StatusChange {
        self.changes.last().expect("an inbound task begins with a change")
    }

    pub fn stage(&self) -> Stage {
        self.latest().status.stage
    }

    pub fn changes_after(&self, revision: u64) -> impl Iterator<Item = &StatusChange> {
        self.changes.iter().filter(move |change| change.revision > revision)
    }

    /// Whether it has a change that has not been pushed, and somewhere to push it.
    pub fn needs_push(&self) -> bool {
        !self.pushes.is_empty() && self.pushed < self.latest().revision
    }
}
