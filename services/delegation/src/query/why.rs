//! Explains what a task is waiting for, and names the command that would move it on.

use crewbus_protocol::{
    Name, Role, TaskId,
    delegation::Reasons,
    format_duration,
    review::NoteKind,
    task::{Inquiry, ShippingState, Submission, Task, TaskState},
    text_tail,
};
use crewbus_replica::{Crew, Reply};

use crate::{
    Context, Decided,
    claim::is_worker_that_may_not_commit,
    state::{Entry, FileConflict, Tasks, Timer},
};

/// How many of a task's blockers get a reason of their own. The rest are only counted.
const MAX_BLOCKERS_EXPLAINED: usize = 20;
const MAX_QUESTION_CHARS: usize = 200;

impl Tasks {
    pub(crate) fn why(&self, id: &TaskId, cx: &Context) -> Decided {
        let reasons = match self.live.get(id) {
            Some(entry) => self.explain_unfinished(entry, cx),
            None => vec![explain_finished(&self.find_task(id, &cx.archive)?)],
        };
        Reply::success(&Reasons { reasons }).into()
    }

    fn explain_unfinished(&self, entry: &Entry, cx: &Context) -> Vec<String> {
        let task = &entry.task;
        let mut reasons = Vec::new();
        if let Some(reason) = stuck_reason(entry) {
            reasons.push(with_reopen_or_cancel_hint(&reason, &task.id));
        }
        if task.deferred {
            let was_stopped = task.notes.iter().any(|note| note.kind == NoteKind::Stop);
            let reason = if was_stopped { "the Chief has stopped it" } else { "it was imported as deferred" };
            reasons.push(with_reopen_or_cancel_hint(reason, &task.id));
        }
        if self.is_base_missing(task.repository.as_ref(), task.base.as_ref()) {
            reasons.push("its branch is gone, and the Chief is asked what to do; see `crewbus escalations`".to_owned());
        } else if let Some(reason) = self.explain_state(entry, cx) {
            reasons.push(reason);
        }
        if let Some(check) = task.check.as_ref().filter(|_| self.names_missing_check(task)) {
            let remedy = format!("commit it, or name another with `crewbus task edit {} --check NAME`", task.id);
            reasons.push(format!("the committed settings have no check named {check}; {remedy}"));
        }
        if let Some(budget) = &task.over_budget {
            reasons.push(explain_budget(budget));
        }
        for escalation_id in &task.questions {
            reasons.push(format!("it waits for the Chief's decision on {escalation_id}; see `crewbus escalations`"));
        }

        let blockers = task.waits_for.iter().filter_map(|id| self.live.get(id));
        for blocker in blockers.take(MAX_BLOCKERS_EXPLAINED) {
            reasons.push(explain_blocker(&blocker.task, &task.id));
        }
        if task.waits_for.len() > MAX_BLOCKERS_EXPLAINED {
            reasons.push(format!("it waits for {} more", task.waits_for.len() - MAX_BLOCKERS_EXPLAINED));
        }
        reasons
    }

    /// What happens next to a task that is submitted, claimed or ready.
    fn explain_state(&self, entry: &Entry, cx: &Context) -> Option<String> {
        if let Some(submission) = &entry.task.submission {
            Some(self.explain_submitted(&entry.task, submission))
        } else if let Some(grant) = entry.grant() {
            Some(explain_claimed(entry, grant.holder, cx))
        } else if entry.task.state == TaskState::Ready {
            Some(self.explain_ready(entry, cx))
        } else {
            None
        }
    }

    fn explain_submitted(&self, task: &Task, submission: &Submission) -> String {
        let id = &task.id;
        if let Some(reason) = &submission.needs_review {
            let mut text = format!("it waits for a verdict, because {}", describe_hold(reason, submission));
            text += &format!("; give one with `crewbus task verify {id} --pass --evidence TEXT`, or --fail");
            if submission.summary.is_some() {
                text += &format!(", or answer with `crewbus task reply {id} TEXT`");
            }
            text
        } else if let Some(triage) = self.blocking_triage(task, None) {
            format!("it is submitted, but the base is red, so the queue is held until {triage} mends that")
        } else if let Some(approver) = &submission.approved_by {
            format!("{approver} approved it, and it waits for `crewbus judge` to merge it")
        } else {
            "it is submitted, and waits for `crewbus judge` to check it".to_owned()
        }
    }

