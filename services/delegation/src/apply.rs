//! How each event changes the tasks.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    TaskId, Timestamp,
    delegation::Event,
    task::{AttemptOutcome, ChiefAnswer, Inquiry, Submission, Task, TaskState},
};
use crewbus_replica::{Deadline, Effects};

use crate::{
    BOARD, RESERVATION, Tasks, Timer, WORK, alarms,
    holding::Failure,
    lanes::Behind,
    returning::KEPT,
    tasks::{Entry, Obstacle, Reservation},
};

/// How many attempts, and how many decisions, a task shows. The ledger has the rest.
const REMEMBERED: usize = 10;

fn push_recent<T: Clone>(list: &mut Vec<T>, item: &T) {
    list.drain(..(list.len() + 1).saturating_sub(REMEMBERED));
    list.push(item.clone());
}

/// A task that asked the same question twice hears the answer once.
fn note(task: &mut Task, answer: &Option<ChiefAnswer>) {
    if let Some(answer) = answer.as_ref().filter(|answer| task.decisions.last() != Some(answer)) {
        push_recent(&mut task.decisions, answer);
    }
}

fn submission(entry: &mut Entry) -> &mut Submission {
    entry.task.submission.as_mut().expect("only a submission is judged")
}

impl Tasks {
    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<Timer>) {
        self.version += 1;
        match event {
            Event::LedgerRestored { last_fence } => self.last_fence = self.last_fence.max(*last_fence),
            Event::TaskAdded { task, plan, .. } => self.insert(task, plan.clone(), fx),
            Event::TaskUpdated { task, plan, .. } => self.redescribe(task, plan.clone(), fx),
            Event::AgentDelegation { .. } => {}
            Event::TaskReserved { task_id, fence, holder, run, ttl_ms, request_key: ticket } => {
                assert!(*fence > self.last_fence, "fences only grow");
                self.last_fence = *fence;
                let (holder, run, ticket) = (holder.clone(), run.clone(), ticket.clone());
                let reservation = Reservation { fence: *fence, holder, run, ttl_ms: *ttl_ms, ticket };
                self.update(task_id, fx, |entry| (entry.reservation, entry.obstacle) = (Some(reservation), None));
                fx.start_timer(Timer::Reservation(task_id.clone()), Deadline::After(RESERVATION));
            }
            Event::TaskUnreserved { task_id, holder, resource } => {
                self.update(task_id, fx, |entry| {
                    let ticket = entry.reservation.take().expect("only a reservation is undone").ticket;
                    let obstacle = holder.clone().zip(resource.clone());
                    entry.obstacle = obstacle.map(|(holder, resource)| Obstacle { holder, resource, ticket });
                });
                fx.cancel_timer(Timer::Reservation(task_id.clone()));
            }
            Event::TaskWaitsForFiles { task_id, resource, .. } => {
                self.update(task_id, fx, |entry| entry.behind = Behind::of(&entry.task.files, resource));
            }
            Event::TaskFilesFreed { task_id } => self.update(task_id, fx, |entry| entry.obstacle = None),
            Event::TaskClaimed { task_id, fence, holder, run, ttl_ms, role_limits: terms } => {
                self.last_fence = self.last_fence.max(*fence);
                self.update(task_id, fx, |entry| {
                    assert!(entry.task.holder.is_none(), "{task_id} was claimed twice");
                    (entry.reservation, entry.run, entry.behind) = (None, run.clone(), None);
                    (entry.claimed_at, entry.terms, entry.kept_for) = (Some(at), *terms, None);
                    entry.obstacle = None;
                    *entry.authors.entry(holder.clone()).or_default() += 1;
                    let task = &mut entry.task;
                    (task.state, task.holder, task.fence) = (TaskState::Claimed, Some(holder.clone()), Some(*fence));
                    (task.ttl_ms, task.attempts) = (Some(*ttl_ms), task.attempts + 1);
                });
                fx.cancel_timer(Timer::Reservation(task_id.clone()));
                fx.start_timer(Timer::Claim(task_id.clone()), Deadline::after_ms(*ttl_ms));
                self.live[task_id]
                    .time_allowed()
                    .into_iter()
                    .for_each(|when| fx.start_timer(Timer::Overtime(task_id.clone()), when));
            }
            Event::TaskClaimRevoked { task_id, reason, .. } => {
                self.update(task_id, fx, |entry| entry.revoked = Some(reason.clone()))
            }
            Event::TaskProgress { task_id, note } => {
                self.update(task_id, fx, |entry| entry.task.progress = Some(note.clone()))
            }
            Event::TaskSubmitted { task_id, commit, summary, evidence, .. } => {
                let (commit, summary, evidence) = (commit.clone(), summary.clone(), evidence.clone());
                if let Some(holder) = self.live[task_id].task.holder.clone() {
                    self.end_streak(&holder, |outcome| outcome != AttemptOutcome::Rejected);
                    self.progress.insert(holder, at);
                }
                self.update(task_id, fx, |entry| {
                    entry.task.submission = Some(Submission {
                        commit,
                        summary,
                        evidence,
                        approved_by: None,
                        needs_review: None,
                        for_chief: false,
                    });
                    entry.submitted_at = Some(at);
                    (entry.task.state, entry.task.ttl_ms) = (TaskState::Verifying, None);
                });
                fx.cancel_timer(Timer::Claim(task_id.clone()));
            }
            Event::TaskExamined { task_id, by, .. } => self.update(task_id, fx, |entry| {
                let examined = entry.examinations.entry(by.clone()).or_default();
                (examined.count, examined.last) = (examined.count + 1, at);
            }),
            Event::TaskReferred { task_id, reason, for_chief } => self.update(task_id, fx, |entry| {
                let submission = submission(entry);
                (submission.needs_review, submission.for_chief) =
                    (Some(reason.clone()), submission.for_chief || *for_chief);
                submission.approved_by.take_if(|_| *for_chief);
            }),
            Event::TaskFilesAdded { task_id, files } => {
                self.index.planned.remove(task_id, &self.live[task_id].task.files);
                self.update(task_id, fx, |entry| entry.task.files.extend(files.iter().cloned()));
                self.index.planned.insert(task_id, &self.live[task_id].task.files);
            }
            Event::TaskKeptForAuthor { task_id, holder } => {
                self.update(task_id, fx, |entry| entry.kept_for.clone_from(holder));
                holder.iter().for_each(|_| fx.start_timer(Timer::Kept(task_id.clone()), Deadline::After(KEPT)));
            }
            Event::WorkerFailed { worker, task_id, outcome, failure } => {
                self.lengthen_streak(worker, task_id, *outcome, failure);
                *self.bad_in_a_row.entry(worker.clone()).or_default() += u32::from(outcome.uses_an_attempt());
            }
            Event::CircuitBreakerOpened { worker, refunded, output } => {
                self.streaks.get_mut(worker).expect("a streak comes first").benched_for = Some(output.clone());
                for id in refunded {
                    self.update(id, fx, |Entry { task, .. }| {
                        task.attempts = task.attempts.saturating_sub(1);
                        task.state = if task.state == TaskState::Failed { TaskState::Ready } else { task.state };
                    });
                }
            }
            Event::CircuitBreakerReset { worker } => {
                self.streaks.remove(worker);
                self.bad_in_a_row.remove(worker);
                fx.wake_waiters(WORK);
            }
            Event::BaseFollowed { merge, .. } => {
                self.waived.remove(&merge.repository);
                self.heads.insert(merge.repository.clone(), merge.commit.clone());
                self.shipping.entry(merge.repository.clone()).or_default();
            }
            Event::CheckFlaked { repository, check, .. } => self.count_flake(repository, check, at),
            Event::TaskReverted { task_id, task } => fx.archive(task_id, task),
            Event::TaskApproved { task_id, by, .. } => self.update(task_id, fx, |entry| {
                let submission = submission(entry);
                (submission.approved_by, submission.needs_review) = (Some(by.clone()), None);
            }),
            Event::TaskAttemptEnded { task_id, attempt } => {
                self.end_streak(&attempt.agent, |_| attempt.outcome == AttemptOutcome::Passed);
                if attempt.outcome == AttemptOutcome::Passed {
                    self.bad_in_a_row.remove(&attempt.agent);
                }
                self.progress.extend(attempt.verified_by.clone().map(|judge| (judge, at)));
                self.update(task_id, fx, |entry| {
                    (entry.run, entry.revoked, entry.claimed_at, entry.submitted_at, entry.examinations) =
                        Default::default();
                    let task = &mut entry.task;
                    let passed = task.submission.take().filter(|_| attempt.outcome == AttemptOutcome::Passed);
                    task.result = passed.and_then(|submission| submission.summary);
                    (task.holder, task.fence, task.ttl_ms, task.progress) = (None, None, None, None);
                    task.state = TaskState::Ready;
                    task.attempts = task.attempts.saturating_sub(u32::from(!attempt.outcome.uses_an_attempt()));
                    push_recent(&mut task.history, attempt);
                });
                fx.cancel_timer(Timer::Claim(task_id.clone()));
            }
            Event::TaskBlocked { task_id, blocked_by, escalation_id } => {
                blocked_by.iter().for_each(|blocker| self.index.link(task_id, blocker));
                self.update(task_id, fx, |Entry { task, .. }| {
                    task.after.extend(blocked_by.iter().filter(|blocker| !task.waits_for.contains(blocker)).cloned());
                    task.waits_for.extend(blocked_by.iter().cloned());
                    task.questions.extend(escalation_id);
                });
                self.lengthen_from(task_id);
            }
            Event::TaskAnswered { task_id, escalation_id, answer } => self.update(task_id, fx, |entry| {
                entry.task.questions.remove(escalation_id);
                note(&mut entry.task, answer);
            }),
            Event::TaskAsked { task_id, by, question } => self.update(task_id, fx, |Entry { task, .. }| {
                let (asked_by, question) = (by.clone(), question.clone());
                task.inquiries.push(Inquiry { asked_by, question, answered_by: None, answer: None });
            }),
            Event::TaskReplied { task_id, by, answer } => self.update(task_id, fx, |Entry { task, .. }| {
                let inquiry = task.inquiries.last_mut().expect("only a question is answered");
                (inquiry.answered_by, inquiry.answer) = (Some(by.clone()), Some(answer.clone()));
            }),
            Event::HoldingBegan { assumption_id } => _ = self.failures.insert(assumption_id.clone(), Failure::Holding),
            Event::HoldingEnded { assumption_id, settled: true } => {
                _ = self.failures.insert(assumption_id.clone(), Failure::Settled)
            }
            Event::HoldingEnded { assumption_id, settled: false } => _ = self.failures.remove(assumption_id),
            Event::TaskHalted { task_id, reason } => {
                self.update(task_id, fx, |entry| entry.task.over_budget.clone_from(reason))
            }
            Event::TaskHeld { task_id, assumption_id } => {
                self.index.resting.entry(assumption_id.clone()).or_default().insert(task_id.clone());
                self.update(task_id, fx, |Entry { task, .. }| {
                    [&mut task.assumes, &mut task.held_by]
                        .into_iter()
                        .for_each(|ids| _ = ids.insert(assumption_id.clone()));
                });
            }
            Event::TaskResumed { task_id, assumption_id, answer } => self.update(task_id, fx, |entry| {
                entry.task.held_by.remove(assumption_id);
                note(&mut entry.task, answer);
            }),
            Event::AlarmRaised { topic } => _ = self.alarms.insert(topic.clone()),
            Event::AlarmsCleared { topics } => self.alarms.retain(|topic| !topics.contains(topic)),
            Event::ShipApproved { repository, commit } => {
                self.shipping.entry(repository.clone()).or_default().approved = Some(commit.clone());
            }
            Event::ShipEnded { repository, commit, problem } => {
                self.shipping.entry(repository.clone()).or_default().end(
                    commit,
                    problem.is_none(),
                    self.heads.get(repository),
                );
            }
            Event::TaskDone { task_id, merge } => {
                if let Some(merge) = merge {
                    self.heads.insert(merge.repository.clone(), merge.commit.clone());
                    self.shipping
                        .entry(merge.repository.clone())
                        .or_default()
                        .add(&self.live[task_id].task.title, &merge.commit);
                    self.live.get_mut(task_id).expect("it is live").task.merged = Some(merge.clone());
                }
                self.finish(task_id, TaskState::Done, fx);
            }
            Event::TaskCanceled { task_id, .. } => {
                if let Task { repository: Some(repository), maintenance: Some(chore), .. } = &self.live[task_id].task {
                    self.waived.entry(repository.clone()).or_default().insert(chore.cause, chore.commit.clone());
                }
                self.finish(task_id, TaskState::Canceled, fx);
            }
            Event::TaskFailed { task_id } => self.update(task_id, fx, |entry| entry.task.state = TaskState::Failed),
            Event::TaskAbandoned { task_id } => {
                self.update(task_id, fx, |entry| entry.task.state = TaskState::Abandoned)
            }
            Event::TaskReopened { task_id, dropped, answer } => {
                dropped.iter().for_each(|blocker| self.index.unlink(task_id, blocker));
                self.update(task_id, fx, |Entry { task, stranded_by, authors, .. }| {
                    note(task, answer);
                    task.held_by.clear();
                    if !task.state.is_open() {
                        authors.values_mut().for_each(|iterations| *iterations = 0);
                        task.deadline.take_if(|_| task.state == TaskState::Abandoned);
                        (task.state, task.attempts) = (TaskState::Ready, 0);
                    }
                    task.deferred = false;
                    task.waits_for.retain(|blocker| !dropped.contains(blocker));
                    stranded_by.clear();
                });
            }
        }
        fx.wake_waiters(BOARD);
        fx.start_timer_unless_running(Timer::Review, alarms::pause(self.live.len()));
    }

    fn insert(&mut self, task: &Task, plan: Option<String>, fx: &mut Effects<Timer>) {
        let number = task.id.as_str().strip_prefix("t-").and_then(|digits| digits.parse::<u64>().ok());
        self.last_number =
            self.last_number.max(number.filter(|n| n.saturating_sub(self.last_number) < 1 << 32).unwrap_or(0));
        self.index.describe(task);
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
            claimed_at: None,
            submitted_at: None,
            terms: None,
            revoked: None,
            authors: BTreeMap::new(),
            examinations: BTreeMap::new(),
            rank: task.critical_path_weight(),
            plan,
            obstacle: None,
            behind: None,
            stranded_by: BTreeSet::new(),
            kept_for: None,
        };
        self.index.add(&entry);
        assert!(self.live.insert(task.id.clone(), entry).is_none(), "{} was added twice", task.id);
        self.update(&task.id, fx, |_| {});
        self.rerank(&task.id, true);
        self.lengthen_from(&task.id);
    }

    fn redescribe(&mut self, new: &Task, plan: Option<String>, fx: &mut Effects<Timer>) {
        let old = self.live[&new.id].task.clone();
        self.index.forget(&old);
        self.index.describe(new);
        fx.cancel_timer(Timer::Deadline(new.id.clone()));
        self.update(&new.id, fx, |entry| {
            let Task { state, holder, fence, ttl_ms, attempts, delegator, questions, created_at, trace, .. } =
                old.clone();
            let Task {
                progress,
                submission,
                history,
                decisions,
                inquiries,
                parents,
                maintenance: chore,
                over_budget,
                ..
            } = old.clone();
            entry.task = Task {
                state,
                holder,
                fence,
                ttl_ms,
                attempts,
                delegator,
                questions,
                created_at,
                trace,
                progress,
                submission,
                history,
                decisions,
                inquiries,
                parents,
                maintenance: chore,
                over_budget,
                ..new.clone()
            };
            entry.stranded_by.retain(|blocker| new.waits_for.contains(blocker));
            (entry.plan, entry.behind) = (plan, None);
            entry.obstacle.take_if(|_| new.files != old.files);
        });
        old.waits_for.difference(&new.waits_for).for_each(|dropped| self.rerank(dropped, false));
        self.rerank(&new.id, true);
        self.lengthen_from(&new.id);
    }

    /// Changes one task. `blocked` and `ready` follow from what it waits for, so no event sets them.
    fn update(&mut self, id: &TaskId, fx: &mut Effects<Timer>, change: impl FnOnce(&mut Entry)) {
        let entry = self.live.get_mut(id).expect("events name unfinished tasks");
        self.index.remove(entry);
        let (before, was_in_the_way) = (entry.task.state, entry.grant().is_some() || entry.obstacle.is_some());
        change(entry);
        let task = &mut entry.task;
        if matches!(task.state, TaskState::Blocked | TaskState::Ready) {
            task.state = if task.must_wait() { TaskState::Blocked } else { TaskState::Ready };
        }
        if before == TaskState::Claimed && task.state != before {
            entry.terms.iter().for_each(|_| fx.cancel_timer(Timer::Overtime(id.clone())));
            // Its holder may now have room for another.
            fx.wake_waiters(WORK);
        }
        if task.state != before {
            entry.since = self.version;
        }
        if entry.grant().is_none() && (was_in_the_way || entry.task.state == TaskState::Ready) {
            fx.wake_waiters(WORK);
        }
        match entry.running_deadline() {
            Some(at) => fx.start_timer(Timer::Deadline(id.clone()), Deadline::At(at)),
            None if entry.task.deadline.is_some() => fx.cancel_timer(Timer::Deadline(id.clone())),
            None => {}
        }
        self.index.add(entry);
    }

    /// A canceled child lets its parent go on. A canceled blocker releases nobody: that is its dependents' to choose.
    fn finish(&mut self, id: &TaskId, state: TaskState, fx: &mut Effects<Timer>) {
        let entry = self.live.remove(id).expect("events name unfinished tasks");
        self.index.remove(&entry);
        if entry.obstacle.is_some() {
            fx.wake_waiters(WORK);
        }
        let task = Task { state, ..entry.task };
        self.index.forget(&task);
        task.waits_for.iter().for_each(|blocker| self.rerank(blocker, false));
        for dependent in self.index.dependents.get(id).cloned().unwrap_or_default() {
            if state == TaskState::Done || task.parents.contains(&dependent) {
                self.index.unlink(&dependent, id);
                self.update(&dependent, fx, |entry| _ = entry.task.waits_for.remove(id));
            } else {
                self.update(&dependent, fx, |entry| _ = entry.stranded_by.insert(id.clone()));
            }
        }
        *self.finished.entry(state).or_default() += 1;
        fx.cancel_timer(Timer::Deadline(id.clone()));
        fx.archive(id, &task);
    }
}
