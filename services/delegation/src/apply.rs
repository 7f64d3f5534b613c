//! How each event changes the tasks.

use std::collections::BTreeSet;

use crewbus_protocol::{
    TaskId,
    delegation::Event,
    task::{Submission, Task, TaskState},
};
use crewbus_replica::{Effects, When};

use crate::{
    BOARD, RESERVATION, Tasks, Timer, WORK,
    lanes::Behind,
    tasks::{Entry, Obstacle, Reservation},
};

/// How many attempts, and how many decisions, a task shows. The ledger has the rest.
const REMEMBERED: usize = 10;

fn push_recent<T: Clone>(list: &mut Vec<T>, item: &T) {
    list.drain(..(list.len() + 1).saturating_sub(REMEMBERED));
    list.push(item.clone());
}

fn submission(entry: &mut Entry) -> &mut Submission {
    entry.task.submission.as_mut().expect("only a submission is judged")
}

impl Tasks {
    pub(crate) fn record(&mut self, event: &Event, fx: &mut Effects<Timer>) {
        self.version += 1;
        match event {
            Event::LedgerRestored { last_fence } => self.last_fence = self.last_fence.max(*last_fence),
            Event::TaskAdded { task, .. } => self.insert(task, fx),
            Event::TaskReserved { task_id, fence, holder, run, ttl_ms, ticket } => {
                assert!(*fence > self.last_fence, "fences only grow");
                self.last_fence = *fence;
                let (holder, run, ticket) = (holder.clone(), run.clone(), ticket.clone());
                let reservation = Reservation { fence: *fence, holder, run, ttl_ms: *ttl_ms, ticket };
                self.update(task_id, fx, |entry| (entry.reservation, entry.obstacle) = (Some(reservation), None));
                fx.arm(Timer::Reservation(task_id.clone()), When::After(RESERVATION));
            }
            Event::TaskUnreserved { task_id, holder, resource } => {
                self.update(task_id, fx, |entry| {
                    let ticket = entry.reservation.take().expect("only a reservation is undone").ticket;
                    let obstacle = holder.clone().zip(resource.clone());
                    entry.obstacle = obstacle.map(|(holder, resource)| Obstacle { holder, resource, ticket });
                });
                fx.disarm(Timer::Reservation(task_id.clone()));
            }
            Event::TaskWaitsForFiles { task_id, resource, .. } => {
                self.update(task_id, fx, |entry| entry.behind = Behind::of(&entry.task.files, resource));
            }
            Event::TaskFilesFreed { task_id } => self.update(task_id, fx, |entry| entry.obstacle = None),
            Event::TaskClaimed { task_id, fence, holder, run, ttl_ms } => {
                self.last_fence = self.last_fence.max(*fence);
                self.update(task_id, fx, |entry| {
                    assert!(entry.task.holder.is_none(), "{task_id} was claimed twice");
                    (entry.reservation, entry.run, entry.behind) = (None, run.clone(), None);
                    entry.authors.insert(holder.clone());
                    let task = &mut entry.task;
                    (task.state, task.holder, task.fence) = (TaskState::Claimed, Some(holder.clone()), Some(*fence));
                    (task.ttl_ms, task.attempts) = (Some(*ttl_ms), task.attempts + 1);
                });
                fx.disarm(Timer::Reservation(task_id.clone()));
                fx.arm(Timer::Claim(task_id.clone()), When::after_ms(*ttl_ms));
            }
            Event::TaskClaimRevoked { task_id, .. } => self.update(task_id, fx, |entry| entry.revoked = true),
            Event::TaskProgress { task_id, note } => {
                self.update(task_id, fx, |entry| entry.task.progress = Some(note.clone()))
            }
            Event::TaskSubmitted { task_id, commit, summary, .. } => {
                let (commit, summary) = (commit.clone(), summary.clone());
                self.update(task_id, fx, |entry| {
                    entry.task.submission = Some(Submission { commit, summary, approved_by: None, needs_review: None });
                    (entry.task.state, entry.task.ttl_ms) = (TaskState::Verifying, None);
                });
                fx.disarm(Timer::Claim(task_id.clone()));
            }
            Event::TaskReferred { task_id, reason } => {
                self.update(task_id, fx, |entry| submission(entry).needs_review = Some(reason.clone()));
            }
            Event::TaskApproved { task_id, by, .. } => self.update(task_id, fx, |entry| {
                let submission = submission(entry);
                (submission.approved_by, submission.needs_review) = (Some(by.clone()), None);
            }),
            Event::TaskAttemptEnded { task_id, attempt } => {
                self.update(task_id, fx, |entry| {
                    (entry.run, entry.revoked) = (None, false);
                    let task = &mut entry.task;
                    (task.holder, task.fence, task.ttl_ms, task.progress, task.submission) =
                        (None, None, None, None, None);
                    task.state = TaskState::Ready;
                    task.attempts -= u32::from(!attempt.outcome.uses_an_attempt());
                    push_recent(&mut task.history, attempt);
                });
                fx.disarm(Timer::Claim(task_id.clone()));
            }
            Event::TaskBlocked { task_id, blocked_by, escalation_id } => {
                blocked_by.iter().for_each(|blocker| self.index.link(task_id, blocker));
                self.update(task_id, fx, |Entry { task, .. }| {
                    task.after.extend(blocked_by.iter().filter(|blocker| !task.waits_for.contains(blocker)).cloned());
                    task.waits_for.extend(blocked_by.iter().cloned());
                    task.questions.extend(escalation_id);
                });
            }
            Event::TaskAnswered { task_id, escalation_id, answer } => self.update(task_id, fx, |entry| {
                entry.task.questions.remove(escalation_id);
                answer.iter().for_each(|answer| push_recent(&mut entry.task.decisions, answer));
            }),
            Event::TaskDone { task_id, merge } => {
                self.heads.extend(merge.clone().map(|merge| (merge.repository, merge.commit)));
                self.finish(task_id, TaskState::Done, fx);
            }
            Event::TaskCanceled { task_id, .. } => self.finish(task_id, TaskState::Canceled, fx),
            Event::TaskFailed { task_id } => self.update(task_id, fx, |entry| entry.task.state = TaskState::Failed),
            Event::TaskAbandoned { task_id } => {
                self.update(task_id, fx, |entry| entry.task.state = TaskState::Abandoned)
            }
            Event::TaskReopened { task_id, dropped } => {
                dropped.iter().for_each(|blocker| self.index.unlink(task_id, blocker));
                self.update(task_id, fx, |Entry { task, stranded_by, .. }| {
                    if !task.state.is_open() {
                        task.deadline.take_if(|_| task.state == TaskState::Abandoned);
                        (task.state, task.attempts) = (TaskState::Ready, 0);
                    }
                    task.deferred = false;
                    task.waits_for.retain(|blocker| !dropped.contains(blocker));
                    stranded_by.clear();
                });
            }
        }
        fx.wake(BOARD);
    }

