//! Verdicts on submissions, and what a judge adds to one afterwards.

use crewbus_protocol::{
    Code, Refusal, Role, TaskId,
    delegation::{Event, ReportNewTests, RequestReview, Verify},
    limits,
    mail::MessageType,
    review::NoteKind,
    task::{AttemptOutcome, Commit, Merge, Submission},
    verification::TestEvidence,
};

use super::isolation::require_review_began;
use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{
        delegator::{is_delegated, notify_delegator},
        hold::{Hold, hold_submission},
        notes::record_note,
        replies::task_reply,
        text::truncate_task_text,
    },
    state::{Entry, Stack, Tasks},
};

impl Tasks {
    pub(crate) fn verify(&self, request: &Verify, cx: &mut Context) -> Decided {
        let Verify { id, fence, passed, evidence, merge, tests, concern } = request;
        self.require_caller_is_no_author(id, cx)?;
        let (entry, submission) = self.require_submission(id, *fence, cx)?;
        if *passed {
            require_may_pass(entry, submission, request, cx)?;
        }
        let merge = merge.as_ref().map(|merge| self.place_on_stack(entry, merge, cx)).transpose()?;

        if !passed {
            if let Some(concern) = *concern {
                cx.record(Event::TaskConcernRaised { task_id: id.clone(), concern });
            }
            let ending = Ending::new(AttemptOutcome::Rejected, evidence).with_verifier(cx.caller_name());
            self.end_failed_attempt(entry, ending, cx);
        } else if submission.commit.is_some() && merge.is_none() {
            // A commit is not done until a judge has merged it, so this pass is only an approval.
            record_note(&entry.task, NoteKind::Approval, evidence, cx);
            let by = cx.caller_name().clone();
            cx.record(Event::TaskApproved { task_id: id.clone(), by, evidence: evidence.clone() });
        } else {
            if let Some(tests) = tests.clone().filter(|_| merge.is_some()) {
                cx.record(Event::TaskTestsRecorded { task_id: id.clone(), stack: None, tests });
            }
            self.complete_task(entry, submission, evidence, merge, cx)?;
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

    /// Returns the merge with its stack's branch filled in. It refuses one that does not come from a judge, or that was
    /// not made on the current head of the task's own stack.
    fn place_on_stack(&self, entry: &Entry, merge: &Merge, cx: &Context) -> Result<Merge, Refusal> {
        if !cx.caller_has_role(Role::Judge) {
            return Err(Code::Forbidden.because("only a judge merges; pass it without `merge`, and a judge will"));
        }
        let task = &entry.task;
        if let Some(triage) = self.blocking_triage(task, Some(&merge.repository)) {
            return Err(Code::StaleFence.because(format!("the base is red, so nothing is merged before {triage}")));
        }

        // Until a repository has a stack, its work collects as it did before there were stacks, and is converted later.
        let Some(stack_id) = self.stack_id(&merge.repository, task.base.as_ref()) else {
            require_same_head(self.old_heads.get(&merge.repository).unwrap_or(&merge.base), merge)?;
            return Ok(Merge { branch: None, ..merge.clone() });
        };
        let is_other_stack = merge.branch.as_ref().is_some_and(|branch| *branch != stack_id.base)
            || task.repository.as_ref().is_some_and(|repository| *repository != merge.repository);
        let stack = self.stack(&stack_id).filter(|_| !is_other_stack);
        let Some(Stack { head: Some(head), tasks, .. }) = stack else {
            let message = format!("{} is for {}, so it must be checked on that stack", task.id, stack_id.base);
            return Err(Code::StaleFence.because(message));
        };
        require_same_head(head, merge)?;
        if tasks.len() >= limits::MAX_STACK_TASKS {
            let message = format!("{} has {} unshipped tasks; ship them first", stack_id.base, tasks.len());
            return Err(Code::TooLarge.because(message));
        }
        Ok(Merge { branch: Some(stack_id.base), ..merge.clone() })
    }

    fn complete_task(
        &self,
        entry: &Entry,
        submission: &Submission,
        evidence: &str,
        merge: Option<Merge>,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let task = &entry.task;
        if is_delegated(task) {
            let what_happened = format!("is done, verified by {}", cx.caller_name());
            let details = submission.summary.as_deref().unwrap_or(evidence);
            notify_delegator(task, MessageType::TaskComplete, &what_happened, details, cx);
        }

        let ending = Ending::new(AttemptOutcome::Passed, evidence).with_verifier(cx.caller_name());
        end_attempt(entry, ending, cx);
        let author = task.holder.as_ref().expect("a submission has an author");
        cx.record_for(author, Event::TaskDone { task_id: task.id.clone(), merge });
        self.finish_maintenance(task, cx)
    }

    pub(crate) fn request_review(&self, request: &RequestReview, cx: &mut Context) -> Decided {
        let RequestReview { id, fence, reason, for_chief, concern } = request;
        let (entry, submission) = self.require_submission(id, *fence, cx)?;
        let reason = truncate_task_text(reason);

        let is_repeat = submission.needs_review.as_ref() == Some(&reason);
        if !is_repeat {
            hold_submission(&entry.task, Hold { reason, for_chief: *for_chief, concern: *concern }, cx);
        }
        task_reply(id)
    }

    pub(crate) fn report_new_tests(&self, request: &ReportNewTests, cx: &mut Context) -> Decided {
        let id = &request.id;
        let task = self.find_task(id, &cx.archive)?;
        let new_names = request.tests.iter().map(|test| &test.name);
        let is_same_list = |known: &&TestEvidence| known.new.iter().map(|test| &test.name).eq(new_names.clone());
        let Some((stack, known)) = self.stack_with(&task).zip(task.tests.as_ref().filter(is_same_list)) else {
            return Err(Code::StaleFence.because(format!("{id} has left its stack, or has other tests now")));
        };
        let tests = TestEvidence { new: request.tests.clone(), ..known.clone() };
        cx.record(Event::TaskTestsRecorded { task_id: id.clone(), stack: Some(stack), tests });
        task_reply(id)
    }
}

fn require_same_head(head: &Commit, merge: &Merge) -> Result<(), Refusal> {
    if *head == merge.base {
        return Ok(());
    }
    let message = format!("the head of the stack has moved to {}; build on that and check again", head.short());
    Err(Code::StaleFence.because(message).with_detail("head", head))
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
        let message = format!("only the Chief may pass {0}; `crewbus why {0}` says why", entry.task.id);
        return Err(Code::Forbidden.because(message));
    }
    Ok(())
}
