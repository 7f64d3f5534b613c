//! Applies the events of an attempt, from its reservation to its end.

use crewbus_protocol::{
    Fence, Name, Resource, RunId, TaskId, Timestamp,
    role::RoleLimits,
    task::{Attempt, AttemptOutcome, Submission, TaskState},
};
use crewbus_replica::Deadline;

use super::{Effects, MAX_HISTORY_ITEMS};
use crate::state::{
    Reservation, Tasks, Timer, WORK_AVAILABLE, entry::BlockingLease, push_bounded, timers::RESERVATION_TIMEOUT,
};

/// What a `TaskClaimed` event says about the attempt that it begins.
pub(super) struct NewClaim<'a> {
    pub fence: Fence,
    pub holder: &'a Name,
    pub run: Option<&'a RunId>,
    pub ttl_ms: u64,
    pub role_limits: Option<RoleLimits>,
    pub at: Timestamp,
}

impl Tasks {
    pub(super) fn on_reserved(&mut self, id: &TaskId, reservation: Reservation, effects: &mut Effects) {
        assert!(reservation.fence > self.last_fence, "fences only grow");
        self.last_fence = reservation.fence;
        self.edit(id, effects, |entry| {
            entry.reservation = Some(reservation);
            entry.blocking_lease = None;
        });
        effects.start_timer(Timer::Reservation(id.clone()), Deadline::After(RESERVATION_TIMEOUT));
    }

    /// `lease` is the holder and the resource of the lease that made the reservation fail, if one did.
    pub(super) fn on_unreserved(&mut self, id: &TaskId, lease: Option<(&Name, &Resource)>, effects: &mut Effects) {
        self.edit(id, effects, |entry| {
            let reservation = entry.reservation.take().expect("only a reserved task is unreserved");
            entry.blocking_lease = lease.map(|(holder, resource)| BlockingLease {
                holder: holder.clone(),
                resource: resource.clone(),
                request_key: reservation.request_key,
            });
        });
        effects.cancel_timer(Timer::Reservation(id.clone()));
    }

    pub(super) fn on_claimed(&mut self, id: &TaskId, claim: NewClaim, effects: &mut Effects) {
        self.last_fence = self.last_fence.max(claim.fence);
        self.edit(id, effects, |entry| {
            assert!(entry.task.holder.is_none(), "{id} was claimed twice");
            entry.reservation = None;
            entry.skipped_for = None;
            entry.blocking_lease = None;
            entry.kept_for = None;

            entry.run = claim.run.cloned();
            entry.claimed_at = Some(claim.at);
            entry.role_limits = claim.role_limits;
            *entry.authors.entry(claim.holder.clone()).or_default() += 1;

            let task = &mut entry.task;
            task.state = TaskState::Claimed;
            task.holder = Some(claim.holder.clone());
            task.fence = Some(claim.fence);
            task.ttl_ms = Some(claim.ttl_ms);
            task.attempts += 1;
        });

        effects.cancel_timer(Timer::Reservation(id.clone()));
        effects.start_timer(Timer::Claim(id.clone()), Deadline::after_ms(claim.ttl_ms));
        if let Some(timeout) = self.live[id].attempt_timeout() {
            effects.start_timer(Timer::AttemptTimeout(id.clone()), Deadline::After(timeout));
        }
    }

    pub(super) fn on_submitted(&mut self, id: &TaskId, submission: Submission, at: Timestamp, effects: &mut Effects) {
        if let Some(holder) = self.live[id].task.holder.clone() {
            self.end_streak_on_submission(&holder);
            self.last_progress_at.insert(holder, at);
        }
        self.edit(id, effects, |entry| {
            entry.submitted_at = Some(at);
            entry.task.summary.clone_from(&submission.summary);
            entry.task.tests = None;
            entry.task.submission = Some(submission);
            entry.task.state = TaskState::Verifying;
            entry.task.ttl_ms = None;
        });
        effects.cancel_timer(Timer::Claim(id.clone()));
    }

    /// This always leaves the task `ready` or `blocked`. If it is done or has failed, a further event says so.
    pub(super) fn on_attempt_ended(&mut self, id: &TaskId, attempt: &Attempt, at: Timestamp, effects: &mut Effects) {
        let passed = attempt.outcome == AttemptOutcome::Passed;
        if passed {
            self.end_streak_on_pass(&attempt.agent);
        }
        if let Some(verifier) = &attempt.verified_by {
            self.last_progress_at.insert(verifier.clone(), at);
        }

        self.edit(id, effects, |entry| {
            entry.run = None;
            entry.revoked_reason = None;
            entry.claimed_at = None;
            entry.submitted_at = None;
            entry.reviews.clear();

            let task = &mut entry.task;
            let summary = task.submission.take().and_then(|submission| submission.summary);
            task.result = if passed { summary } else { None };
            task.state = TaskState::Ready;
            task.holder = None;
            task.fence = None;
            task.ttl_ms = None;
            task.progress = None;
            task.profile = None;
            if !attempt.outcome.uses_an_attempt() {
                task.attempts = task.attempts.saturating_sub(1);
            }
            push_bounded(&mut task.history, attempt.clone(), MAX_HISTORY_ITEMS);
        });
        effects.cancel_timer(Timer::Claim(id.clone()));
    }

    pub(super) fn on_circuit_breaker_opened(
        &mut self,
        worker: &Name,
        refunded: &[TaskId],
        output: &str,
        effects: &mut Effects,
    ) {
        let streak = self.failure_streaks.get_mut(worker).expect("a failure is recorded before the breaker opens");
        streak.paused_for = Some(output.to_owned());

        for id in refunded {
            self.edit(id, effects, |entry| {
                let task = &mut entry.task;
                task.attempts = task.attempts.saturating_sub(1);
                if task.state == TaskState::Failed {
                    task.state = TaskState::Ready;
                }
            });
        }
    }

    pub(super) fn on_circuit_breaker_reset(&mut self, worker: &Name, effects: &mut Effects) {
        self.failure_streaks.remove(worker);
        self.consecutive_failures.remove(worker);
        effects.wake_waiters(WORK_AVAILABLE);
    }
}
