//! The alarm for a crew that has unfinished tasks but cannot move any of them. It names the most urgent task whose cause
//! no other alarm or escalation covers.

use chrono::TimeDelta;
use crewbus_protocol::{
    Fence, Role,
    escalation::{Action, Choice, EscalationType, Situation},
    task::{Inquiry, Submission, Task, TaskState},
    text_tail, truncate_to_json_bytes,
    verification::Concern,
};
use crewbus_replica::Crew;

use super::{
    Alarm, Scan,
    wording::{MAX_QUOTE_BYTES, cancel_option, describe_impact, id_and_title, leave_option, verdict_options},
};
use crate::{
    claim::is_worker_that_may_not_commit,
    state::{Entry, Tasks},
};

/// How long a stall must last before it is raised.
const STALL_DELAY: TimeDelta = TimeDelta::seconds(20);
/// The same, if an agent delegated the task and could end the stall itself.
const STALL_DELAY_FOR_AGENTS_TASK: TimeDelta = TimeDelta::minutes(10);

/// Why a task cannot move, and the options that would move it.
struct StallCause {
    description: String,
    remedies: Vec<Choice>,
}

impl Scan<'_, '_> {
    pub(super) fn find_stall(&mut self) {
        let tasks = self.tasks;
        let crew = self.cx.crew;
        if !is_stalled(tasks, crew) {
            return;
        }
        let Some((entry, cause)) = most_urgent_cause(tasks, crew) else { return };

        let task = &entry.task;
        let waits_for_an_agent = !crew.has_role(&task.delegator, Role::Chief) && task.state != TaskState::Ready;
        let delay = if waits_for_an_agent { STALL_DELAY_FOR_AGENTS_TASK } else { STALL_DELAY };
        let topic = format!("stalled {} {}", task.id, entry.state_version);
        if self.note_lasting_problem(&topic, delay) {
            self.raise(topic, stall_alarm(tasks, entry, cause));
        }
    }
}

/// Whether nothing is under way, and nothing could start or be judged.
fn is_stalled(tasks: &Tasks, crew: &Crew) -> bool {
    let index = &tasks.index;
    let is_work_under_way = index.count_by_state.count(&TaskState::Claimed) > 0 || !index.reserved.is_empty();
    // A lease that belongs to no task ends by itself.
    if is_work_under_way || !index.blocked_by_lease.is_empty() {
        return false;
    }

    let can_be_judged =
        |entry: &Entry| entry.review_reason().is_none() && tasks.blocking_triage(&entry.task, None).is_none();
    if tasks.in_state(TaskState::Verifying).any(can_be_judged) {
        return false;
    }

    let mut queues = index.ready_queues.iter();
    !queues.any(|(key, queue)| tasks.has_eligible_agent(key, crew) && tasks.has_startable_task(queue))
}

fn most_urgent_cause<'a>(tasks: &'a Tasks, crew: &Crew) -> Option<(&'a Entry, StallCause)> {
    let mut candidates: Vec<&Entry> = tasks.live.values().filter(|entry| may_cause_stall(entry)).collect();
    candidates.sort_by_key(|entry| entry.urgency());
    for entry in candidates {
        if let Some(cause) = stall_cause(tasks, entry, crew) {
            return Some((entry, cause));
        }
    }
    None
}

/// A task that only waits for other unfinished tasks is not itself the cause.
fn may_cause_stall(entry: &Entry) -> bool {
    let task = &entry.task;
    if task.state == TaskState::Blocked {
        return task.deferred || !entry.canceled_blockers.is_empty() || task.open_inquiry().is_some();
    }
    task.state.is_open()
}

