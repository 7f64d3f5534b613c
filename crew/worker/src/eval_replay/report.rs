//! The results of a replay.

use std::{cmp::Reverse, fmt};

use crewbus_protocol::{Name, Refusal, TaskId, secret, task::AttemptProfile};
use serde::Serialize;

use super::spending::Used;
use crate::log::first_line;

#[derive(Default, Serialize)]
pub struct ReplayReport {
    /// The best comes first.
    pub workers: Vec<WorkerResult>,
    pub tasks: Vec<ReplayedTask>,
    pub skipped: Vec<SkippedTask>,
    /// Why it has ended before its last task, if it has.
    #[serde(skip)]
    pub stopped: Option<Refusal>,
}

#[derive(Serialize)]
pub struct ReplayedTask {
    pub id: TaskId,
    pub title: String,
    /// Whether its tests pass on its base too, so that any change which breaks nothing passes them.
    pub passes_without_change: bool,
}

#[derive(Serialize)]
pub struct SkippedTask {
    pub id: TaskId,
    pub reason: String,
}

#[derive(Serialize)]
pub struct WorkerResult {
    pub name: Name,
    pub profile: AttemptProfile,
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    #[serde(flatten)]
    pub used: Used,
    /// How long its agent has run.
    pub running_ms: u64,
    pub results: Vec<TaskResult>,
}

#[derive(Serialize)]
pub struct TaskResult {
    pub id: TaskId,
    pub outcome: Outcome,
    /// It is empty for a pass.
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    /// Something other than the agent's work has gone wrong, such as its login. It is neither a pass nor a failure.
    Error,
}

impl ReplayReport {
    /// Sorts by the pass rate, then by the cost, and then by the tokens. An unknown cost comes last.
    pub(super) fn rank_workers(&mut self) {
        let millionths = |amount: f64| (amount * 1e6) as u64;
        self.workers.sort_by_key(|worker| {
            let cost = worker.used.whole_cost_usd().map_or(u64::MAX, millionths);
            (Reverse(worker.pass_rate().map(millionths)), cost, worker.used.tokens.total())
        });
    }
}

impl WorkerResult {
    pub(super) fn new(name: Name, profile: AttemptProfile) -> Self {
        Self {
            name,
            profile,
            passed: 0,
            failed: 0,
            errors: 0,
            used: Used::default(),
            running_ms: 0,
            results: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, result: TaskResult) {
        match result.outcome {
            Outcome::Passed => self.passed += 1,
            Outcome::Failed => self.failed += 1,
            Outcome::Error => self.errors += 1,
        }
        self.results.push(result);
    }

    /// It is `None` if no task has passed or failed.
    pub fn pass_rate(&self) -> Option<f64> {
        let judged = self.passed + self.failed;
        (judged > 0).then(|| self.passed as f64 / judged as f64)
    }
}

impl TaskResult {
    pub(super) fn new(id: &TaskId, outcome: Outcome, reason: &str) -> Self {
        Self { id: id.clone(), outcome, reason: secret::redact(reason).into_owned() }
    }
}

impl fmt::Display for TaskResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome {
            Outcome::Passed => write!(f, "passed"),
            Outcome::Failed => write!(f, "failed, because {}", first_line(&self.reason)),
            Outcome::Error => write!(f, "could not be tried, because {}", first_line(&self.reason)),
        }
    }
}
