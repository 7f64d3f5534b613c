//! The requests by which the holder of a claim keeps it, submits its work, or ends the attempt.

use crewbus_protocol::{
    Code, Fence, Refusal, TaskId,
    delegation::{
        Event, Fail, GiveUp, HarnessBlocked, Progress, RecordProfile, Release, Renew, Renewed, SetupFailed, Submit,
    },
    last_words::reason_to_doubt,
    limits,
    task::{AttemptOutcome, BeforeAndAfter, NO_COMMIT_REASON, TaskState},
    truncate_to_json_bytes,
    verification::Concern,
};
use crewbus_replica::{Deadline, Reply};

use super::end::{Ending, Retry, end_attempt};
use crate::{
    Context, Decided,
    common::{
        hold::{Hold, hold_submission},
        permissions::require_may_commit,
        replies::task_reply,
        text::truncate_task_text,
    },
    state::{Entry, Tasks, Timer},
};

/// The limit for each half of the evidence for a fix, so that a task with ten attempts still fits in a reply.
const MAX_EVIDENCE_BYTES: usize = 4 * limits::KIB;

impl Tasks {
    /// The task, if the caller has a claim on it that has not been revoked. With a fence, it must be that claim.
    pub(super) fn require_claim(&self, id: &TaskId, fence: Option<Fence>, cx: &Context) -> Result<&Entry, Refusal> {
        let entry = self.require_unfinished(id, &cx.archive, Code::StaleFence)?;
        let task = &entry.task;
        let state = task.state;
        let fence_matches = fence.is_none() || fence == task.fence;
        let is_holder = task.holder.as_ref() == Some(cx.caller_name()) && fence_matches;
        if is_holder && state == TaskState::Claimed && entry.revoked_reason.is_none() {
            return Ok(entry);
        }

        let message = match &entry.revoked_reason {
            Some(reason) if is_holder => format!("your claim on {id} was revoked, since {reason}; stop working on it"),
            _ => {
                let with_holder = task.holder.as_ref().map(|holder| format!(", with {holder}")).unwrap_or_default();
                format!(
                    "you have no live claim on {id} (it is {state}{with_holder}); leave it, or claim it when it is ready"
                )
            }
        };
        Err(Code::StaleFence.because(message).with_detail("state", state))
    }

    /// A renewal records nothing. It only restarts the leader's countdown.
    pub(crate) fn renew(&self, request: &Renew, cx: &mut Context) -> Decided {
        let Renew { id, fence } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        let ttl_ms = entry.task.ttl_ms.expect("a claim has a TTL");
        cx.effects().start_timer(Timer::Claim(id.clone()), Deadline::after_ms(ttl_ms));
        Reply::success(&Renewed { id: id.clone(), fence: *fence, ttl_ms }).into()
    }

    /// The agent has its worker's token. If it could change the profile, it could pass its verdict on to another prompt.
    pub(crate) fn record_profile(&self, request: &RecordProfile, cx: &mut Context) -> Decided {
        let RecordProfile { id, fence, profile } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        match &entry.task.profile {
            None => {
                cx.record(Event::TaskProfileRecorded { task_id: id.clone(), fence: *fence, profile: profile.clone() })
            }
            Some(recorded) if recorded == profile => {}
            Some(_) => return Err(Code::AlreadyDecided.because(format!("this attempt at {id} has a profile already"))),
        }
        task_reply(id)
    }

    pub(crate) fn progress(&self, request: &Progress, cx: &mut Context) -> Decided {
        let Progress { id, note } = request;
        self.require_claim(id, None, cx)?;
        cx.record(Event::TaskProgress { task_id: id.clone(), note: truncate_task_text(note) });
        task_reply(id)
    }

