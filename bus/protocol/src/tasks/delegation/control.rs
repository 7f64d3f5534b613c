//! The requests that stop tasks and let them continue. Most come from other services, or from the Chief.

use uuid::Uuid;

use crate::{
    AssumptionId, Fence, Name, TaskId, definition::IdleBehavior, limits, prompts::VersionRef, task::ChiefAnswer,
};

requests! {
    /// Makes a task wait for other tasks. Its attempt ends without counting.
    pub struct Block {
        pub id: TaskId,
        #[serde(default)]
        #[schemars(length(max = limits::MAX_BLOCKERS))]
        pub blocked_by: Vec<TaskId>,
        /// Makes it wait for this escalation. Only the `escalation` service may set it.
        pub escalation_id: Option<Uuid>,
    }

    /// Ends a task's wait for an escalation. The `escalation` service sends it.
    pub struct Unblock {
        pub id: TaskId,
        pub escalation_id: Uuid,
        /// Absent if the escalation was withdrawn.
        pub answer: Option<ChiefAnswer>,
    }

    /// Stops the tasks that depend on a failed assumption. The `memory` service sends it for the agent that saw the
    /// failure.
    pub struct Hold {
        pub assumption_id: AssumptionId,
        /// A further task that depends on the assumption.
        pub task_id: Option<TaskId>,
    }

    /// Lets the tasks that a failed assumption has stopped continue.
    pub struct Resume {
        pub assumption_id: AssumptionId,
        /// The Chief's answer, which goes into their briefs.
        pub answer: Option<ChiefAnswer>,
        /// Cancels them instead, with every task that waits for them.
        #[serde(default)]
        pub cancel: bool,
    }

    /// Stops a task that is over its budget, or lets it continue. The `usage` service sends it.
    pub struct Halt {
        pub id: TaskId,
        /// Describes the budget. If absent, the task may continue.
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub reason: Option<String>,
    }

    /// Resumes the workers that the bus paused because they kept failing in the same way.
    #[schemars(rename = "Unbench")]
    pub struct ResetCircuitBreaker {
        /// Identifies the failure, as in the `worker_failed` event.
        #[schemars(length(max = 64))]
        pub failure: String,
    }

    /// Resumes the workers that the bus paused because they kept failing with this version of a prompt, which has been
    /// rolled back. The `prompts` service sends it.
    #[schemars(rename = "PromptRolledBack")]
    pub struct ReportPromptRollback {
        pub prompt: VersionRef,
    }

    /// Runs an agent's schedule once. It reminds the agent of its tasks or, if it has none, adds the task that
    /// `idle_behavior` calls for. The `registry` service sends it.
    #[schemars(rename = "Beat")]
    pub struct ScheduledRun {
        pub name: Name,
        pub idle_behavior: IdleBehavior,
    }

    /// Cancels a task. Only its delegator or the Chief may.
    pub struct Cancel {
        pub id: TaskId,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: Option<String>,
        /// Also cancels every task that waits for it, other than its parents.
        #[serde(default)]
        pub dependents: bool,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Ends a task's attempt without counting it, and sets the task aside until it is reopened. Its work so far is kept.
    pub struct Stop {
        pub id: TaskId,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: Option<String>,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Sends a message to the agent that is working on a task. The task's later attempts are given it too.
    pub struct Tell {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::MAX_TASK_MESSAGE_BYTES))]
        pub text: String,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Stops a task from waiting for canceled tasks, which its delegator may do. From the Chief, it also gives a fresh
    /// start to a task that is failed, abandoned, deferred or held.
    pub struct Reopen {
        pub id: TaskId,
        /// The Chief's answer, which goes into the task's brief.
        pub answer: Option<ChiefAnswer>,
        /// Also ends the current attempt, without counting it. Only the Chief may set it.
        #[serde(default)]
        pub restart: bool,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }
}

data! {
    /// The tasks that depend on an assumption.
    #[schemars(rename = "Held")]
    pub struct HeldTasks {
        /// Whether the assumption now stops its tasks.
        pub is_holding: bool,
        pub count: usize,
        /// The first of the `count` tasks.
        pub tasks: Vec<TaskId>,
    }

    /// The workers that were resumed.
    #[schemars(rename = "Unbenched")]
    pub struct ResumedWorkers {
        pub agents: Vec<Name>,
    }

    /// The result of a scheduled run.
    #[schemars(rename = "Beaten")]
    pub struct ScheduledRunReply {
        /// The task that was added, if any.
        pub task_id: Option<TaskId>,
    }
}

impl Tell {
    /// The field of a mail's payload that names the task, and so marks the mail as such a message.
    pub const TASK_FIELD: &str = "about_task";
}
