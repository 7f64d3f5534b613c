//! Applies the events that add a task, change its description, or finish it.

use std::mem;

use crewbus_protocol::{
    Resource, StackId, TaskId,
    task::{Merge, ShippingState, Task, TaskState},
};

use super::Effects;
use crate::state::{Entry, Tasks, Timer, WORK_AVAILABLE};

/// An imported id `t-N` moves the counter of ids only if it is less than this far ahead. Otherwise one huge id could
/// use up all the numbers.
const MAX_ID_JUMP: u64 = 1 << 32;

impl Tasks {
    pub(super) fn on_added(&mut self, task: &Task, plan_hash: Option<String>, effects: &mut Effects) {
        let id = &task.id;
        self.advance_last_number(id);
        self.index.add_description(task);

        // A parent that comes later in the same import is not here yet, but it names its children already.
        for parent in &task.parents {
            if self.live.contains_key(parent) {
                self.index.link(parent, id);
                self.edit(parent, effects, |entry| {
                    entry.task.waits_for.insert(id.clone());
                });
            }
        }

        let entry = Entry::new(task.clone(), plan_hash, self.version);
        self.index.add_status(&entry);
        let displaced = self.live.insert(id.clone(), entry);
        assert!(displaced.is_none(), "{id} was added twice");

        // An empty edit settles the task's state, starts its deadline and wakes the waiting claims.
        self.edit(id, effects, |_| {});
        self.recompute_critical_path(id);
    }

    fn advance_last_number(&mut self, id: &TaskId) {
        let Some(digits) = id.as_str().strip_prefix("t-") else { return };
        let Ok(number) = digits.parse::<u64>() else { return };
        if number > self.last_number && number - self.last_number < MAX_ID_JUMP {
            self.last_number = number;
        }
    }

    pub(super) fn on_updated(&mut self, new: &Task, plan_hash: Option<String>, effects: &mut Effects) {
        let id = &new.id;
        let mut old = self.live[id].task.clone();
        self.index.remove_description(&old);
        self.index.add_description(new);
        effects.cancel_timer(Timer::Deadline(id.clone()));

        let old_blockers = mem::take(&mut old.waits_for);
        self.edit(id, effects, |entry| {
            if new.files != old.files {
                entry.blocking_lease = None;
            }
            entry.task = with_description(old, new);
            entry.canceled_blockers.retain(|blocker| new.waits_for.contains(blocker));
            entry.plan_hash = plan_hash;
            entry.skipped_for = None;
        });

        for dropped in old_blockers.difference(&new.waits_for) {
            self.shorten_critical_path(dropped);
        }
        self.recompute_critical_path(id);
    }

    pub(super) fn on_files_added(
        &mut self,
        id: &TaskId,
        files: &[Resource],
        named_files: Option<usize>,
        effects: &mut Effects,
    ) {
        self.index.named_files.remove(id, &self.live[id].task.files);
        self.edit(id, effects, |entry| {
            entry.task.files.extend_from_slice(files);
            entry.task.named_files = named_files;
        });
        self.index.named_files.insert(id, &self.live[id].task.files);
    }

    pub(super) fn on_done(&mut self, id: &TaskId, merge: Option<&Merge>, effects: &mut Effects) {
        if let Some(merge) = merge {
            self.edit(id, effects, |entry| entry.task.merged = Some(merge.clone()));
            match &merge.branch {
                Some(base) => self.stack_done_task(
                    id,
                    StackId { repository: merge.repository.clone(), base: base.clone() },
                    effects,
                ),
                None => self.move_old_head(merge),
            }
        }
        self.archive(id, TaskState::Done, effects);
    }

    fn stack_done_task(&mut self, id: &TaskId, stack_id: StackId, effects: &mut Effects) {
        let repository_name = self.target_of_stack(&stack_id).repository_name;
        self.edit(id, effects, |entry| {
            let task = &mut entry.task;
            task.repository = Some(stack_id.repository.clone());
            task.repository_name = task.repository_name.take().or(repository_name);
            task.base = Some(stack_id.base.clone());
            task.shipping = Some(ShippingState::Unshipped);
        });
        let task = Task { state: TaskState::Done, ..self.live[id].task.clone() };
        self.push_on_stack(&stack_id, task);
    }

    pub(super) fn on_canceled(&mut self, id: &TaskId, effects: &mut Effects) {
        if let Task { repository: Some(repository), maintenance: Some(maintenance), .. } = &self.live[id].task {
            let canceled = self.canceled_triage.entry(repository.clone()).or_default();
            canceled.insert(maintenance.cause, maintenance.commit.clone());
        }
        self.archive(id, TaskState::Canceled, effects);
    }

    /// Moves a task from memory to the archive index, in its final state.
    fn archive(&mut self, id: &TaskId, state: TaskState, effects: &mut Effects) {
        let entry = self.live.remove(id).expect("events name unfinished tasks");
        self.index.remove_status(&entry);
        if entry.blocking_lease.is_some() {
            // Other tasks were skipped because of that lease, and must now ask about it themselves.
            effects.wake_waiters(WORK_AVAILABLE);
        }

        let task = Task { state, ..entry.task };
        self.index.remove_description(&task);
        for blocker in &task.waits_for {
            self.shorten_critical_path(blocker);
        }
        self.release_or_strand_dependents(&task, effects);

        *self.archived_counts.entry(state).or_default() += 1;
        effects.cancel_timer(Timer::Deadline(id.clone()));
        effects.archive(id, &task);
    }

    /// A done task releases all that wait for it. A canceled one releases only its parents. Its other dependents are
    /// stranded, until their delegators choose whether to go on without it.
    fn release_or_strand_dependents(&mut self, finished: &Task, effects: &mut Effects) {
        let id = &finished.id;
        let dependents: Vec<TaskId> = self.index.dependents_of(id).cloned().collect();
        for dependent in &dependents {
            if finished.state == TaskState::Done || finished.parents.contains(dependent) {
                self.index.unlink(dependent, id);
                self.edit(dependent, effects, |entry| {
                    entry.task.waits_for.remove(id);
                });
            } else {
                self.edit(dependent, effects, |entry| {
                    entry.canceled_blockers.insert(id.clone());
                });
            }
        }
    }
}

/// Combines a task's progress and provenance with a new description.
fn with_description(old: Task, description: &Task) -> Task {
    Task {
        state: old.state,
        holder: old.holder,
        fence: old.fence,
        ttl_ms: old.ttl_ms,
        attempts: old.attempts,
        delegator: old.delegator,
        questions: old.questions,
        created_at: old.created_at,
        trace: old.trace,
        progress: old.progress,
        profile: old.profile,
        submission: old.submission,
        history: old.history,
        decisions: old.decisions,
        inquiries: old.inquiries,
        notes: old.notes,
        reworks: old.reworks,
        summary: old.summary,
        sent_back_for: old.sent_back_for,
        parents: old.parents,
        maintenance: old.maintenance,
        over_budget: old.over_budget,
        lost_workers: old.lost_workers,
        returns: old.returns,
        ..description.clone()
    }
}