/// What stops this task, unless another alarm covers that.
fn stall_cause(tasks: &Tasks, entry: &Entry, crew: &Crew) -> Option<StallCause> {
    let task = &entry.task;
    if let Some(submission) = &task.submission {
        // These have alarms of their own.
        if submission.for_chief || tasks.names_missing_check(task) {
            return None;
        }
        if let Some(reason) = &submission.needs_review
            && let Some(fence) = task.fence
        {
            return Some(missing_verdict(task, submission, fence, reason));
        }
    }
    if task.state == TaskState::Ready {
        return missing_agent(tasks, entry, crew);
    }

    let delegator = &task.delegator;
    if !entry.canceled_blockers.is_empty() && !crew.has_role(delegator, Role::Chief) {
        return Some(StallCause {
            description: format!("What it waited for was canceled, and {delegator} has not said what to do."),
            remedies: vec![reopen_option(task, "proceed", "Go on without that")],
        });
    }
    if let Some(Inquiry { asked_by, question, .. }) = task.open_inquiry() {
        return Some(StallCause {
            description: format!("{asked_by} asks {delegator}: {question}"),
            remedies: vec![reopen_option(task, "answer", "Go on, with your note as the answer")],
        });
    }
    if task.deferred && tasks.index.has_dependents(&task.id) {
        return Some(StallCause {
            description: "It was set aside.".to_owned(),
            remedies: vec![reopen_option(task, "start", "Start it now")],
        });
    }
    None
}

fn missing_verdict(task: &Task, submission: &Submission, fence: Fence, reason: &str) -> StallCause {
    let reason = truncate_to_json_bytes(reason, MAX_QUOTE_BYTES);
    let mut description = format!("It waits for a verdict, because {reason}.");
    if let Some(summary) = &submission.summary {
        description.push_str(" Its author says: ");
        description.push_str(text_tail(summary, MAX_QUOTE_BYTES));
    }

    let accept = format!("Pass it; `crewbus task show {}` has the result", task.id);
    let mut remedies = verdict_options(&task.id, fence, &accept, "Nothing else has checked it");
    if submission.commit.is_none() || submission.held_for.contains(&Concern::Unfinished) {
        remedies.push(reopen_option(task, "answer", "Have it go on, with your note as the answer"));
    }
    StallCause { description, remedies }
}

/// The cause for a ready task, if no agent can take it.
fn missing_agent(tasks: &Tasks, entry: &Entry, crew: &Crew) -> Option<StallCause> {
    let task = &entry.task;
    let description = match &task.to {
        // A worker that is paused for failing has an alarm of its own.
        Some(to) if tasks.is_circuit_open(to) => return None,
        Some(to) if crew.is_paused(to) => format!("It is for {to}, who is paused."),
        _ if tasks.has_eligible_agent(&entry.queue_key()?, crew) => return None,
        Some(to) if is_worker_that_may_not_commit(to, crew) => format!("It is for {to}, who may not commit."),
        _ => format!("No agent can do all of: {}.", entry.describe_needs()),
    };

    let reassign = Choice::new("reassign", "Let any agent take it", "It may be done less well")
        .with_actions([Action::Reassign { task_id: task.id.clone(), to: None }]);
    Some(StallCause { description, remedies: vec![reassign] })
}

fn reopen_option(task: &Task, label: &str, description: &str) -> Choice {
    Choice::new(label, description, "The work goes on").with_actions([Action::Retry { task_id: task.id.clone() }])
}

fn stall_alarm(tasks: &Tasks, entry: &Entry, cause: StallCause) -> Alarm {
    let task = &entry.task;
    let situation = Situation {
        summary: format!("Nothing can move. {} comes first.", id_and_title(task)),
        impact: describe_impact(tasks, &[entry]),
        root_cause: Some(cause.description),
        ..Situation::default()
    };

    let mut options = cause.remedies;
    options.push(cancel_option([&task.id]));
    options.push(leave_option());
    Alarm {
        kind: EscalationType::PrioritizationDecision,
        situation,
        options,
        recommendation: format!("look at it with `crewbus task show {}`", task.id),
        affects: vec![task.id.clone()],
    }
}
