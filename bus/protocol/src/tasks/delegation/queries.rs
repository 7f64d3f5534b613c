//! The requests that read tasks and change nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    merging::{FlakyCheck, NamedCheck},
    stacks::StackSummary,
};
use crate::{
    Branch, Fence, Name, Repository, Target, TaskId, Timestamp,
    task::{Commit, Task, TaskState},
};

page!(Tasks.tasks: Task);

requests! {
    /// Shows one task.
    pub struct Show {
        pub id: TaskId,
    }

    /// Lists tasks in the order of their ids.
    #[derive(Default)]
    pub struct List {
        pub state: Option<TaskState>,
        pub cursor: Option<String>,
    }

    /// Explains what a task is waiting for.
    pub struct Why {
        pub id: TaskId,
    }

    /// For each group of tasks, counts those that are unfinished and all the tasks that wait for them, up to 1,000.
    pub struct Impact {
        #[schemars(length(max = 200))]
        pub groups: Vec<Vec<TaskId>>,
    }

    /// Tells whether any of these agents has submitted work or given a verdict since a given time.
    #[schemars(rename = "Progressed")]
    pub struct HasProgressed {
        #[schemars(length(max = 100))]
        pub agents: Vec<Name>,
        pub since: Timestamp,
    }

    /// Summarises the tasks as a board. With `wait_ms` it waits until `version` is out of date.
    #[derive(Default)]
    #[schemars(rename = "Watch")]
    pub struct WatchBoard {
        pub repository: Option<Repository>,
        /// Leaves out the tasks of other branches.
        pub base: Option<Branch>,
        /// The `version` of the board that the caller already has.
        pub version: Option<u64>,
        /// Lists only this agent's tasks under `claimed`.
        pub holder: Option<Name>,
    }
}

data! {
    /// One page of tasks.
    pub struct Tasks {
        pub tasks: Vec<Task>,
        pub cursor: Option<String>,
    }

    /// What a task is waiting for, in sentences.
    pub struct Reasons {
        pub reasons: Vec<String>,
    }

    /// One count for each group, in the same order.
    pub struct Impacts {
        pub counts: Vec<usize>,
    }

    /// Whether any of the agents has made progress.
    #[schemars(rename = "Progressing")]
    pub struct HasProgressedReply {
        pub progressed: bool,
    }

    /// A summary of the tasks. Each list has only its first 100 entries.
    pub struct Board {
        /// Changes whenever the board does.
        pub version: u64,
        /// The number of tasks in each state, over all repositories.
        pub tasks: BTreeMap<TaskState, usize>,
        /// The head of the repository's stack: that of `base`, or else of the branch that the crew was started on.
        pub head: Option<Commit>,
        /// Whether that stack has no task left to ship.
        pub is_shipped: bool,
        /// The commit of an offer from that stack that the Chief has approved, and that has not been shipped yet.
        pub to_ship: Option<Commit>,
        /// The stacks. Each branch that the crew works for has one.
        #[serde(default)]
        pub stacks: Vec<StackSummary>,
        /// The tasks that are being worked on.
        pub claimed: Vec<TaskSummary>,
        /// The submissions that wait for a judge: those of tasks that were sent back before, and then the rest, each
        /// oldest first.
        pub to_judge: Vec<TaskSummary>,
        /// The tasks that repair a base whose check fails.
        pub red_bases: Vec<TaskSummary>,
        /// The submissions that wait for those repairs.
        pub held: Vec<TaskSummary>,
        /// The checks that have recently both failed and passed on one commit.
        pub flaky: Vec<FlakyCheck>,
        /// The checks that unfinished tasks name.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub named_checks: BTreeSet<NamedCheck>,
        /// The checks that a judge has last reported to be missing from the repository's settings.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        pub missing_checks: BTreeSet<NamedCheck>,
        /// The submissions that wait for a verdict from a person or another agent.
        pub to_review: Vec<TaskSummary>,
        /// The tasks that have failed, were abandoned, wait for a canceled task, depend on a failed assumption, or wait
        /// for the Chief's reply.
        pub stuck: Vec<TaskSummary>,
        /// Whether there is a task that any worker could start now.
        pub wants_any_worker: bool,
        /// The agents that could start a task that only they may claim.
        pub wants_workers: BTreeSet<Name>,
        /// Whether a task waits for a lease that does not belong to another task.
        pub waits_for_lease: bool,
    }

    /// A task, as the board lists it.
    pub struct TaskSummary {
        pub id: TaskId,
        pub title: String,
        pub state: TaskState,
        pub holder: Option<Name>,
        pub fence: Option<Fence>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub target: Option<Target>,
        /// The holder's progress note, or why the task needs attention.
        pub note: Option<String>,
        /// Whether it waits for its delegator to answer a question.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_asking: bool,
    }
}

impl TaskSummary {
    /// The branch that the task is for, if that is known.
    pub fn base(&self) -> Option<&Branch> {
        self.target.as_ref()?.base.as_ref()
    }
}

impl Board {
    /// Whether anyone but the Chief is working on a task.
    pub fn is_worked_on(&self) -> bool {
        self.claimed.iter().any(|task| !task.holder.as_ref().is_some_and(Name::is_chief))
    }

    /// Whether no unfinished task can move without the Chief.
    pub fn is_idle(&self) -> bool {
        !self.is_worked_on()
            && self.to_judge.is_empty()
            && !self.wants_any_worker
            && self.wants_workers.is_empty()
            && !self.waits_for_lease
    }
}
