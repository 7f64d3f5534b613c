//! Verdicts on submissions, and a judge's request that someone else give one.

use crewbus_protocol::{
    Code, Refusal, Role, TaskId,
    delegation::{Event, RequestReview, Verify},
    mail::MessageType,
    task::{AttemptOutcome, Merge, Submission},
};

use super::isolation::require_review_began;
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{
        delegator::{ask_delegator_for_verdict, is_delegated, notify_delegator},
        replies::task_reply,
        text::truncate_task_text,
    },
    state::{Entry, Tasks},
};

impl Tasks {
    pub(crate) fn verify(&self, request: &Verify, cx: &mut Context) -> Decided {
        let Verify { id, fence, passed, evidence, merge } = request;
        self.require_caller_is_no_author(id, cx)?;
        let (entry, submission) = self.require_submission(id, *fence, cx)?;
        if *passed {
            require_may_pass(entry, submission, request, cx)?;
        }
        if let Some(merge) = merge {
            self.require_may_merge(entry, merge, cx)?;
        }

        if !passed {
            let ending = Ending::new(AttemptOutcome::Rejected, evidence).with_verifier(cx.caller_name());
            self.end_failed_attempt(entry, ending, cx);
        } else if submission.commit.is_some() && merge.is_none() {
            // A commit is not done until a judge has merged it, so this pass is only an approval.
            let by = cx.caller_name().clone();
            cx.record(Event::TaskApproved { task_id: id.clone(), by, evidence: evidence.clone() });
        } else {
            self.complete_task(entry, submission, request, cx)?;
        }
        task_reply(id)
    }

    /// Refuses a caller that has ever held an attempt at the task. The same goes for whoever acts for the caller.
    fn require_caller_is_no_author(&self, id: &TaskId, cx: &Context) -> Result<(), Refusal> {
        let Some(entry) = self.live.get(id) else { return Ok(()) };
        let mut names = [cx.caller_name()].into_iter().chain(&cx.caller.acted_by);
        if let Some(author) = names.find(|name| entry.authors.contains_key(name)) {
            let message = format!("{author} worked on {id}, so someone else must verify it");
            return Err(Code::SelfVerification.because(message));
        }
        Ok(())
    }

    fn require_may_merge(&self, entry: &Entry, merge: &Merge, cx: &Context) -> Result<(), Refusal> {
        self.require_merge_on_head(merge, cx)?;
        if let Some(triage) = self.blocking_triage(&entry.task, Some(&merge.repository)) {
            return Err(Code::StaleFence.because(format!("the base is red, so nothing is merged before {triage}")));
        }
        Ok(())
    }

    fn complete_task(
        &self,
        entry: &Entry,
        submission: &Submission,
        verdict: &Verify,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let task = &entry.task;
        if is_delegated(task) {
            let what_happened = format!("is done, verified by {}", cx.caller_name());
            let details = submission.summary.as_deref().unwrap_or(&verdict.evidence);
            notify_delegator(task, MessageType::TaskComplete, &what_happened, details, cx);
        }

        let ending = Ending::new(AttemptOutcome::Passed, &verdict.evidence).with_verifier(cx.caller_name());
        end_attempt(entry, ending, cx);
        let author = task.holder.as_ref().expect("a submission has an author");
        cx.record_for(author, Event::TaskDone { task_id: task.id.clone(), merge: verdict.merge.clone() });
        self.finish_maintenance(task, cx)
    }

    pub(crate) fn request_review(&self, request: &RequestReview, cx: &mut Context) -> Decided {
        let RequestReview { id, fence, reason, for_chief } = request;
        let (entry, submission) = self.require_submission(id, *fence, cx)?;
        let reason = truncate_task_text(reason);

        let is_repeat = submission.needs_review.as_ref() == Some(&reason);
        if !is_repeat {
            if !for_chief {
                ask_delegator_for_verdict(&entry.task, &reason, cx);
            }
            cx.record(Event::TaskReferred { task_id: id.clone(), reason, for_chief: *for_chief });
        }
        task_reply(id)
    }
}

/// The checks that apply to a pass, and not to a rejection.
fn require_may_pass(entry: &Entry, submission: &Submission, verdict: &Verify, cx: &Context) -> Result<(), Refusal> {
    let caller = cx.caller_name();
    cx.crew.liveness(caller).require_working(caller)?;

    // A judge only merges what someone else has approved, and so need not review it.
    let is_approved = submission.approved_by.is_some();
    if !is_approved {
        require_review_began(entry, cx)?;
    }

    let merges_approved_work = is_approved && verdict.merge.is_some();
    if submission.for_chief && !merges_approved_work && !cx.caller_has_role(Role::Chief) {
        let message = format!("{} changes a protected path, so only the Chief may pass it", entry.task.id);
        return Err(Code::Forbidden.because(message));
    }
    Ok(())
}