    /// Why nobody has claimed a ready task. It gives the first reason that applies.
    fn explain_ready(&self, entry: &Entry, cx: &Context) -> String {
        let crew = cx.crew;
        let task = &entry.task;
        if let Some(conflict) = self.file_conflicts(&task.files).next() {
            return explain_conflict(conflict);
        }
        if let Some(to) = &task.to
            && let Some(reason) = explain_stopped_agent(to, crew)
        {
            return reason;
        }
        if let Some(budget) = crew.exceeded_budget(task.to.as_ref().unwrap_or(&Name::crew())) {
            return explain_budget(budget);
        }
        if let Some(reason) = explain_required_definition(task, crew) {
            return reason;
        }
        if self.are_all_circuits_open(crew) {
            return "every worker is paused for failing; see `crewbus escalations`".to_owned();
        }
        if entry.queue_key().is_some_and(|key| !self.has_eligible_agent(&key, crew)) {
            let needs = entry.describe_needs();
            return format!(
                "it needs {needs}, and no agent that may take it can do that; see `crewbus work --capability`"
            );
        }
        explain_tier(entry, cx).unwrap_or_else(|| self.explain_wait_for_worker(entry, crew))
    }

    fn explain_wait_for_worker(&self, entry: &Entry, crew: &Crew) -> String {
        // A worker that is idle in another repository does not take it.
        let place = match self.target_of(&entry.task).filter(|_| self.stacks.len() > 1) {
            Some(target) => format!(" in {}", target.repository_label()),
            None => String::new(),
        };
        if let Some(to) = &entry.task.to {
            match self.require_available(to, crew) {
                Ok(()) => format!("it is ready, and waits for {to} to claim it{place}: `crewbus work {to} -- COMMAND`"),
                Err(refusal) => refusal.message,
            }
        } else if let Some(author) = &entry.kept_for {
            format!("it was returned to {author}, and goes to anyone if {author} stays busy")
        } else if !entry.task.needs.is_empty() {
            let needs = entry.describe_needs();
            format!("it is ready, and waits for a free worker{place} with {needs}; see `crewbus work --capability`")
        } else if self.index.by_holder.is_empty() {
            format!("it is ready, and waits for a worker{place}: `crewbus work NAME -- COMMAND`")
        } else {
            format!("it is ready, and waits for a worker{place} to be free; `crewbus work NAME -- COMMAND` adds one")
        }
    }
}

/// Why the task cannot move until the Chief or its delegator acts, if that is so.
pub(super) fn stuck_reason(entry: &Entry) -> Option<String> {
    let task = &entry.task;
    if task.state == TaskState::Failed {
        let last_error = task.history.last().and_then(|attempt| attempt.output.lines().next()).unwrap_or_default();
        return Some(format!("it {}; the last time, {last_error}", entry.describe_failure()));
    }
    if task.state == TaskState::Abandoned {
        return Some("its time ran out with no result".to_owned());
    }
    if let Some(assumption_id) = task.held_by.first() {
        return Some(format!("it rests on the assumption {assumption_id}, which has failed"));
    }
    if let Some(blocker) = entry.canceled_blockers.first() {
        return Some(format!("it waits for {blocker}, which was canceled or reverted"));
    }

    let Inquiry { asked_by, question, .. } = task.open_inquiry()?;
    let Task { id, delegator, .. } = task;
    let question = last_words_on_one_line(question);
    Some(format!("{asked_by} asks {delegator} {question:?}, which `crewbus task reply {id} TEXT` answers"))
}

fn with_reopen_or_cancel_hint(reason: &str, id: &TaskId) -> String {
    format!("{reason}; `crewbus task reopen {id}` lets it go on, and `crewbus task cancel {id}` drops it")
}

fn explain_finished(task: &Task) -> String {
    let state = task.state;
    let verifier = task.history.last().and_then(|attempt| attempt.verified_by.as_ref());
    let outcome = match verifier {
        Some(name) if state == TaskState::Done => format!("it is {state}, verified by {name}"),
        _ => format!("it is {state}"),
    };
    let next_step = match task.shipping {
        Some(ShippingState::Unshipped) => "waits for `crewbus ship`",
        Some(ShippingState::HandedOver) => "waits to land, since the ship command has run on it",
        Some(ShippingState::Rework) => "goes back to a worker once a judge has checked its stack without it",
        Some(ShippingState::TakenOut) => "has been taken out again",
        Some(ShippingState::Shipped) | None => "waits for nothing",
    };
    format!("{outcome}, and {next_step}")
}

