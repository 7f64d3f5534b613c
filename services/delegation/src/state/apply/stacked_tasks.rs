//! Applies the events by which one task joins a stack, changes there, or leaves it.

use std::collections::BTreeSet;

use crewbus_protocol::{
    StackId, TaskId, Timestamp, limits,
    review::ReworkRequest,
    task::{Attempt, AttemptOutcome, Commit, ShippingState, Task, TaskState},
    verification::TestEvidence,
};

use super::{Effects, MAX_HISTORY_ITEMS};
use crate::state::{Entry, ShippedTask, Stack, StackedTask, Tasks, push_bounded};

/// How many of a stack's shipped tasks are watched, in case the user resets them away.
const MAX_WATCHED_TASKS: usize = 1_000;

/// How many reworks a task shows. The ledger has the earlier ones.
const MAX_LISTED_REWORKS: usize = 3;

/// What a `TaskSentBack` event says.
pub(super) struct ReturnToWork<'a> {
    pub reason: &'a str,
    pub waits_for: &'a BTreeSet<TaskId>,
    pub taken_out: &'a BTreeSet<TaskId>,
    pub uses_an_attempt: bool,
    pub at: Timestamp,
}

impl Stack {
    /// Changes one task, and its copy in the archive index.
    fn edit_task(&mut self, id: &TaskId, effects: &mut Effects, change: impl FnOnce(&mut StackedTask)) {
        let position = self.position_of(id).expect("events name the stack's own tasks");
        let stacked = &mut self.tasks[position];
        change(stacked);
        effects.archive(id, &stacked.task);
    }

    /// Inserts a task whose commit is not a part of the head.
    fn insert_for_replay(&mut self, position: usize, stacked: StackedTask) {
        if position < self.tasks.len() {
            // Shipping what lies above it would ship this task too.
            self.lapse_offer(format!("{} has joined the stack beneath it", stacked.task.id));
        }
        self.tasks.insert(position, stacked);
        self.mark_stale();
    }
}

impl Tasks {
    /// Puts a task that has just passed on its stack.
    pub(super) fn push_on_stack(&mut self, id: &StackId, task: Task) {
        let stack = self.stack_mut(id);
        let stacked =
            StackedTask { task: Box::new(task), is_checked: true, handed_over_at: None, stayed_because: None };
        if stacked.task.goes_beneath_stack() {
            stack.insert_for_replay(0, stacked);
        } else {
            stack.head = Some(stacked.commit().clone());
            stack.tasks.push_back(stacked);
        }
    }

    pub(super) fn on_stacked(
        &mut self,
        id: &StackId,
        task: &Task,
        position: usize,
        at: Timestamp,
        effects: &mut Effects,
    ) {
        effects.archive(&task.id, task);
        let handed_over_at = (task.shipping == Some(ShippingState::HandedOver)).then_some(at);
        let stacked =
            StackedTask { task: Box::new(task.clone()), is_checked: false, handed_over_at, stayed_because: None };
        self.stack_mut(id).insert_for_replay(position, stacked);
    }

    pub(super) fn on_taken_out(&mut self, id: &StackId, task_id: &TaskId, effects: &mut Effects) {
        let stack = self.stack_mut(id);
        stack.edit_task(task_id, effects, |stacked| {
            stacked.task.shipping = Some(ShippingState::TakenOut);
            stacked.task.reverted_by = Some(task_id.clone());
            stacked.handed_over_at = None;
        });
        stack.doubtful.remove(task_id);
        stack.lapse_offer_of(task_id, "has been taken out");
        stack.mark_stale();
    }

    /// Without a stack, the task was only submitted, and its attempt has just ended.
    pub(super) fn on_rework_requested(
        &mut self,
        id: Option<&StackId>,
        task_id: &TaskId,
        rework: &ReworkRequest,
        effects: &mut Effects,
    ) {
        let Some(id) = id else {
            return self.edit(task_id, effects, |entry| {
                push_bounded(&mut entry.task.reworks, rework.clone(), MAX_LISTED_REWORKS);
                entry.task.attempts = 0;
                entry.task.lost_workers = None;
            });
        };
        let stack = self.stack_mut(id);
        stack.edit_task(task_id, effects, |stacked| {
            push_bounded(&mut stacked.task.reworks, rework.clone(), MAX_LISTED_REWORKS);
            stacked.task.shipping = Some(ShippingState::Rework);
        });
        stack.lapse_offer_of(task_id, "has been sent back for a rework");
        stack.mark_stale();
    }

    /// A handed-over task stays in its stack, beneath the task that undoes it.
    pub(super) fn on_reverted(&mut self, task: &Task, effects: &mut Effects) {
        match self.stack_with(task) {
            Some(id) => self.stack_mut(&id).edit_task(&task.id, effects, |stacked| *stacked.task = task.clone()),
            None => effects.archive(&task.id, task),
        }
    }

    /// Without a stack, the task is still unfinished.
    pub(super) fn on_tests_recorded(
        &mut self,
        id: Option<&StackId>,
        task_id: &TaskId,
        tests: &TestEvidence,
        effects: &mut Effects,
    ) {
        let tests = Some(tests.clone());
        match id {
            Some(id) => self.stack_mut(id).edit_task(task_id, effects, |stacked| stacked.task.tests = tests),
            None => self.edit(task_id, effects, |entry| entry.task.tests = tests),
        }
    }

