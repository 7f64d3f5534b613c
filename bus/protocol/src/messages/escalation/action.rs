//! The actions that an escalation's option can carry out.

use std::fmt;

use crate::{
    AssumptionId, Branch, Fence, Label, Name, Priority, Repository, StackId, TaskId, Timestamp,
    delegation::StackAnswer, task::Commit, usage::Amendment,
};

data! {
    /// Something that the bus does when the Chief chooses an option.
    #[serde(tag = "action", rename_all = "snake_case")]
    pub enum Action {
        /// Reopens the task, as `crewbus task reopen` does.
        Retry { task_id: TaskId },
        /// Gives the task to the agent `to` or, if that is absent, to anyone.
        Reassign { task_id: TaskId, to: Option<Name> },
        /// Cancels the task, and every task that waits for it.
        Cancel { task_id: TaskId },
        /// Changes the task's priority.
        Prioritize { task_id: TaskId, priority: Priority },
        /// Changes the task's due date or, if `due` is absent, removes it.
        Reschedule { task_id: TaskId, due: Option<Timestamp> },
        /// Changes the due date of every task that is due at `from`.
        MoveDate { from: Timestamp, to: Timestamp },
        /// Makes the task wait for another task.
        Postpone { task_id: TaskId, after: TaskId },
        /// Passes or rejects the task's submission.
        Verify { task_id: TaskId, fence: Fence, passed: bool },
        /// Lets the tasks that a failed assumption has stopped continue.
        Resume { assumption_id: AssumptionId },
        /// Cancels the tasks that a failed assumption has stopped.
        Abandon { assumption_id: AssumptionId },
        /// Resumes the workers that were paused because of this failure.
        #[serde(rename = "unbench")]
        ResetCircuitBreaker { failure: String },
        /// Approves the offer with this number, which was made when the stack of `base` was at `commit`.
        Merge {
            repository: Repository,
            commit: Commit,
            #[serde(skip_serializing_if = "Option::is_none")]
            base: Option<Branch>,
            #[serde(skip_serializing_if = "Option::is_none")]
            offer: Option<u64>,
        },
        /// Answers a question about a stack.
        Settle { stack: StackId, answer: StackAnswer },
        /// Makes a disabled agent active again.
        Enable { name: Name },
        /// Retires an agent permanently.
        Retire { name: Name },
        /// Extends, waives or removes a budget.
        AmendBudget { id: String, change: Amendment },
        /// Stops serving one version of a prompt.
        RollBack { prompt_id: Label, version: u32 },
    }
}

/// Describes the action to the Chief, as a phrase such as "reopens t-3".
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retry { task_id } => write!(f, "reopens {task_id}"),
            Self::Reassign { task_id, to: Some(agent) } => write!(f, "gives {task_id} to {agent}"),
            Self::Reassign { task_id, to: None } => write!(f, "gives {task_id} to anyone"),
            Self::Cancel { task_id } => write!(f, "cancels {task_id} and all that waits for it"),
            Self::Prioritize { task_id, priority } => write!(f, "makes {task_id} {priority}"),
            Self::Reschedule { task_id, due: Some(due) } => {
                write!(f, "makes {task_id} due at {}", due.format("%F %R UTC"))
            }
            Self::Reschedule { task_id, due: None } => write!(f, "drops the date of {task_id}"),
            Self::MoveDate { from, to } => {
                write!(f, "moves the date {} to {}", from.format("%F %R"), to.format("%F %R UTC"))
            }
            Self::Postpone { task_id, after } => write!(f, "makes {task_id} wait for {after}"),
            Self::Verify { task_id, passed: true, .. } => write!(f, "passes {task_id}"),
            Self::Verify { task_id, passed: false, .. } => write!(f, "rejects {task_id}"),
            Self::Resume { assumption_id } => write!(f, "resumes the tasks that {assumption_id} holds"),
            Self::Abandon { assumption_id } => write!(f, "cancels the tasks that {assumption_id} holds"),
            Self::ResetCircuitBreaker { .. } => write!(f, "resumes the workers that this failure has paused"),
            Self::Merge { base: Some(base), offer: Some(number), .. } => write!(f, "ships offer {number} to {base}"),
            Self::Merge { commit, .. } => write!(f, "ships {}", commit.short()),
            Self::Settle { stack, answer } => describe_answer(answer, &stack.base, f),
            Self::Enable { name } => write!(f, "enables {name}"),
            Self::Retire { name } => write!(f, "retires {name} for good"),
            Self::AmendBudget { id, change: Amendment::Extend } => write!(f, "extends the budget {id} for this period"),
            Self::AmendBudget { id, change: Amendment::Waive } => write!(f, "waives the budget {id} for this period"),
            Self::AmendBudget { id, change: Amendment::Remove } => write!(f, "removes the budget {id}"),
            Self::RollBack { prompt_id, version } => write!(f, "rolls back {prompt_id}@{version}"),
        }
    }
}

fn describe_answer(answer: &StackAnswer, base: &Branch, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match answer {
        StackAnswer::Landed => write!(f, "counts the handed-over tasks as shipped to {base}"),
        StackAnswer::NotLanded => write!(f, "counts the handed-over tasks as unshipped"),
        StackAnswer::Restore => write!(f, "puts the tasks that {base} has lost back on its stack"),
        StackAnswer::Forget => write!(f, "leaves the tasks that {base} has lost out"),
        StackAnswer::Adopt { commit } => write!(f, "makes {} a task for {base}", commit.short()),
        StackAnswer::Move { to } => write!(f, "moves the work for {base} to {to}"),
        StackAnswer::Drop => write!(f, "drops all the work for {base}"),
    }
}
