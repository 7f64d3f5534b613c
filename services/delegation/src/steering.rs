//! Stopping and restarting a task from outside its attempt: blockers, questions, cancellation and deadlines.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Refusal, Role, ServiceName, TaskId,
    delegation::{Block, Cancel, Event, Reopen, Unblock},
    limits,
    mail::{MessageType, Payload, PayloadOption},
    service_message::ServiceMessage,
    task::{AttemptOutcome, Task},
};
use serde_json::json;

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt, quoted},
    delegating::report,
    tasks::Entry,
    views::task_reply,
};

const STRANDED_LISTED: usize = 50;

/// Only those who have a part in a task may make it wait.
pub(crate) fn may_steer(entry: &Entry, cx: Cx) -> Result<(), Refusal> {
    let (task, me) = (&entry.task, cx.caller_name());
    let involved = task.delegator == *me
        || match entry.grant() {
            // A former holder must not end its successor's attempt.
            Some((holder, _)) => holder == me,
            None => task.to.as_ref() == Some(me) || entry.authors.contains_key(me),
        };
    if involved || cx.caller_has_role(Role::Judge) || cx.caller_has_role(Role::Chief) {
        return Ok(());
    }
    Err(Code::Forbidden
        .because(format!("{me} has no part in {}; claim it first, or write to {}", task.id, task.delegator)))
}

fn only_from_escalation(cx: &Cx) -> Result<(), Refusal> {
    match cx.forwarded_by {
        Some(ServiceName::Escalation) => Ok(()),
        _ => Err(Refusal::invalid(
            "escalation_id",
            "only the escalation service sets this; escalate with a task_id instead",
        )),
    }
}

impl Tasks {
    pub(crate) fn block(&self, Block { id, blocked_by, escalation_id }: &Block, cx: Cx) -> Decided {
        let entry = self.unfinished(id, &cx.archive, Code::TaskFinished)?;
        may_steer(entry, cx)?;
        match escalation_id {
            Some(_) => only_from_escalation(&cx)?,
            None if blocked_by.is_empty() => return Err(Refusal::invalid("blocked_by", "name a task to wait for")),
            None => {}
        }
        let mut awaited = BTreeSet::new();
        for blocker in blocked_by {
            awaited.extend(self.is_awaited(blocker, &cx)?.then(|| blocker.clone()));
        }
        if entry.task.after.len().max(entry.task.waits_for.len()) + entry.task.questions.len() + awaited.len()
            > limits::MAX_BLOCKERS
        {
            return Err(
                Code::TooLarge.because(format!("a task has at most {} blockers; split it up", limits::MAX_BLOCKERS))
            );
        }
        self.refuse_cycle(&BTreeMap::from([(id.clone(), &awaited | &entry.task.waits_for)]))?;
        let blocked_by = Vec::from_iter(awaited);
        let why = match (escalation_id, blocked_by.first()) {
            (Some(_), _) => "it waits for the Chief's decision".to_owned(),
            (None, Some(blocker)) => format!("it waits for {blocker}"),
            (None, None) => return task_reply(id), // All of them are done already.
        };
        cx.record(Event::TaskBlocked { task_id: id.clone(), blocked_by, escalation_id: *escalation_id });
        end_attempt(entry, Ending::new(AttemptOutcome::Blocked, why), cx);
        task_reply(id)
    }

    pub(crate) fn unblock(&self, Unblock { id, escalation_id, answer }: &Unblock, cx: Cx) -> Decided {
        only_from_escalation(&cx)?;
        if self.live.get(id).is_some_and(|entry| entry.task.questions.contains(escalation_id)) {
            cx.record(Event::TaskAnswered {
                task_id: id.clone(),
                escalation_id: *escalation_id,
                answer: answer.clone(),
            });
        }
        task_reply(id)
    }