    pub(super) fn on_handed_over(&mut self, id: &StackId, task_id: &TaskId, at: Timestamp, effects: &mut Effects) {
        let stack = self.stack_mut(id);
        stack.edit_task(task_id, effects, |stacked| {
            stacked.task.shipping = Some(ShippingState::HandedOver);
            stacked.handed_over_at = Some(at);
        });
        // A replay that is under way has not asked whether this task has landed.
        stack.revision += 1;
    }

    pub(super) fn on_not_landed(&mut self, id: &StackId, task_id: &TaskId, effects: &mut Effects) {
        let stack = self.stack_mut(id);
        stack.edit_task(task_id, effects, |stacked| {
            stacked.task.shipping = Some(ShippingState::Unshipped);
            stacked.handed_over_at = None;
        });
        stack.doubtful.remove(task_id);
        stack.lapse_offer(format!("{task_id}, which lies beneath it, is unshipped again"));
        stack.revision += 1;
    }

    pub(super) fn on_shipped(
        &mut self,
        id: &StackId,
        task_id: &TaskId,
        commit: Option<&Commit>,
        is_own_commit: bool,
        effects: &mut Effects,
    ) {
        let stack = self.stack_mut(id);
        let Some(position) = stack.position_of(task_id) else {
            // It had shipped already, and the user has rewritten its commit.
            if let Some(shipped) = stack.shipped.iter_mut().find(|shipped| shipped.id == *task_id)
                && let Some(commit) = commit
            {
                shipped.shipped_in = commit.clone();
            }
            return;
        };
        let stacked = stack.tasks.remove(position).expect("it was found there");
        stack.doubtful.remove(task_id);

        // If the bottom commit itself has landed, the rest of the stack is already built on the branch.
        if position == 0 && !stack.is_stale && Some(stacked.commit()) == commit {
            stack.base_commit = commit.cloned();
            stack.revision += 1;
        } else {
            stack.mark_stale();
        }

        let mut task = stacked.task;
        task.shipping = Some(ShippingState::Shipped);
        task.shipped_in = commit.cloned();
        task.reverted_by.take_if(|reverted_by| reverted_by == task_id);
        if let Some(commit) = commit {
            let merge = task.merged.as_mut().expect("a task in a stack has a commit");
            if is_own_commit && merge.commit != *commit {
                task.patch_of.get_or_insert(merge.commit.clone());
                merge.commit = commit.clone();
            }
            if stack.shipped.len() == MAX_WATCHED_TASKS {
                stack.shipped.pop_front();
            }
            let shipped = ShippedTask { id: task_id.clone(), commit: merge.commit.clone(), shipped_in: commit.clone() };
            stack.shipped.push_back(shipped);
        }
        effects.archive(task_id, &task);
    }

    pub(super) fn on_lost(&mut self, id: &StackId, task_id: &TaskId) {
        let stack = self.stack_mut(id);
        stack.shipped.retain(|shipped| shipped.id != *task_id);
        stack.lost.push(task_id.clone());
    }

    pub(super) fn on_sent_back(&mut self, id: &StackId, task_id: &TaskId, event: ReturnToWork, effects: &mut Effects) {
        let stack = self.stack_mut(id);
        let position = stack.position_of(task_id).expect("events name the stack's own tasks");
        let stacked = stack.tasks.remove(position).expect("it was found there");
        stack.doubtful.remove(task_id);
        let reason = event.reason.lines().next().unwrap_or_default();
        stack.lapse_offer_of(task_id, &format!("went back to a worker, because {reason}"));
        stack.mark_stale();

        let mut entry = Entry::new(unfinish(*stacked.task, &event), None, self.version);
        entry.canceled_blockers = event.taken_out.clone();
        entry.authors = entry.task.history.iter().map(|attempt| (attempt.agent.clone(), 0)).collect();
        self.index.add_description(&entry.task);
        self.index.add_status(&entry);
        self.live.insert(task_id.clone(), entry);
        *self.archived_counts.get_mut(&TaskState::Done).expect("it was counted when it was done") -= 1;

        // An empty edit settles the task's state, and wakes the waiting claims.
        self.edit(task_id, effects, |_| {});
        self.recompute_critical_path(task_id);
    }
}

/// Turns a done task into one that waits for another attempt, which starts from its commit.
fn unfinish(mut task: Task, event: &ReturnToWork) -> Task {
    let passed = task.history.last().expect("a done task has had an attempt");
    let attempt = Attempt {
        agent: passed.agent.clone(),
        fence: passed.fence,
        outcome: if event.uses_an_attempt { AttemptOutcome::Rejected } else { AttemptOutcome::Returned },
        output: event.reason.to_owned(),
        commit: task.merged.take().map(|merge| merge.commit),
        verified_by: None,
        evidence: None,
        profile: passed.profile.clone(),
        ended_at: event.at,
    };
    push_bounded(&mut task.history, attempt, MAX_HISTORY_ITEMS);

    if task.shipping == Some(ShippingState::Rework) {
        task.attempts = 0;
        task.lost_workers = None;
    } else if !event.uses_an_attempt {
        task.attempts = task.attempts.saturating_sub(1);
    }
    task.state = if task.charged_attempts() >= limits::MAX_ATTEMPTS { TaskState::Failed } else { TaskState::Ready };
    task.returns = Some(task.returns.unwrap_or(0) + 1);
    task.waits_for = event.waits_for.clone();
    task.patch_of = None;
    task.shipping = None;
    task.result = None;
    // Its time limit was for a first result, which it has had.
    task.deadline = None;
    task
}
