//! How each event changes the state. No rule is checked here, so that an old ledger always replays.

mod attempts;
mod offers;
mod old_branch;
mod reviews;
mod stacked_tasks;
mod stacks;
mod tasks;
mod waiting;

use std::collections::BTreeSet;

use crewbus_protocol::{
    TaskId, Timestamp,
    delegation::Event,
    task::{Submission, TaskState},
};
use crewbus_replica::Deadline;

use self::{attempts::NewClaim, stacked_tasks::ReturnToWork};
use super::{
    FailedAssumption, Tasks,
    entry::{Entry, Reservation},
    ready_queue::ContendedResource,
    timers::{BOARD_CHANGED, Timer, WORK_AVAILABLE},
};

type Effects = crewbus_replica::Effects<Timer>;

/// How many attempts, and how many decisions, a task shows. The ledger has the earlier ones.
const MAX_HISTORY_ITEMS: usize = 10;

impl Tasks {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects) {
        self.version += 1;
        self.change_state(event, at, effects);
        effects.wake_waiters(BOARD_CHANGED);
        self.schedule_alarm_scan(effects);
    }

    fn change_state(&mut self, event: &Event, at: Timestamp, effects: &mut Effects) {
        match event {
            // The start and the end of a task.
            Event::TaskAdded { task, plan, .. } => self.on_added(task, plan.clone(), effects),
            Event::TaskUpdated { task, plan, .. } => self.on_updated(task, plan.clone(), effects),
            Event::TaskFilesAdded { task_id, files, named_files } => {
                self.on_files_added(task_id, files, *named_files, effects)
            }
            Event::TaskDone { task_id, merge } => self.on_done(task_id, merge.as_ref(), effects),
            Event::TaskCanceled { task_id, .. } => self.on_canceled(task_id, effects),
            Event::TaskFailed { task_id } => self.edit(task_id, effects, |entry| entry.task.state = TaskState::Failed),
            Event::TaskAbandoned { task_id } => {
                self.edit(task_id, effects, |entry| entry.task.state = TaskState::Abandoned);
            }
            Event::TaskReverted { task, .. } => self.on_reverted(task, effects),

            // Claims.
            Event::TaskReserved { task_id, fence, holder, run, ttl_ms, request_key } => {
                let reservation = Reservation {
                    fence: *fence,
                    holder: holder.clone(),
                    run: run.clone(),
                    ttl_ms: *ttl_ms,
                    request_key: request_key.clone(),
                };
                self.on_reserved(task_id, reservation, effects);
            }
            Event::TaskUnreserved { task_id, holder, resource } => {
                self.on_unreserved(task_id, holder.as_ref().zip(resource.as_ref()), effects);
            }
            Event::TaskWaitsForFiles { task_id, resource, .. } => self.edit(task_id, effects, |entry| {
                entry.skipped_for = ContendedResource::choose(&entry.task.files, resource);
            }),
            Event::TaskFilesFreed { task_id } => self.edit(task_id, effects, |entry| entry.blocking_lease = None),
            Event::TaskClaimed { task_id, fence, holder, run, ttl_ms, role_limits } => {
                let claim = NewClaim {
                    fence: *fence,
                    holder,
                    run: run.as_ref(),
                    ttl_ms: *ttl_ms,
                    role_limits: *role_limits,
                    at,
                };
                self.on_claimed(task_id, claim, effects);
            }
            Event::TaskClaimRevoked { task_id, reason, .. } => {
                self.edit(task_id, effects, |entry| entry.revoked_reason = Some(reason.clone()));
            }
            Event::TaskWorkerLost { task_id, .. } => {
                self.edit(task_id, effects, |entry| *entry.task.lost_workers.get_or_insert(0) += 1);
            }

            // Attempts.
            Event::TaskProfileRecorded { task_id, profile, .. } => {
                self.edit(task_id, effects, |entry| entry.task.profile = Some(profile.clone()));
            }
            Event::TaskProgress { task_id, note } => {
                self.edit(task_id, effects, |entry| entry.task.progress = Some(note.clone()));
            }
            Event::TaskSubmitted { task_id, commit, summary, evidence, .. } => {
                let submission = Submission {
                    commit: commit.clone(),
                    summary: summary.clone(),
                    evidence: evidence.clone(),
                    approved_by: None,
                    needs_review: None,
                    for_chief: false,
                    held_for: BTreeSet::new(),
                    files_released: false,
                };
                self.on_submitted(task_id, submission, at, effects);
            }
            Event::TaskAttemptEnded { task_id, attempt } => self.on_attempt_ended(task_id, attempt, at, effects),
            Event::WorkerFailed { worker, task_id, outcome, failure } => {
                self.count_failure(worker, task_id, *outcome, failure);
            }
            Event::CircuitBreakerOpened { worker, refunded, output } => {
                self.on_circuit_breaker_opened(worker, refunded, output, effects);
            }
            Event::CircuitBreakerReset { worker } => self.on_circuit_breaker_reset(worker, effects),

            // Reviews.
            Event::TaskExamined { task_id, by, .. } => self.on_review_began(task_id, by, at, effects),
            Event::TaskReferred { task_id, reason, for_chief, concern } => {
                self.on_review_requested(task_id, reason, *for_chief, *concern, effects);
            }
            Event::TaskFilesReleased { task_id } => self.on_files_released(task_id, effects),
            Event::TaskConcernRaised { task_id, concern } => self.edit(task_id, effects, |entry| {
                entry.task.sent_back_for.insert(*concern);
            }),
            Event::TaskTestsRecorded { task_id, stack, tests } => {
                self.on_tests_recorded(stack.as_ref(), task_id, tests, effects);
            }
            Event::MissingChecksChanged { repository, checks } => {
                self.missing_checks.insert(repository.clone(), checks.clone());
            }
            Event::TaskApproved { task_id, by, .. } => self.on_approved(task_id, by, effects),
            Event::TaskKeptForAuthor { task_id, holder } => self.on_kept_for_author(task_id, holder.as_ref(), effects),
            Event::CheckFlaked { repository, check, tests, .. } => self.on_check_flaked(repository, check, tests, at),
            Event::TaskNoted { task_id, note } => self.on_noted(task_id, note, effects),
            Event::TaskReworkRequested { task_id, stack, rework } => {
                self.on_rework_requested(stack.as_ref(), task_id, rework, effects);
            }

            // Stacks.
            Event::StackOpened { stack, repository_name, is_primary } => {
                self.on_stack_opened(stack, repository_name.as_ref(), *is_primary);
            }
            Event::BranchConverted { stack, base_commit, head } => self.on_branch_converted(stack, base_commit, head),
            Event::StackReplayed { stack, base_commit, tasks, is_red, .. } => {
                self.on_replayed(stack, base_commit, tasks, *is_red, effects);
            }
            Event::StackProblemChanged { stack, problem } => {
                self.stack_mut(stack).problem.clone_from(problem);
                // The tasks of a branch that is gone are not offered to workers.
                effects.wake_waiters(WORK_AVAILABLE);
            }
            Event::StrayCommitsChanged { stack, commits } => self.stack_mut(stack).stray_commits.clone_from(commits),
            Event::LandingDoubted { stack, tasks } => self.stack_mut(stack).doubtful.clone_from(tasks),
            Event::LostTasksSettled { stack } => self.stack_mut(stack).lost.clear(),
            Event::StackClosed { stack, moved_to } => self.on_stack_closed(stack, moved_to.as_ref(), effects),

            // The tasks of a stack.
            Event::TaskStacked { stack, task, position, .. } => self.on_stacked(stack, task, *position, at, effects),
            Event::TaskTakenOut { task_id, stack } => self.on_taken_out(stack, task_id, effects),
            Event::TaskSentBack { task_id, stack, reason, waits_for, taken_out, uses_an_attempt } => {
                let return_to_work =
                    ReturnToWork { reason, waits_for, taken_out, uses_an_attempt: *uses_an_attempt, at };
                self.on_sent_back(stack, task_id, return_to_work, effects);
            }
            Event::TaskHandedOver { task_id, stack } => self.on_handed_over(stack, task_id, at, effects),
            Event::TaskNotLanded { task_id, stack } => self.on_not_landed(stack, task_id, effects),
            Event::TaskShipped { task_id, stack, commit, is_own_commit } => {
                self.on_shipped(stack, task_id, commit.as_ref(), *is_own_commit, effects);
            }
            Event::TaskLost { task_id, stack } => self.on_lost(stack, task_id),

            // Offers.
            Event::OfferMade { stack, offer } => self.on_offer_made(stack, offer),
            Event::OfferApproved { stack, .. } => self.on_offer_approved(stack),
            Event::OfferNarrowed { stack, staying, .. } => self.on_offer_narrowed(stack, staying),
            Event::OfferEnded { stack, .. } => self.stack_mut(stack).offer = None,

            // The integration branch of a release without stacks.
            Event::BaseFollowed { merge, .. } => self.on_base_followed(merge),
            Event::ShipApproved { repository, commit } => self.on_ship_approved(repository, commit),
            Event::ShipEnded { repository, commit, problem } => {
                self.on_ship_ended(repository, commit, problem.as_deref());
            }

            // What makes a task wait, and what lets it continue.
            Event::TaskBlocked { task_id, blocked_by, escalation_id } => {
                self.on_blocked(task_id, blocked_by, *escalation_id, effects);
            }
            Event::TaskWaitsAgain { task_id, blocker, is_taken_out } => {
                self.on_waits_again(task_id, blocker, *is_taken_out, effects);
            }
            Event::TaskAnswered { task_id, escalation_id, answer } => {
                self.on_escalation_ended(task_id, *escalation_id, answer.as_ref(), effects);
            }
            Event::TaskAsked { task_id, by, question } => self.on_asked(task_id, by, question, effects),
            Event::TaskReplied { task_id, by, answer } => self.on_replied(task_id, by, answer, effects),
            Event::TaskStopped { task_id } => self.edit(task_id, effects, |entry| entry.task.deferred = true),
            Event::TaskHalted { task_id, reason } => {
                self.edit(task_id, effects, |entry| entry.task.over_budget.clone_from(reason));
            }
            Event::HoldingBegan { assumption_id } => {
                self.failed_assumptions.insert(assumption_id.clone(), FailedAssumption::HoldsTasks);
            }
            Event::HoldingEnded { assumption_id, settled: true } => {
                self.failed_assumptions.insert(assumption_id.clone(), FailedAssumption::Settled);
            }
            Event::HoldingEnded { assumption_id, settled: false } => {
                self.failed_assumptions.remove(assumption_id);
            }
            Event::TaskHeld { task_id, assumption_id } => self.on_held(task_id, assumption_id, effects),
            Event::TaskResumed { task_id, assumption_id, answer } => {
                self.on_resumed(task_id, assumption_id, answer.as_ref(), effects);
            }
            Event::TaskReopened { task_id, dropped, answer } => {
                self.on_reopened(task_id, dropped, answer.as_ref(), effects);
            }

            // The rest change no task.
            Event::AlarmRaised { topic } => {
                self.raised_alarms.insert(topic.clone());
            }
            Event::AlarmsCleared { topics } => self.raised_alarms.retain(|topic| !topics.contains(topic)),
            Event::LedgerRestored { last_fence } => self.last_fence = self.last_fence.max(*last_fence),
            Event::AgentDelegation { .. } => {}
        }
    }

    /// Changes one task, and brings its indexes, its timers and the waiting claims up to date.
    ///
    /// Whether a task is `blocked` or `ready` follows from what it waits for. That is settled here, so `change` may set
    /// either state.
    fn edit(&mut self, id: &TaskId, effects: &mut Effects, change: impl FnOnce(&mut Entry)) {
        let entry = self.live.get_mut(id).expect("events name unfinished tasks");
        let old_state = entry.task.state;
        let was_blocking_files = entry.grant().is_some() || entry.blocking_lease.is_some();

        self.index.remove_status(entry);
        change(entry);
        if matches!(entry.task.state, TaskState::Blocked | TaskState::Ready) {
            entry.task.state = if entry.task.must_wait() { TaskState::Blocked } else { TaskState::Ready };
        }
        let new_state = entry.task.state;
        if new_state != old_state {
            entry.state_version = self.version;
        }
        self.index.add_status(entry);

        if old_state == TaskState::Claimed && new_state != TaskState::Claimed {
            if entry.role_limits.is_some() {
                effects.cancel_timer(Timer::AttemptTimeout(id.clone()));
            }
            // Its holder may now have room for another task.
            effects.wake_waiters(WORK_AVAILABLE);
        }
        if entry.grant().is_none() && (was_blocking_files || new_state == TaskState::Ready) {
            effects.wake_waiters(WORK_AVAILABLE);
        }
        if let Some(deadline) = entry.active_deadline() {
            effects.start_timer(Timer::Deadline(id.clone()), Deadline::At(deadline));
        } else if entry.task.deadline.is_some() {
            effects.cancel_timer(Timer::Deadline(id.clone()));
        }
    }
}
