//! Each worker's run of similar failures. This is the state of the circuit breaker, whose rules are in `attempt`.

use std::collections::BTreeSet;

use crewbus_protocol::{Name, Role, TaskId, prompts::VersionRef, task::AttemptOutcome};
use crewbus_replica::Crew;
use serde::{Deserialize, Serialize};

use super::{Tasks, push_bounded};

/// A worker is paused when it has failed in the same way on this many different tasks. A failed setup uses no attempt,
/// and so could repeat for ever on one task. This many of those count, even on the same task.
pub(crate) const CIRCUIT_BREAKER_THRESHOLD: usize = 3;
/// A streak remembers the tasks of only this many of its latest attempts.
pub(crate) const MAX_STREAK_ATTEMPTS: usize = 16;

/// A worker's latest failures, which were all alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailureStreak {
    /// A hash of the latest failure's output, which is the same for similar failures.
    #[serde(rename = "failure")]
    pub signature: String,
    pub outcome: AttemptOutcome,
    /// The task of each attempt, so a task may be listed more than once.
    pub tasks: Vec<TaskId>,
    /// The prompt versions that the latest of these attempts was made with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompt_versions: Vec<VersionRef>,
    /// The output of the failure that opened the circuit breaker, for as long as the worker is paused.
    #[serde(rename = "benched_for")]
    pub paused_for: Option<String>,
}

impl FailureStreak {
    /// Whether a further failure is like these. All failed setups are alike, whatever their output.
    pub fn is_continued_by(&self, outcome: AttemptOutcome, signature: &str) -> bool {
        self.outcome == outcome && (self.signature == signature || outcome == AttemptOutcome::SetupFailed)
    }

    pub fn has_paused_worker(&self) -> bool {
        self.paused_for.is_some()
    }

    /// For a paused worker, whether the cause was these similar failures. Otherwise it was the limit on consecutive
    /// failures in the worker's definition.
    pub fn is_workers_fault(&self) -> bool {
        !self.outcome.uses_an_attempt() || self.distinct_tasks().len() >= CIRCUIT_BREAKER_THRESHOLD
    }

    pub fn distinct_tasks(&self) -> BTreeSet<&TaskId> {
        self.tasks.iter().collect()
    }
}

impl Tasks {
    /// Whether the worker is paused for failing.
    pub(crate) fn is_circuit_open(&self, worker: &Name) -> bool {
        self.failure_streaks.get(worker).is_some_and(FailureStreak::has_paused_worker)
    }

    /// Whether some worker is paused for failing, and no other is running. Ready tasks then wait for the Chief.
    pub(crate) fn are_all_circuits_open(&self, crew: &Crew) -> bool {
        let is_working = |name: &Name| {
            crew.has_role(name, Role::Agent) && crew.current_run(name).is_some() && !self.is_circuit_open(name)
        };
        self.failure_streaks.values().any(FailureStreak::has_paused_worker) && !crew.agent_names().any(is_working)
    }

    /// Whether this task is in the worker's current streak. A rejected submission does not count.
    pub(crate) fn has_just_failed(&self, worker: &Name, id: &TaskId) -> bool {
        let Some(streak) = self.failure_streaks.get(worker) else { return false };
        streak.outcome != AttemptOutcome::Rejected && streak.tasks.contains(id)
    }

    /// Adds a failure to the worker's streak, or begins a new streak if the failure is of another kind.
    pub(super) fn count_failure(&mut self, worker: &Name, id: &TaskId, outcome: AttemptOutcome, signature: &str) {
        let mut tasks = match self.failure_streaks.remove(worker) {
            Some(streak) if streak.is_continued_by(outcome, signature) => streak.tasks,
            _ => Vec::new(),
        };
        push_bounded(&mut tasks, id.clone(), MAX_STREAK_ATTEMPTS);
        let profile = self.live.get(id).and_then(|entry| entry.task.history.last()?.profile.as_ref());
        let prompt_versions = profile.map(|profile| profile.prompt_versions.clone()).unwrap_or_default();
        let streak =
            FailureStreak { signature: signature.to_owned(), outcome, tasks, prompt_versions, paused_for: None };
        self.failure_streaks.insert(worker.clone(), streak);

        let consecutive_failures = self.consecutive_failures.entry(worker.clone()).or_default();
        if outcome.uses_an_attempt() {
            *consecutive_failures += 1;
        }
    }

    /// A submission shows that the worker can work, so it ends any streak but one of rejections.
    pub(super) fn end_streak_on_submission(&mut self, worker: &Name) {
        let Some(streak) = self.failure_streaks.get(worker) else { return };
        if !streak.has_paused_worker() && streak.outcome != AttemptOutcome::Rejected {
            self.failure_streaks.remove(worker);
        }
    }

    /// A pass ends any streak, but does not resume a worker that is paused already.
    pub(super) fn end_streak_on_pass(&mut self, worker: &Name) {
        if !self.is_circuit_open(worker) {
            self.failure_streaks.remove(worker);
        }
        self.consecutive_failures.remove(worker);
    }
}
