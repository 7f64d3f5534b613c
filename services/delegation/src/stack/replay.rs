//! Records a replay, and takes tasks off a stack: for good, or to go back to a worker.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Name, Refusal, StackId, TaskId,
    delegation::{Event, Reordering, ReportReplay, ReturnedTask},
    limits, shorten,
    task::{AttemptOutcome, ShippingState, Task},
};

use super::require_revision;
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{author::keep_for_author, text::truncate_task_text},
    query::stack_reply,
    state::{Stack, StackedTask, Tasks},
};

const MAX_STAYING_REASON_CHARS: usize = 300;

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
        if let Some(reordering) = &request.reordered {
            self.narrow_offer(id, stack, reordering, cx);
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

    /// Takes the tasks out of the approved offer that have to stay behind. If that is all of them, the offer ends.
    fn narrow_offer(&self, id: &StackId, stack: &Stack, reordering: &Reordering, cx: &mut Context) {
        let Some(first) = reordering.staying.first() else { return };
        let number = reordering.offer;
        let shorten_reason = |task: &ReturnedTask| ReturnedTask {
            id: task.id.clone(),
            reason: shorten(task.reason.lines().next().unwrap_or_default(), MAX_STAYING_REASON_CHARS),
        };
        let staying: Vec<ReturnedTask> = reordering.staying.iter().map(shorten_reason).collect();
        let problem = format!("{} cannot ship, because {}", first.id, staying[0].reason);
        cx.record(Event::OfferNarrowed { stack: id.clone(), number, staying });

        let offered_count = stack.approved_offer().map_or(0, |offer| stack.tasks_of(offer).len());
        if reordering.staying.len() >= offered_count {
            cx.send_notice(&Name::chief(), &format!("Nothing was shipped to {}: {problem}.", self.target_of_stack(id)));
            cx.record(Event::OfferEnded { stack: id.clone(), number, problem: Some(problem) });
        }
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
            let is_rework = task.shipping == Some(ShippingState::Rework);
            cx.record(Event::TaskSentBack {
                task_id: task.id.clone(),
                stack: stack_id.clone(),
                reason: truncate_task_text(reason),
                waits_for,
                taken_out: gone,
                uses_an_attempt: !is_rework && task.returns.unwrap_or(0) >= limits::MAX_FREE_RETURNS,
            });
            if let Some(passed) = task.history.last().filter(|_| is_rework) {
                keep_for_author(task, &passed.agent, cx);
            }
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

/// Refuses a replay that would lose a task, repeat one, put them in the wrong order, or keep one that has to leave.
fn require_every_task_once(stack: &Stack, request: &ReportReplay) -> Result<(), Refusal> {
    let mut returned: BTreeSet<&TaskId> = request.returned.iter().map(|returned| &returned.id).collect();
    let mut kept: Vec<&StackedTask> = stack.tasks.iter().collect();
    kept.retain(|stacked| !stacked.is(ShippingState::TakenOut) && !returned.remove(&stacked.task.id));
    if let Some(reordering) = &request.reordered {
        let shipping = tasks_that_ship(stack, reordering)?;
        kept.sort_by_key(|stacked| !stacked.is(ShippingState::HandedOver) && !shipping.contains(&stacked.task.id));
    }

    let is_same_list =
        kept.iter().map(|stacked| &stacked.task.id).eq(request.tasks.iter().map(|replayed| &replayed.id));
    if is_same_list && returned.is_empty() && !kept.iter().any(|stacked| stacked.is(ShippingState::Rework)) {
        return Ok(());
    }
    Err(Refusal::invalid("tasks", "list each of the stack's tasks once, in order, under `tasks` or `returned`"))
}

/// The approved offer's tasks, without those that stay behind.
fn tasks_that_ship<'a>(stack: &'a Stack, reordering: &Reordering) -> Result<BTreeSet<&'a TaskId>, Refusal> {
    let Some(offer) = stack.approved_offer().filter(|offer| offer.number == reordering.offer) else {
        return Err(Code::StaleFence.because("that offer is no longer waiting to be shipped"));
    };
    let mut shipping = BTreeSet::from_iter(&offer.tasks);
    if !reordering.staying.iter().all(|staying| shipping.remove(&staying.id)) {
        return Err(Refusal::invalid("reordered", "only a task of the offer can stay behind, and only once"));
    }
    Ok(shipping)
}