fn explain_claimed(entry: &Entry, holder: &Name, cx: &Context) -> String {
    if entry.reservation.is_some() {
        return format!("{holder} is claiming it, and waits for the lease on its files");
    }

    let time_left = cx.time_left(&Timer::Claim(entry.task.id.clone())).unwrap_or_default();
    let time_left = format_duration(time_left);
    if entry.revoked_reason.is_some() {
        return format!("{holder} lost its claim but may still be writing, so it is ready again in {time_left}");
    }
    let attempt = entry.task.attempts;
    format!("{holder} is working on it (attempt {attempt}); the claim ends in {time_left} unless renewed")
}

fn explain_blocker(blocker: &Task, waiting_id: &TaskId) -> String {
    let Task { id, state, title, .. } = blocker;
    let relation = if blocker.parents.contains(waiting_id) { "its child " } else { "" };
    let with_holder = blocker.holder.as_ref().map(|holder| format!(", with {holder}")).unwrap_or_default();
    let hint = if state.is_open() { String::new() } else { format!("; see `crewbus why {id}`") };
    format!("it waits for {relation}{id} ({state}{with_holder}): {title}{hint}")
}

fn explain_budget(budget: &str) -> String {
    format!("a budget is spent: {budget}; see `crewbus budget list`")
}

fn explain_conflict(conflict: FileConflict) -> String {
    let FileConflict { resource, holder, held_for } = conflict;
    match held_for {
        Some(other_task) => format!("it needs {resource}, which {other_task} has until its verdict"),
        None => format!("it needs {resource}, which is leased to {holder}"),
    }
}

/// Why the agent that a task is for may not work at all, if that is so.
fn explain_stopped_agent(to: &Name, crew: &Crew) -> Option<String> {
    if crew.is_quarantined(to) {
        return Some(format!("it is for {to}, who is quarantined; `crewbus agent release {to}` ends that"));
    }
    if crew.is_paused(to) {
        return Some(format!("it is for {to}, who is paused; `crewbus agent resume {to}` ends that"));
    }
    let refusal = crew.liveness(to).require_working(to).err()?;
    Some(refusal.message)
}

/// What the task asks of an agent's definition, if that may be what it waits for.
fn explain_required_definition(task: &Task, crew: &Crew) -> Option<String> {
    match (&task.to, &task.scope) {
        (None, Some(scope)) if task.needs.is_empty() => {
            Some(format!("it is ready, and waits for a worker whose definition reaches {scope}"))
        }
        (Some(to), _) if !task.files.is_empty() && !crew.rights(to).permissions.can_commit_to_repo => {
            Some(format!("it names files, and the definition of {to} lacks canCommitToRepo"))
        }
        (Some(to), _) if !task.accepts_report() && is_worker_that_may_not_commit(to, crew) => Some(format!(
            "it is for {to}, whose definition lacks canCommitToRepo; if you want only a report, run `crewbus task edit \
             {} --check none`",
            task.id
        )),
        (None, None) if !task.accepts_report() && has_only_workers_that_may_not_commit(crew) => {
            Some("it needs a commit, and the definition of each running worker lacks canCommitToRepo".to_owned())
        }
        _ => None,
    }
}

/// Names the worker for which another is leaving the task, if there is one.
fn explain_tier(entry: &Entry, cx: &Context) -> Option<String> {
    let key = entry.queue_key()?;
    let mut running = cx.memory.preferred_workers.iter().filter(|(name, _)| cx.crew.is_running(name));
    let worker = running.find_map(|(_, preferred)| key.left_to(preferred, cx.crew))?;
    let reason = format!("it is ready, and waits for {worker}, whose tier goes first for this task");
    Some(match cx.crew.exceeded_budget(worker) {
        Some(budget) => format!("{reason}; {}", explain_budget(budget)),
        None => reason,
    })
}

fn has_only_workers_that_may_not_commit(crew: &Crew) -> bool {
    let is_running_worker = |name: &&Name| crew.is_running(name) && crew.has_role(name, Role::Agent);
    let mut workers = crew.agent_names().filter(is_running_worker).peekable();
    workers.peek().is_some() && workers.all(|name| is_worker_that_may_not_commit(name, crew))
}

/// The first line of the reason for which a submission is held, and the end of its author's words.
pub(super) fn describe_hold(reason: &str, submission: &Submission) -> String {
    let headline = reason.lines().next().unwrap_or_default();
    let Some(summary) = &submission.summary else { return headline.to_owned() };
    format!("{headline} (“{}”)", last_words_on_one_line(summary))
}

fn last_words_on_one_line(message: &str) -> String {
    Vec::from_iter(text_tail(message, MAX_QUESTION_CHARS).split_whitespace()).join(" ")
}