    pub(crate) fn submit(&self, request: &Submit, cx: &mut Context) -> Decided {
        let Submit { id, fence, commit, summary, evidence } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        require_may_submit(entry, request, cx)?;

        cx.record(Event::TaskSubmitted {
            task_id: id.clone(),
            fence: *fence,
            commit: commit.clone(),
            summary: summary.as_deref().map(truncate_task_text),
            evidence: evidence.as_ref().map(truncate_evidence),
        });
        // A judge may be isolated from the author's words, so they are read here.
        let doubt = summary.as_deref().and_then(reason_to_doubt).filter(|_| !cx.caller_name().is_chief());
        if let Some(reason) = doubt.or(commit.is_none().then_some(NO_COMMIT_REASON)) {
            let concern = doubt.map(|_| Concern::Unfinished);
            hold_submission(&entry.task, Hold { reason: reason.to_owned(), for_chief: false, concern }, cx);
        }
        task_reply(id)
    }

    pub(crate) fn fail(&self, request: &Fail, cx: &mut Context) -> Decided {
        let Fail { id, fence, reason, commit } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        self.end_failed_attempt(entry, Ending::new(AttemptOutcome::Failed, reason).with_commit(commit.clone()), cx);
        task_reply(id)
    }

    /// Fails the task for good. The circuit breaker does not count this, because it would give the task its attempts
    /// back when it opened.
    pub(crate) fn give_up(&self, request: &GiveUp, cx: &mut Context) -> Decided {
        let GiveUp { id, fence, reason } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        if entry.task.to.as_ref() != Some(cx.caller_name()) && entry.task.needs.is_empty() {
            return Err(Code::Forbidden.because(format!("{id} is for anyone, so another may yet do it; use `fail`")));
        }
        end_attempt(entry, Ending::new(AttemptOutcome::Failed, reason).with_retry(Retry::Never), cx);
        task_reply(id)
    }

    pub(crate) fn setup_failed(&self, request: &SetupFailed, cx: &mut Context) -> Decided {
        let SetupFailed { id, fence, reason } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        self.end_failed_attempt(entry, Ending::new(AttemptOutcome::SetupFailed, reason), cx);
        task_reply(id)
    }

    pub(crate) fn harness_blocked(&self, request: &HarnessBlocked, cx: &mut Context) -> Decided {
        let HarnessBlocked { id, fence, reason, commit } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        let ending = Ending::new(AttemptOutcome::HarnessBlocked, reason).with_commit(commit.clone());
        self.end_failed_attempt(entry, ending, cx);
        task_reply(id)
    }

    pub(crate) fn release(&self, request: &Release, cx: &mut Context) -> Decided {
        let Release { id, fence, reason, commit } = request;
        let entry = self.require_claim(id, Some(*fence), cx)?;
        let reason = reason.as_deref().unwrap_or_default();
        end_attempt(entry, Ending::new(AttemptOutcome::Released, reason).with_commit(commit.clone()), cx);
        task_reply(id)
    }
}

fn require_may_submit(entry: &Entry, request: &Submit, cx: &Context) -> Result<(), Refusal> {
    let id = &request.id;
    // Any other new blocker would have ended the attempt, so a claimed task can only wait for its children.
    if let Some(child) = entry.task.waits_for.first() {
        return Err(Code::TaskBlocked.because(format!(
            "{id} waits for its child {child}; hand it back with `crewbus task release {id}`, and it will be \
             ready when they are done"
        )));
    }
    if request.commit.is_some() {
        require_may_commit(&entry.task, cx)?;
    }

    let needs_evidence = entry.role_limits.is_some_and(|limits| limits.before_and_after);
    if needs_evidence && request.evidence.is_none() {
        return Err(Refusal::invalid(
            "evidence",
            "your role must show the check before and after a fix; give --check-before and --check-after",
        ));
    }
    Ok(())
}

fn truncate_evidence(evidence: &BeforeAndAfter) -> BeforeAndAfter {
    BeforeAndAfter {
        before: truncate_to_json_bytes(&evidence.before, MAX_EVIDENCE_BYTES),
        after: truncate_to_json_bytes(&evidence.after, MAX_EVIDENCE_BYTES),
    }
}