    fn insert(&mut self, task: &Task, fx: &mut Effects<Timer>) {
        let number = task.id.as_str().strip_prefix("t-").and_then(|digits| digits.parse::<u64>().ok());
        self.last_number =
            self.last_number.max(number.filter(|n| n.saturating_sub(self.last_number) < 1 << 32).unwrap_or(0));
        task.waits_for.iter().for_each(|blocker| self.index.link(&task.id, blocker));
        // A parent that comes later in the same import already names its children.
        for parent in &task.parents {
            if self.live.contains_key(parent) {
                self.index.link(parent, &task.id);
                self.update(parent, fx, |entry| _ = entry.task.waits_for.insert(task.id.clone()));
            }
        }
        let entry = Entry {
            task: task.clone(),
            added: self.version,
            since: self.version,
            reservation: None,
            run: None,
            revoked: false,
            authors: BTreeSet::new(),
            obstacle: None,
            behind: None,
            stranded_by: BTreeSet::new(),
        };
        self.index.add(&entry);
        assert!(self.live.insert(task.id.clone(), entry).is_none(), "{} was added twice", task.id);
        self.update(&task.id, fx, |_| {});
    }

    /// Changes one task. `blocked` and `ready` follow from what it waits for, so no event sets them.
    fn update(&mut self, id: &TaskId, fx: &mut Effects<Timer>, change: impl FnOnce(&mut Entry)) {
        let entry = self.live.get_mut(id).expect("events name unfinished tasks");
        self.index.remove(entry);
        let (before, was_in_the_way) = (entry.task.state, entry.grant().is_some() || entry.obstacle.is_some());
        change(entry);
        let task = &mut entry.task;
        if matches!(task.state, TaskState::Blocked | TaskState::Ready) {
            let waits = task.deferred || !task.waits_for.is_empty() || !task.questions.is_empty();
            task.state = if waits { TaskState::Blocked } else { TaskState::Ready };
        }
        if task.state != before {
            entry.since = self.version;
        }
        if entry.grant().is_none() && (was_in_the_way || entry.task.state == TaskState::Ready) {
            fx.wake(WORK);
        }
        match entry.running_deadline() {
            Some(at) => fx.arm(Timer::Deadline(id.clone()), When::At(at)),
            None if entry.task.deadline.is_some() => fx.disarm(Timer::Deadline(id.clone())),
            None => {}
        }
        self.index.add(entry);
    }

    /// A canceled child lets its parent go on. A canceled blocker releases nobody: that is its dependents' to choose.
    fn finish(&mut self, id: &TaskId, state: TaskState, fx: &mut Effects<Timer>) {
        let entry = self.live.remove(id).expect("events name unfinished tasks");
        self.index.remove(&entry);
        if entry.obstacle.is_some() {
            fx.wake(WORK);
        }
        let task = Task { state, ..entry.task };
        task.waits_for.iter().for_each(|blocker| self.index.unlink(id, blocker));
        for dependent in self.index.dependents.get(id).cloned().unwrap_or_default() {
            if state == TaskState::Done || task.parents.contains(&dependent) {
                self.index.unlink(&dependent, id);
                self.update(&dependent, fx, |entry| _ = entry.task.waits_for.remove(id));
            } else {
                self.update(&dependent, fx, |entry| _ = entry.stranded_by.insert(id.clone()));
            }
        }
        *self.finished.entry(state).or_default() += 1;
        fx.disarm(Timer::Deadline(id.clone()));
        fx.finish(id, &task);
    }
}