    pub(crate) fn cancel(&self, Cancel { id, reason, dependents }: &Cancel, cx: Cx) -> Decided {
        let entry = self.unfinished(id, &cx.archive, Code::TaskFinished)?;
        let entries = if *dependents { self.with_dependents(&[entry]) } else { vec![entry] };
        if let Some(Entry { task, .. }) =
            entries.iter().find(|entry| entry.task.delegator != *cx.caller_name() && !cx.caller_has_role(Role::Chief))
        {
            let message =
                format!("only the Chief or its delegator, {}, may cancel {}; write to them", task.delegator, task.id);
            return Err(Code::Forbidden.because(message));
        }
        self.cancel_all(&entries, reason.as_deref(), cx);
        if !*dependents {
            self.ask_owners(&entry.task, cx);
        }
        task_reply(id)
    }

    pub(crate) fn cancel_all(&self, entries: &[&Entry], reason: Option<&str>, cx: Cx) {
        for entry @ Entry { task, .. } in entries {
            end_attempt(entry, Ending::new(AttemptOutcome::Canceled, reason.unwrap_or_default()), cx);
            for escalation_id in task.questions.iter().copied() {
                cx.send_message(ServiceName::Escalation, ServiceMessage::WithdrawEscalation { escalation_id });
            }
            report(task, MessageType::TaskFailed, "was canceled", reason.unwrap_or_default(), cx);
            cx.record(Event::TaskCanceled { task_id: task.id.clone(), reason: reason.map(str::to_owned) });
        }
    }

    /// Gives each agent whose tasks waited for a canceled one a single choice. The Chief's own get an escalation.
    fn ask_owners(&self, canceled: &Task, cx: Cx) {
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for id in
            self.index.dependents.get(&canceled.id).into_iter().flatten().filter(|id| !canceled.parents.contains(id))
        {
            owners.entry(&self.live[id].task.delegator).or_default().push(id);
        }
        owners.retain(|owner, _| !cx.crew.has_role(owner, Role::Chief));
        for (owner, mut ids) in owners {
            ids.truncate(STRANDED_LISTED);
            let named = ids.iter().map(|id| id.as_str()).collect::<Vec<_>>().join(", ");
            let option = |description: &str| PayloadOption {
                description: Some(description.to_owned()),
                ..PayloadOption::default()
            };
            let options =
                vec![option("Go on without it: crewbus task reopen ID"), option("Do without: crewbus task cancel ID")];
            let payload = Payload::with_summary(
                format!("{} was canceled, and {named} waited for it.", canceled.id),
                json!({ "task_ids": ids }),
            );
            let payload = Payload { options: Some(options), requires_decision: Some(true), ..payload };
            cx.send_mail(owner, &format!("stranded by {}", canceled.id), MessageType::BlockerDetected, payload);
        }
    }

    pub(crate) fn reopen(&self, Reopen { id, answer, restart }: &Reopen, cx: Cx) -> Decided {
        let entry @ Entry { task, stranded_by, .. } = self.unfinished(id, &cx.archive, Code::TaskFinished)?;
        let is_stopped = !task.state.is_open() || task.deferred || !task.held_by.is_empty();
        if !cx.caller_has_role(Role::Chief)
            && (is_stopped || task.delegator != *cx.caller_name() || answer.is_some() || *restart)
        {
            return Err(Code::Forbidden.because(format!("only the Chief may reopen {id}; ask with `crewbus escalate`")));
        }
        if task.open_inquiry().is_some() {
            let note = answer.as_ref().and_then(|answer| answer.note.as_deref()).filter(|note| !note.is_empty());
            let answer = quoted(note.unwrap_or("There is no answer; use your own judgement."));
            cx.record(Event::TaskReplied { task_id: id.clone(), by: cx.caller_name().clone(), answer });
        }
        if *restart {
            end_attempt(entry, Ending::new(AttemptOutcome::Released, "the Chief asked for another try"), cx);
        }
        if is_stopped || !stranded_by.is_empty() || *restart {
            let (dropped, answer) = (stranded_by.iter().cloned().collect(), answer.clone());
            cx.record(Event::TaskReopened { task_id: id.clone(), dropped, answer });
        }
        task_reply(id)
    }

    pub(crate) fn abandon(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.running_deadline().is_some()) {
            end_attempt(entry, Ending::new(AttemptOutcome::Canceled, "the task's time ran out"), cx);
            cx.record_for(&entry.task.delegator, Event::TaskAbandoned { task_id: id.clone() });
            report(&entry.task, MessageType::TaskFailed, "was abandoned, with no result in its time", "", cx);
        }
    }
}
