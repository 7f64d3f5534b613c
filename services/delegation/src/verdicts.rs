//! Verdicts. The record of a passing one is the point at which a merge is committed.

use crewbus_protocol::{
    Code, Fence, Refusal, Role, TaskId,
    delegation::{Event, RequestReview, Verify},
    mail::MessageType,
    task::{AttemptOutcome, Merge, Submission, Task},
};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt, quoted},
    delegating::{is_delegated, report},
    isolation::may_pass,
    tasks::Entry,
    views::task_reply,
};

/// An agent that delegated the task may give the verdict, and so is told.
pub(crate) fn refer(task: &Task, reason: String, for_chief: bool, cx: Cx) {
    if is_delegated(task) && !for_chief && !task.delegator.is_chief() {
        report(task, MessageType::VerificationRequest, "waits for your verdict", &reason, cx);
    }
    cx.record(Event::TaskReferred { task_id: task.id.clone(), reason, for_chief });
}

impl Tasks {
    /// The submission with this fence, if the caller may pass judgement on it.
    pub(crate) fn submission(&self, id: &TaskId, fence: Fence, cx: &Cx) -> Result<(&Entry, &Submission), Refusal> {
        let entry = self.unfinished(id, &cx.archive, Code::StaleFence)?;
        let (task, me) = (&entry.task, cx.caller_name());
        if !(task.delegator == *me || cx.caller_has_role(Role::Judge) || cx.caller_has_role(Role::Chief)) {
            let delegator = &task.delegator;
            return Err(Code::Forbidden
                .because(format!("{id} is for a judge, the Chief or its delegator, {delegator}, to verify")));
        }
        let submission = task.submission.as_ref().filter(|_| task.fence == Some(fence)).ok_or_else(|| {
            let message = format!(
                "{id} is {}, and that attempt is not waiting for a verdict; see `crewbus task show {id}`",
                task.state
            );
            Code::StaleFence.because(message).with_detail("state", task.state)
        })?;
        Ok((entry, submission))
    }

    pub(crate) fn verify(&self, verify: &Verify, cx: Cx) -> Decided {
        let Verify { id, fence, passed, evidence, merge } = verify.clone();
        let has_worked = |name: &&_| self.live.get(&id).is_some_and(|entry| entry.authors.contains_key(*name));
        if let Some(author) = [cx.caller_name()].into_iter().chain(&cx.caller.acted_by).find(has_worked) {
            return Err(
                Code::SelfVerification.because(format!("{author} worked on {id}, so someone else must verify it"))
            );
        }
        let (entry, submission) = self.submission(&id, fence, &cx)?;
        if passed {
            cx.crew.liveness(cx.caller_name()).require_working(cx.caller_name())?;
            may_pass(entry, &cx)?;
        }
        if passed
            && submission.for_chief
            && !cx.caller_has_role(Role::Chief)
            && (merge.is_none() || submission.approved_by.is_none())
        {
            return Err(
                Code::Forbidden.because(format!("{id} changes a protected path, so only the Chief may pass it"))
            );
        }
        if let Some(merge) = &merge {
            self.check_merge(merge, &cx)?;
            if let Some(triage) = self.held_for(entry, Some(&merge.repository)) {
                return Err(Code::StaleFence.because(format!("the base is red, so nothing is merged before {triage}")));
            }
        }
        if passed && merge.is_none() && submission.commit.is_some() {
            cx.record(Event::TaskApproved { task_id: id.clone(), by: cx.caller_name().clone(), evidence });
            return task_reply(&id);
        }
        if passed && is_delegated(&entry.task) {
            report(
                &entry.task,
                MessageType::TaskComplete,
                &format!("is done, verified by {}", cx.caller_name()),
                submission.summary.as_deref().unwrap_or(&evidence),
                cx,
            );
        }
        let outcome = if passed { AttemptOutcome::Passed } else { AttemptOutcome::Rejected };
        let ending = Ending { verified_by: Some(cx.caller_name().clone()), ..Ending::new(outcome, evidence) };
        if passed {
            end_attempt(entry, ending, cx);
            let author = entry.task.holder.as_ref().expect("a submission has an author");
            cx.record_for(author, Event::TaskDone { task_id: id.clone(), merge });
            self.chore_is_done(&entry.task, cx)?;
        } else {
            self.end_badly(entry, ending, cx);
        }
        task_reply(&id)
    }

    pub(crate) fn check_merge(&self, merge: &Merge, cx: &Cx) -> Result<(), Refusal> {
        if !cx.caller_has_role(Role::Judge) {
            return Err(Code::Forbidden.because("only a judge merges; pass it without `merge`, and a judge will"));
        }
        match self.heads.get(&merge.repository) {
            Some(head) if *head != merge.base => {
                let message = format!("the integration head has moved to {}; merge and check again", head.short());
                Err(Code::StaleFence.because(message).with_detail("head", head))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn refer(&self, RequestReview { id, fence, reason, for_chief }: &RequestReview, cx: Cx) -> Decided {
        let (entry, submission) = self.submission(id, *fence, &cx)?;
        let reason = quoted(reason);
        if submission.needs_review.as_ref() != Some(&reason) {
            refer(&entry.task, reason, *for_chief, cx);
        }
        task_reply(id)
    }
}
