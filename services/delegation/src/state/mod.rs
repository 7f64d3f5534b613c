//! The saved state, and the questions that the rules ask of it.
//!
//! Every type here that derives `Serialize` is a stored format. A `serde(rename)` gives a field's stored name.

mod apply;
mod critical_path;
mod entry;
mod failure_streak;
mod file_conflicts;
mod graph;
mod indexes;
pub(crate) mod migrations;
mod ready_queue;
mod stack;
mod stacks;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    AssumptionId, Code, Fence, Name, Refusal, Repository, TaskId, Timestamp,
    delegation::{FlakyCheck, NamedCheck},
    task::{Commit, MaintenanceCause, ShippingState, Task, TaskState},
};
use crewbus_replica::ArchiveIndex;
use serde::{Deserialize, Serialize};

use self::indexes::{CheckKey, Indexes};
#[cfg(test)]
pub(crate) use self::timers::KEEP_FOR_AUTHOR_TIMEOUT;
pub(crate) use self::{
    critical_path::LeadTimes,
    entry::{Entry, Grant, Reservation},
    failure_streak::{CIRCUIT_BREAKER_THRESHOLD, FailureStreak, MAX_STREAK_ATTEMPTS},
    file_conflicts::FileConflict,
    graph::BlockersByTask,
    ready_queue::{QueueKey, ReadyQueue},
    stack::{CurrentOffer, OldShipping, RepositoryStacks, ShippedTask, Stack, StackedTask},
    timers::{BOARD_CHANGED, Timer, WORK_AVAILABLE},
};

/// The state of the `delegation` service in one workspace.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tasks {
    /// The unfinished tasks, which are all but the done and the canceled ones.
    pub(crate) live: BTreeMap<TaskId, Entry>,
    /// The number of events that have been applied.
    pub(crate) version: u64,
    /// The highest N among the ids `t-N`.
    pub(crate) last_number: u64,
    pub(crate) last_fence: Fence,
    #[serde(default)]
    pub(crate) stacks: BTreeMap<Repository, RepositoryStacks>,
    /// The number of the latest offer.
    #[serde(default)]
    pub(crate) last_offer: u64,
    /// The head of each integration branch that a release without stacks has left, until a judge converts it.
    #[serde(rename = "heads")]
    pub(crate) old_heads: BTreeMap<Repository, Commit>,
    #[serde(rename = "shipping")]
    pub(crate) old_shipping: BTreeMap<Repository, OldShipping>,
    /// For each repository and cause, the commit of the last maintenance task that was canceled. That commit gets no
    /// second triage task.
    #[serde(rename = "waived")]
    pub(crate) canceled_triage: BTreeMap<Repository, BTreeMap<MaintenanceCause, Commit>>,
    /// The most recently reported one comes last.
    #[serde(rename = "flaky")]
    pub(crate) flaky_checks: Vec<FlakyCheck>,
    /// The checks that tasks have named and a repository's settings lack, as its judge has last reported them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) missing_checks: BTreeMap<Repository, BTreeSet<NamedCheck>>,
    #[serde(rename = "streaks")]
    pub(crate) failure_streaks: BTreeMap<Name, FailureStreak>,
    /// How many of each worker's attempts have failed or been rejected since it last passed, for whatever reasons.
    #[serde(rename = "bad_in_a_row")]
    pub(crate) consecutive_failures: BTreeMap<Name, u32>,
    #[serde(rename = "failures")]
    pub(crate) failed_assumptions: BTreeMap<AssumptionId, FailedAssumption>,
    /// The topics of the alarms that have been raised, and whose causes still exist.
    #[serde(rename = "alarms")]
    pub(crate) raised_alarms: BTreeSet<String>,
    /// When each agent last submitted work or gave a verdict.
    #[serde(rename = "progress")]
    pub(crate) last_progress_at: BTreeMap<Name, Timestamp>,
    /// How many tasks have been archived in each state.
    #[serde(rename = "finished")]
    pub(crate) archived_counts: BTreeMap<TaskState, usize>,
    #[serde(skip)]
    pub(crate) index: Indexes,
}

