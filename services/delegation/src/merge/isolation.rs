//! The limits on a judge whose role is *isolated*.
//!
//! Such a judge sees a submission and its criteria, but nothing of how the work was done, so that the author cannot
//! sway it. It takes no tasks. It may pass a submission only after reporting that the deterministic checks have passed.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    delegation::{BeginReview, Event, Request, TaskReply},
    pluralize,
    task::Task,
};
use crewbus_replica::Reply;

use crate::{
    Context, Decided,
    common::{replies::task_reply, text::truncate_task_text},
    state::{Entry, Tasks},
};

/// How much an isolated judge may see of the reply to a request.
pub(crate) enum IsolatedAccess<'a> {
    /// The usual reply.
    Full,
    /// This task, without the parts that show how the work was done.
    Redacted(&'a TaskId),
}

impl<'a> IsolatedAccess<'a> {
    /// Refuses the requests that are not a part of judging.
    pub fn for_request(request: &'a Request) -> Result<Self, Refusal> {
        match request {
            Request::WatchBoard(_)
            | Request::ReportShipped(_)
            | Request::Triage(_)
            | Request::ShowStack(_)
            | Request::OpenStack(_)
            | Request::ConvertBranch(_)
            | Request::ReportLanded(_)
            | Request::ReportReplay(_)
            | Request::ReportStackProblem(_)
            | Request::ReportStrayCommit(_)
            | Request::ReportMissingChecks(_)
            | Request::ReportFlakyCheck(_) => Ok(Self::Full),
            Request::ReturnToAuthor(request) => Ok(Self::Redacted(&request.id)),
            Request::ReportNewTests(request) => Ok(Self::Redacted(&request.id)),
            Request::Show(request) => Ok(Self::Redacted(&request.id)),
            Request::BeginReview(request) => Ok(Self::Redacted(&request.id)),
            Request::Verify(request) => Ok(Self::Redacted(&request.id)),
            Request::RequestReview(request) => Ok(Self::Redacted(&request.id)),
            Request::Block(request) if request.escalation_id.is_some() => Ok(Self::Redacted(&request.id)),
            _ => Err(Code::Forbidden.because("a judge only judges: it may show a task, give a verdict, or escalate")),
        }
    }
}

pub(crate) fn redacted_task_reply(id: &TaskId) -> Decided {
    let id = id.clone();
    Reply::from_state(move |tasks: &Tasks, archive| {
        let mut task = tasks.find_task(&id, archive)?;
        redact(&mut task);
        Ok(TaskReply { task, overlaps: Vec::new() })
    })
    .into()
}

fn redact(task: &mut Task) {
    task.context = None;
    task.progress = None;
    task.profile = None;
    task.history.clear();
    task.inquiries.clear();
    task.notes.clear();
    task.origin = None;
    task.summary = None;
    task.result = None;
    if let Some(submission) = &mut task.submission {
        submission.summary = None;
        submission.evidence = None;
    }
}

/// Refuses an isolated judge that has not begun a review of the submission, or that began it too long ago.
pub(super) fn require_review_began(entry: &Entry, cx: &Context) -> Result<(), Refusal> {
    let judge = cx.caller_name();
    let Some(role_limits) = cx.crew.role_limits(judge).filter(|limits| limits.isolated) else { return Ok(()) };

    let id = &entry.task.id;
    let Some(reviews) = entry.reviews.get(judge) else {
        let message = format!("the deterministic checks of {id} come first; report them with `examine`");
        return Err(Code::Forbidden.because(message));
    };
    if let Some(seconds) = role_limits.timeout_seconds
        && cx.now.wall - reviews.last_began_at > TimeDelta::seconds(seconds.into())
    {
        return Err(Code::StaleFence.because(format!("a verdict on {id} was due within {seconds} s; examine it again")));
    }
    Ok(())
}

impl Tasks {
    pub(crate) fn begin_review(&self, request: &BeginReview, cx: &mut Context) -> Decided {
        let BeginReview { id, fence, checks } = request;
        let (entry, _) = self.require_submission(id, *fence, cx)?;
        let judge = cx.caller_name().clone();

        let review_count = entry.reviews.get(&judge).map_or(0, |reviews| reviews.count);
        let max_iterations = cx.crew.role_limits(&judge).and_then(|limits| limits.max_iterations);
        if max_iterations.is_some_and(|limit| review_count >= limit) {
            let message = format!("the judge reached no verdict in {}", pluralize(review_count as usize, "iteration"));
            return Err(Code::BudgetExceeded.because(message));
        }

        cx.record(Event::TaskExamined { task_id: id.clone(), by: judge, checks: truncate_task_text(checks) });
        task_reply(id)
    }
}
