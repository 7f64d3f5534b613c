//! A judge in its role sees a submission and its criteria, and nothing of how it was made. It takes no task, and it
//! may pass only what has passed its deterministic checks.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, TaskId, Timestamp,
    delegation::{BeginReview, Event, Request, TaskReply},
    pluralize,
    task::{Submission, Task},
};
use crewbus_replica::Reply;
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Tasks, attempts::quoted, tasks::Entry, views::task_reply};

/// One judge's examinations of the current submission.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Examinations {
    pub count: u32,
    pub last: Timestamp,
}

fn artifact(task: Task) -> Task {
    let submission = task.submission.map(|submission| Submission { summary: None, evidence: None, ..submission });
    Task {
        context: None,
        progress: None,
        history: Vec::new(),
        inquiries: Vec::new(),
        origin: None,
        result: None,
        submission,
        ..task
    }
}

/// Refuses a pass that the caller's role does not allow yet, or any longer.
pub(crate) fn may_pass(entry: &Entry, cx: &Cx) -> Result<(), Refusal> {
    let Some(terms) = cx.crew.role_limits(cx.caller_name()).filter(|terms| terms.isolated) else { return Ok(()) };
    let id = &entry.task.id;
    // Someone else has passed it, and the judge only merges.
    if entry.task.submission.as_ref().is_some_and(|submission| submission.approved_by.is_some()) {
        return Ok(());
    }
    let Some(examined) = entry.examinations.get(cx.caller_name()) else {
        return Err(
            Code::Forbidden.because(format!("the deterministic checks of {id} come first; report them with `examine`"))
        );
    };
    match terms.timeout_seconds.filter(|limit| cx.now.wall - examined.last > TimeDelta::seconds((*limit).into())) {
        Some(limit) => {
            Err(Code::StaleFence.because(format!("a verdict on {id} was due within {limit} s; examine it again")))
        }
        None => Ok(()),
    }
}

impl Tasks {
    pub(crate) fn decide_in_isolation(&self, request: &Request, cx: Cx) -> Decided {
        let id: TaskId = match request {
            Request::WatchBoard(_)
            | Request::ReportShipped(_)
            | Request::Triage(_)
            | Request::FollowBase(_)
            | Request::ReportFlakyCheck(_) => {
                return self.dispatch(request, cx);
            }
            Request::ReturnToAuthor(request) => request.id.clone(),
            Request::Show(request) => request.id.clone(),
            Request::BeginReview(request) => request.id.clone(),
            Request::Verify(request) => request.id.clone(),
            Request::RequestReview(request) => request.id.clone(),
            Request::Block(request) if request.escalation_id.is_some() => request.id.clone(),
            _ => {
                return Err(
                    Code::Forbidden.because("a judge only judges: it may show a task, give a verdict, or escalate")
                );
            }
        };
        self.dispatch(request, cx)?;
        Reply::from_state(move |tasks: &Self, finished| {
            Ok(TaskReply { task: artifact(tasks.lookup(&id, finished)?), overlaps: Vec::new() })
        })
        .into()
    }

    pub(crate) fn examine(&self, BeginReview { id, fence, checks }: &BeginReview, cx: Cx) -> Decided {
        let (entry, _) = self.submission(id, *fence, &cx)?;
        let used = entry.examinations.get(cx.caller_name()).map_or(0, |examined| examined.count);
        if cx
            .crew
            .role_limits(cx.caller_name())
            .and_then(|terms| terms.max_iterations)
            .is_some_and(|limit| used >= limit)
        {
            let message = format!("the judge reached no verdict in {}", pluralize(used as usize, "iteration"));
            return Err(Code::BudgetExceeded.because(message));
        }
        cx.record(Event::TaskExamined { task_id: id.clone(), by: cx.caller_name().clone(), checks: quoted(checks) });
        task_reply(id)
    }
}
