//! Applies the events that open, replay and close a stack.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Branch, StackId, TaskId,
    delegation::ReplayedTask,
    task::{Commit, MaintenanceCause, Merge, ShippingState},
};

use super::Effects;
use crate::state::{Stack, Tasks, WORK_AVAILABLE};

impl Tasks {
    pub(super) fn stack_mut(&mut self, id: &StackId) -> &mut Stack {
        let stacks = self.stacks.get_mut(&id.repository);
        stacks.and_then(|stacks| stacks.by_base.get_mut(&id.base)).expect("events name open stacks")
    }

    pub(super) fn on_stack_opened(&mut self, id: &StackId, repository_name: Option<&String>, is_primary: bool) {
        let stacks = self.stacks.entry(id.repository.clone()).or_default();
        stacks.by_base.entry(id.base.clone()).or_default();
        if let Some(name) = repository_name {
            stacks.name = Some(name.clone());
        }
        if is_primary {
            stacks.primary = Some(id.base.clone());
        }
    }

    pub(super) fn on_replayed(
        &mut self,
        id: &StackId,
        base_commit: &Commit,
        replayed: &[ReplayedTask],
        is_red: bool,
        effects: &mut Effects,
    ) {
        let stack = self.stack_mut(id);
        let mut old_tasks: BTreeMap<TaskId, _> =
            stack.tasks.drain(..).map(|stacked| (stacked.task.id.clone(), stacked)).collect();

        let mut head = base_commit.clone();
        for ReplayedTask { id: task_id, commit, is_changed, is_checked } in replayed {
            let mut stacked = old_tasks.remove(task_id).expect("a replay names the stack's own tasks");
            stacked.is_checked = *is_checked;
            if stacked.commit() != commit {
                stacked.task.patch_of = stacked.task.reviewed_commit().filter(|_| !is_changed).cloned();
                let branch = Some(id.base.clone());
                stacked.task.merged =
                    Some(Merge { repository: id.repository.clone(), branch, base: head, commit: commit.clone() });
                effects.archive(task_id, &stacked.task);
            }
            if *is_changed {
                stack.lapse_offer_of(task_id, "has another patch on the newer base");
            }
            stack.tasks.push_back(stacked);
            head = commit.clone();
        }

        stack.base_commit = Some(base_commit.clone());
        stack.head = Some(head.clone());
        stack.is_stale = false;
        stack.problem = None;
        stack.doubtful.retain(|task_id| !old_tasks.contains_key(task_id));
        if let Some(current) = &mut stack.offer {
            current.replays += 1;
        }

        // The Chief's choice to live with a red base carries over to the new head, and ends once the base passes.
        if is_red {
            self.canceled_triage.entry(id.repository.clone()).or_default().insert(MaintenanceCause::RedBase, head);
        } else {
            self.canceled_triage.remove(&id.repository);
        }
    }

    /// The stack's done tasks have been moved or taken out by earlier events. This moves the unfinished ones.
    pub(super) fn on_stack_closed(&mut self, id: &StackId, moved_to: Option<&Branch>, effects: &mut Effects) {
        if let Some(new_base) = moved_to {
            let unfinished: Vec<TaskId> = self.unfinished_for_stack(id).map(|entry| entry.task.id.clone()).collect();
            for task_id in &unfinished {
                self.edit(task_id, effects, |entry| entry.task.base = Some(new_base.clone()));
            }
        }

        let stacks = self.stacks.get_mut(&id.repository).expect("events name open stacks");
        let closed = stacks.by_base.remove(&id.base).expect("events name open stacks");
        if stacks.primary.as_ref() == Some(&id.base) {
            stacks.primary = moved_to.cloned();
        }
        debug_assert!(moved_to.is_some() || closed.tasks.iter().all(|stacked| stacked.is(ShippingState::TakenOut)));
        effects.wake_waiters(WORK_AVAILABLE);
    }
}
