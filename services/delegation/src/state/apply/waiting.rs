//! Applies the events that make a task wait, and those that let it continue.

use crewbus_protocol::{
    AssumptionId, Name, TaskId,
    task::{ChiefAnswer, Inquiry, Task, TaskState},
};
use uuid::Uuid;

use super::{Effects, MAX_HISTORY_ITEMS};
use crate::state::{Entry, Tasks, push_bounded};

impl Tasks {
    pub(super) fn on_blocked(
        &mut self,
        id: &TaskId,
        blockers: &[TaskId],
        escalation_id: Option<Uuid>,
        effects: &mut Effects,
    ) {
        for blocker in blockers {
            self.index.link(id, blocker);
        }
        self.edit(id, effects, |entry| {
            let task = &mut entry.task;
            let new_blockers = blockers.iter().filter(|blocker| !task.waits_for.contains(blocker));
            task.after.extend(new_blockers.cloned());
            task.waits_for.extend(blockers.iter().cloned());
            if let Some(escalation_id) = escalation_id {
                task.questions.insert(escalation_id);
            }
        });
        self.lengthen_critical_paths_of_blockers(id);
    }

    pub(super) fn on_waits_again(&mut self, id: &TaskId, blocker: &TaskId, is_taken_out: bool, effects: &mut Effects) {
        self.index.link(id, blocker);
        self.edit(id, effects, |entry| {
            entry.task.waits_for.insert(blocker.clone());
            if is_taken_out {
                entry.canceled_blockers.insert(blocker.clone());
            }
        });
        self.lengthen_critical_paths_of_blockers(id);
    }

    pub(super) fn on_escalation_ended(
        &mut self,
        id: &TaskId,
        escalation_id: Uuid,
        answer: Option<&ChiefAnswer>,
        effects: &mut Effects,
    ) {
        self.edit(id, effects, |entry| {
            entry.task.questions.remove(&escalation_id);
            add_decision(&mut entry.task, answer);
        });
    }

    pub(super) fn on_asked(&mut self, id: &TaskId, by: &Name, question: &str, effects: &mut Effects) {
        let inquiry = Inquiry { asked_by: by.clone(), question: question.to_owned(), answered_by: None, answer: None };
        self.edit(id, effects, |entry| {
            entry.task.summary = Some(inquiry.question.clone());
            entry.task.inquiries.push(inquiry);
        });
    }

    pub(super) fn on_replied(&mut self, id: &TaskId, by: &Name, answer: &str, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let inquiry = entry.task.inquiries.last_mut().expect("only a question is answered");
            inquiry.answered_by = Some(by.clone());
            inquiry.answer = Some(answer.to_owned());
        });
    }

    pub(super) fn on_held(&mut self, id: &TaskId, assumption_id: &AssumptionId, effects: &mut Effects) {
        self.index.add_assumption(id, assumption_id);
        self.edit(id, effects, |entry| {
            entry.task.assumes.insert(assumption_id.clone());
            entry.task.held_by.insert(assumption_id.clone());
        });
    }

    pub(super) fn on_resumed(
        &mut self,
        id: &TaskId,
        assumption_id: &AssumptionId,
        answer: Option<&ChiefAnswer>,
        effects: &mut Effects,
    ) {
        self.edit(id, effects, |entry| {
            entry.task.held_by.remove(assumption_id);
            add_decision(&mut entry.task, answer);
        });
    }

    pub(super) fn on_reopened(
        &mut self,
        id: &TaskId,
        dropped_blockers: &[TaskId],
        answer: Option<&ChiefAnswer>,
        effects: &mut Effects,
    ) {
        for blocker in dropped_blockers {
            self.index.unlink(id, blocker);
        }
        self.edit(id, effects, |entry| {
            if !entry.task.state.is_open() {
                start_afresh(entry);
            }
            entry.canceled_blockers.clear();

            let task = &mut entry.task;
            task.waits_for.retain(|blocker| !dropped_blockers.contains(blocker));
            task.held_by.clear();
            task.deferred = false;
            add_decision(task, answer);
        });
    }
}

/// Gives a failed or abandoned task all its attempts back.
fn start_afresh(entry: &mut Entry) {
    // The authors stay listed, so that they still cannot verify the task.
    for claims in entry.authors.values_mut() {
        *claims = 0;
    }

    let task = &mut entry.task;
    if task.state == TaskState::Abandoned {
        task.deadline = None;
    }
    task.state = TaskState::Ready;
    task.attempts = 0;
    task.lost_workers = None;
}

/// Adds the Chief's answer to the task's brief. A task that asked the same question twice gets the answer once.
fn add_decision(task: &mut Task, answer: Option<&ChiefAnswer>) {
    if let Some(answer) = answer
        && task.decisions.last() != Some(answer)
    {
        push_bounded(&mut task.decisions, answer.clone(), MAX_HISTORY_ITEMS);
    }
}
