//! Records a replay, and takes tasks off a stack: for good, or to go back to a worker.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Refusal, StackId, TaskId,
    delegation::{Event, ReportReplay},
    limits,
    task::{AttemptOutcome, ShippingState, Task},
};

use super::require_revision;
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::text::truncate_task_text,
    query::stack_reply,
    state::{Stack, Tasks},
};

impl Tasks {
    pub(crate) fn report_replay(&self, request: &ReportReplay, cx: &mut Context) -> Decided {
        let ReportReplay { stack: id, base_commit, tasks, .. } = request;
        let stack = self.require_stack(id)?;
        require_revision(stack, request.revision)?;
        let awaits_conversion = stack.head.is_none()
            && self.old_heads.contains_key(&id.repository)
            && self.base_or_primary(&id.repository, None) == Some(&id.base);
        if stack.head != request.old_head || awaits_conversion {
            return Err(Code::StaleFence.because("the head of the stack has moved; read it again"));
        }
        require_every_task_once(stack, request)?;

        let head = tasks.last().map_or(base_commit, |replayed| &replayed.commit);
        if !request.is_red {
            // Canceling a repair bars its commit from another triage. The replay's event lifts that, so it comes later.
            self.cancel_repairs(id, head, cx);
        }
        self.send_back(stack, request, cx);
        cx.record(Event::StackReplayed {
            stack: id.clone(),
            base_commit: base_commit.clone(),
            tasks: tasks.clone(),
            evidence: truncate_task_text(&request.evidence),
            is_red: request.is_red,
        });
        stack_reply(id)
    }

    /// Makes the returned tasks unfinished again. Whatever comes after one of them waits for it.
    fn send_back(&self, stack: &Stack, request: &ReportReplay, cx: &mut Context) {
        let stack_id = &request.stack;
        let reasons: BTreeMap<&TaskId, &String> =
            request.returned.iter().map(|returned| (&returned.id, &returned.reason)).collect();
        let mut taken_out: BTreeSet<&TaskId> = stack.tasks_in(ShippingState::TakenOut).map(|task| &task.id).collect();
        let mut sent_back: BTreeMap<&TaskId, &Task> = BTreeMap::new();

        for task in stack.tasks.iter().map(|stacked| &*stacked.task) {
            let Some(reason) = reasons.get(&task.id) else { continue };
            // A repair was for the base as it was. If the new one is red too, it gets a triage task of its own.
            if task.is_base_repair() {
                cx.record(Event::TaskTakenOut { task_id: task.id.clone(), stack: stack_id.clone() });
                taken_out.insert(&task.id);
                continue;
            }

            let gone: BTreeSet<TaskId> = task.after.iter().filter(|id| taken_out.contains(id)).cloned().collect();
            let mut waits_for = gone.clone();
            waits_for.extend(task.after.iter().filter(|id| sent_back.contains_key(id)).cloned());
            cx.record(Event::TaskSentBack {
                task_id: task.id.clone(),
                stack: stack_id.clone(),
                reason: truncate_task_text(reason),
                waits_for,
                taken_out: gone,
                uses_an_attempt: task.returns.unwrap_or(0) >= limits::MAX_FREE_RETURNS,
            });
            sent_back.insert(&task.id, task);
        }
        self.make_dependents_wait(&sent_back, false, cx);
    }

    /// Marks a task for the next replay to leave out. What comes after it is stranded, as behind a canceled task.
    pub(crate) fn take_out(&self, id: &StackId, task: &Task, cx: &mut Context) {
        cx.record(Event::TaskTakenOut { task_id: task.id.clone(), stack: id.clone() });
        self.make_dependents_wait(&BTreeMap::from([(&task.id, task)]), true, cx);
    }

    /// Has the unfinished tasks that come after these wait for them again. Their attempts end, and do not count. A
    /// parent waits again only for a child that will be done again.
    fn make_dependents_wait(&self, removed: &BTreeMap<&TaskId, &Task>, is_taken_out: bool, cx: &mut Context) {
        if removed.is_empty() {
            return;
        }
        let mut blockers_by_task: BTreeMap<&TaskId, BTreeSet<&TaskId>> = BTreeMap::new();
        for (id, entry) in &self.live {
            for blocker in entry.task.after.iter().filter(|blocker| removed.contains_key(blocker)) {
                blockers_by_task.entry(id).or_default().insert(blocker);
            }
        }
        for child in removed.values().filter(|_| !is_taken_out) {
            for parent in child.parents.iter().filter(|parent| self.live.contains_key(parent)) {
                blockers_by_task.entry(parent).or_default().insert(&child.id);
            }
        }

        for (id, blockers) in blockers_by_task {
            for blocker in &blockers {
                cx.record(Event::TaskWaitsAgain { task_id: id.clone(), blocker: (*blocker).clone(), is_taken_out });
            }
            let first = blockers.first().expect("an entry has a blocker");
            let what_happened = if is_taken_out { "was reverted" } else { "went back to a worker" };
            let ending = Ending::new(AttemptOutcome::Blocked, format!("it is built on {first}, which {what_happened}"));
            end_attempt(&self.live[id], ending, cx);
        }
    }
}

/// Refuses a replay that would lose a task, repeat one, change their order, or keep one that has been taken out.
fn require_every_task_once(stack: &Stack, request: &ReportReplay) -> Result<(), Refusal> {
    let mut returned: BTreeSet<&TaskId> = request.returned.iter().map(|returned| &returned.id).collect();
    let staying = stack.tasks.iter().filter(|stacked| !stacked.is(ShippingState::TakenOut));
    let expected: Vec<&TaskId> = staying.map(|stacked| &stacked.task.id).filter(|id| !returned.remove(id)).collect();

    let is_same_list = expected.into_iter().eq(request.tasks.iter().map(|replayed| &replayed.id));
    if is_same_list && returned.is_empty() {
        return Ok(());
    }
    Err(Refusal::invalid("tasks", "list each of the stack's tasks once, in order, under `tasks` or `returned`"))
}
