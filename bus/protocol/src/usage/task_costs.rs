//! The cost of tasks, divided by how their attempts ended.

use chrono::NaiveDate;

use crate::{Name, TaskId};

/// The kind of usage under which a reviewer of a submission is charged.
pub const REVIEW_KIND: &str = "review";
/// The kind of usage of the cases of an eval.
pub const EVAL_KIND: &str = "eval";

requests! {
    /// Adds up what was spent on tasks, by worker and model, and by task. Days are in UTC, and the range includes both
    /// ends.
    #[derive(Default)]
    pub struct CostOfTasks {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        /// Count only this worker's attempts, and their reviews.
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        /// Continues the list of tasks.
        pub cursor: Option<String>,
    }
}

data! {
    /// What was spent on tasks.
    pub struct TaskCosts {
        pub workers: Vec<WorkerCost>,
        /// One page of the tasks, beginning with the one that was attempted last.
        pub tasks: Vec<TaskCost>,
        pub cursor: Option<String>,
        /// Of all the tasks, and not only of this page.
        pub total: OutcomeCosts,
    }

    /// The attempts of one worker with one model. An attempt that used several models counts under the one that cost
    /// most.
    pub struct WorkerCost {
        pub agent_id: String,
        pub model: String,
        #[serde(flatten)]
        pub costs: OutcomeCosts,
    }

    /// One task, with the worker and the model of its accepted attempt, or else of its latest.
    pub struct TaskCost {
        pub task_id: String,
        pub agent_id: String,
        pub model: String,
        #[serde(flatten)]
        pub costs: OutcomeCosts,
    }

    /// The cost of some attempts. An amount is absent if it is for tokens of which none has a price.
    pub struct OutcomeCosts {
        /// The attempts whose work was accepted, and has not been sent back or undone. A task has at most one.
        pub accepted: u64,
        /// The attempts that were rejected, failed or were lost, or whose change was later sent back or undone.
        pub rejected: u64,
        /// The sum of the next four amounts.
        pub cost_usd: Option<f64>,
        pub accepted_usd: Option<f64>,
        pub rejected_usd: Option<f64>,
        /// What reviewers spent on the submissions.
        pub review_usd: Option<f64>,
        /// The rest: attempts that are under way, or were canceled, blocked or handed back, and usage of no attempt.
        pub other_usd: Option<f64>,
        /// `cost_usd` divided by `accepted`.
        pub per_accepted_usd: Option<f64>,
        /// If there are any, the amounts are only part of the cost.
        pub unpriced_tokens: u64,
        /// The part of the cost that a subscription pays for.
        pub estimated_usd: f64,
    }
}
