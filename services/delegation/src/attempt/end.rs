//! Ends an attempt. Every rule that ends one, for whatever reason, does it through [`end_attempt`].

use crewbus_protocol::{
    Name, ServiceName,
    delegation::Event,
    limits,
    mail::MessageType,
    service_message::ServiceMessage,
    task::{Attempt, AttemptOutcome, Commit, Task},
};

use crate::{
    Context,
    common::{delegator::notify_delegator, text::truncate_task_text},
    state::Entry,
};

/// How an attempt is to end.
pub(crate) struct Ending {
    pub outcome: AttemptOutcome,
    /// The reason for a failure, or the evidence for a verdict.
    pub output: String,
    /// The work so far. If it is absent, the submission's commit is recorded.
    pub commit: Option<Commit>,
    pub verified_by: Option<Name>,
    pub retry: Retry,
}

/// Whether a task is tried again after an attempt has failed, been rejected or been lost.
#[derive(Clone, Copy)]
pub(crate) enum Retry {
    IfAttemptsLeft,
    /// The worker has just died. That uses no attempt, but a task may be what kills its workers, so it has a limit too.
    UnlessWorkersKeepDying,
    /// The fault is the worker's, and not the task's.
    Always,
    /// Another attempt would be useless or harmful.
    Never,
}

impl Ending {
    pub fn new(outcome: AttemptOutcome, output: impl AsRef<str>) -> Self {
        let output = truncate_task_text(output.as_ref());
        Self { outcome, output, commit: None, verified_by: None, retry: Retry::IfAttemptsLeft }
    }

    pub fn with_commit(self, commit: Option<Commit>) -> Self {
        Self { commit, ..self }
    }

    pub fn with_verifier(self, verifier: &Name) -> Self {
        Self { verified_by: Some(verifier.clone()), ..self }
    }

    pub fn with_retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }
}

/// Ends the task's attempt or reservation, if it has one, and releases its files. The task fails if that was its last
/// attempt.
pub(crate) fn end_attempt(entry: &Entry, ending: Ending, cx: &mut Context) {
    cancel_reservation(entry, cx);
    let task = &entry.task;
    let Some(holder) = &task.holder else { return };
    let Some(fence) = task.fence else { return };

    let failure_reason = if is_last_attempt(entry, holder, &ending) { Some(ending.output.clone()) } else { None };
    let submission = task.submission.as_ref();
    let attempt = Attempt {
        agent: holder.clone(),
        fence,
        outcome: ending.outcome,
        output: ending.output,
        commit: ending.commit.or_else(|| submission?.commit.clone()),
        verified_by: ending.verified_by,
        evidence: submission.and_then(|submission| submission.evidence.clone()),
        profile: task.profile.clone(),
        ended_at: cx.now.wall,
    };
    cx.record_for(holder, Event::TaskAttemptEnded { task_id: task.id.clone(), attempt });

    if !task.files.is_empty() {
        cx.send_message(ServiceName::Lease, ServiceMessage::ReleaseFiles { task_id: task.id.clone() });
    }
    if let Some(reason) = failure_reason {
        fail_task(task, holder, &reason, cx);
    }
}

fn is_last_attempt(entry: &Entry, holder: &Name, ending: &Ending) -> bool {
    if !matches!(ending.outcome, AttemptOutcome::Failed | AttemptOutcome::Rejected | AttemptOutcome::Lost) {
        return false;
    }
    let task = &entry.task;
    let lost_workers = task.lost_workers.unwrap_or(0);
    let has_used_all_iterations = entry.has_used_all_iterations(holder, entry.role_limits);
    match ending.retry {
        Retry::Always => false,
        Retry::Never => true,
        Retry::UnlessWorkersKeepDying => lost_workers + 1 >= limits::MAX_LOST_WORKERS || has_used_all_iterations,
        Retry::IfAttemptsLeft => {
            let role_limit = entry.role_limits.and_then(|limits| limits.max_failures);
            let max_attempts = role_limit.unwrap_or(u32::MAX).min(limits::MAX_ATTEMPTS);
            task.charged_attempts() >= max_attempts
                || lost_workers >= limits::MAX_LOST_WORKERS
                || has_used_all_iterations
        }
    }
}

/// Marks the task as `failed`, under the name of the agent that last tried it, and tells its delegator.
pub(crate) fn fail_task(task: &Task, agent: &Name, reason: &str, cx: &mut Context) {
    cx.record_for(agent, Event::TaskFailed { task_id: task.id.clone() });
    notify_delegator(task, MessageType::TaskFailed, "has failed, and waits for the Chief", reason, cx);
}

/// Gives up the task's reservation, if it has one. The pending claim is then decided again, and may find other work.
pub(crate) fn cancel_reservation(entry: &Entry, cx: &mut Context) {
    let Some(reservation) = &entry.reservation else { return };
    let task_id = entry.task.id.clone();
    cx.send_message(ServiceName::Lease, ServiceMessage::ReleaseFiles { task_id: task_id.clone() });
    cx.record_for(&reservation.holder, Event::TaskUnreserved { task_id, holder: None, resource: None });
    cx.retry_pending(&reservation.request_key);
}