/// What a failed assumption does to the tasks that depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailedAssumption {
    /// It stops them.
    #[serde(rename = "holding")]
    HoldsTasks,
    /// The Chief has decided what to do. Further reports of the failure stop nothing, until the assumption has been
    /// verified again.
    Settled,
}

pub(crate) fn task_not_found(id: &TaskId) -> Refusal {
    Code::NotFound.because(format!("there is no task {id}; `crewbus task list` shows them"))
}

impl Tasks {
    /// A copy of a task, whether it is unfinished or archived.
    pub(crate) fn find_task(&self, id: &TaskId, archive: &ArchiveIndex) -> Result<Task, Refusal> {
        match self.live.get(id) {
            Some(entry) => Ok(entry.task.clone()),
            None => archive.get(id.as_str())?.ok_or_else(|| task_not_found(id)),
        }
    }

    /// An unfinished task. One that is done or canceled is refused with `code`.
    pub(crate) fn require_unfinished(
        &self,
        id: &TaskId,
        archive: &ArchiveIndex,
        code: Code,
    ) -> Result<&Entry, Refusal> {
        if let Some(entry) = self.live.get(id) {
            return Ok(entry);
        }
        let Task { state, shipping, .. } = self.find_task(id, archive)?;
        let advice = match shipping {
            Some(ShippingState::Unshipped) => "send it back with `crewbus task rework`",
            _ => "add a new task",
        };
        let message = format!("{id} is already {state}; {advice} if there is more to do");
        Err(code.because(message).with_detail("state", state))
    }

    /// The task whose current attempt or reservation has this fence.
    pub(crate) fn entry_with_fence(&self, fence: Fence) -> Option<&Entry> {
        self.index.by_fence.get(&fence).map(|id| &self.live[id])
    }

    /// The tasks that an agent has reserved, claimed or submitted, in the order of their fences.
    pub(crate) fn granted_to(&self, name: &Name) -> impl DoubleEndedIterator<Item = &Entry> {
        let first = (name.clone(), Fence(0));
        let last = (name.clone(), Fence(u64::MAX));
        self.index.by_holder.range(first..=last).filter_map(|(_, fence)| self.entry_with_fence(*fence))
    }

    /// Those of [`Self::granted_to`] that the agent has not submitted yet.
    pub(crate) fn being_worked_on_by(&self, name: &Name) -> impl DoubleEndedIterator<Item = &Entry> {
        self.granted_to(name).filter(|entry| entry.task.submission.is_none())
    }

    /// The unfinished tasks in one state, starting with the one that entered it first.
    pub(crate) fn in_state(&self, state: TaskState) -> impl Iterator<Item = &Entry> {
        self.index.ids_in_state(state).map(|id| &self.live[id])
    }

    /// The failed tasks, and then the abandoned ones. Only the Chief can reopen them.
    pub(crate) fn failed_or_abandoned(&self) -> impl Iterator<Item = &Entry> {
        self.in_state(TaskState::Failed).chain(self.in_state(TaskState::Abandoned))
    }

    /// Whether a judge has found that the check which this task names does not exist.
    pub(crate) fn names_missing_check(&self, task: &Task) -> bool {
        let Some(key) = CheckKey::of(task) else { return false };
        let mut reports = self.missing_checks.iter();
        reports.any(|(repository, missing)| key.is_in(Some(repository)) && missing.contains(&key.check))
    }

    /// Whether this assumption has failed, and stops the tasks that depend on it.
    pub(crate) fn assumption_holds_tasks(&self, id: &AssumptionId) -> bool {
        self.failed_assumptions.get(id) == Some(&FailedAssumption::HoldsTasks)
    }
}

/// Appends `item`, after dropping as many of the oldest items as it takes to stay within `max_len`.
fn push_bounded<T>(list: &mut Vec<T>, item: T, max_len: usize) {
    let excess = (list.len() + 1).saturating_sub(max_len);
    list.drain(..excess);
    list.push(item);
}
