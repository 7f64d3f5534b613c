//! Stopping and restarting a task from outside its attempt: blockers, questions, cancellation and deadlines.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Refusal, Role, ServiceName, TaskId,
    between::Tell,
    delegation::{Block, Cancel, Event, Reopen, Unblock},
    limits,
    task::Outcome,
};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    tasks::Entry,
    views::task_reply,
};

/// Only those who have a part in a task may make it wait.
pub(crate) fn may_steer(entry: &Entry, cx: Cx) -> Result<(), Refusal> {
    let (task, me) = (&entry.task, cx.me());
    let involved = task.delegator == *me
        || match entry.grant() {
            // A former holder must not end its successor's attempt.
            Some((holder, _)) => holder == me,
            None => task.to.as_ref() == Some(me) || entry.authors.contains(me),
        };
    if involved || cx.has_role(Role::Judge) || cx.has_role(Role::Chief) {
        return Ok(());
    }
    Err(Code::Forbidden
        .because(format!("{me} has no part in {}; claim it first, or write to {}", task.id, task.delegator)))
}

fn only_from_escalation(cx: &Cx) -> Result<(), Refusal> {
    match cx.asked_by {
        Some(ServiceName::Escalation) => Ok(()),
        _ => Err(Refusal::invalid(
            "escalation_id",
            "only the escalation service sets this; escalate with a task_id instead",
        )),
    }
}

impl Tasks {
    pub(crate) fn block(&self, Block { id, blocked_by, escalation_id }: &Block, cx: Cx) -> Decided {
        let entry = self.unfinished(id, &cx.finished, Code::TaskFinished)?;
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
            > limits::BLOCKERS
        {
            return Err(
                Code::TooLarge.because(format!("a task has at most {} blockers; split it up", limits::BLOCKERS))
            );
        }
        self.refuse_cycle(&BTreeMap::from([(id.clone(), awaited.clone())]))?;
        let blocked_by = Vec::from_iter(awaited);
        let why = match (escalation_id, blocked_by.first()) {
            (Some(_), _) => "it waits for the Chief's decision".to_owned(),
            (None, Some(blocker)) => format!("it waits for {blocker}"),
            (None, None) => return task_reply(id), // All of them are done already.
        };
        cx.record(Event::TaskBlocked { task_id: id.clone(), blocked_by, escalation_id: *escalation_id });
        end_attempt(entry, Ending::new(Outcome::Blocked, why), cx);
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

    pub(crate) fn cancel(&self, Cancel { id, reason }: &Cancel, cx: Cx) -> Decided {
        let entry = self.unfinished(id, &cx.finished, Code::TaskFinished)?;
        let delegator = &entry.task.delegator;
        if delegator != cx.me() && !cx.has_role(Role::Chief) {
            return Err(Code::Forbidden
                .because(format!("only the Chief or its delegator, {delegator}, may cancel {id}; write to them")));
        }
        end_attempt(entry, Ending::new(Outcome::Canceled, reason.clone().unwrap_or_default()), cx);
        for escalation_id in entry.task.questions.iter().copied() {
            cx.tell(ServiceName::Escalation, Tell::Withdraw { escalation_id });
        }
        cx.record(Event::TaskCanceled { task_id: id.clone(), reason: reason.clone() });
        task_reply(id)
    }

    pub(crate) fn reopen(&self, Reopen { id }: &Reopen, cx: Cx) -> Decided {
        let Entry { task, stranded_by, .. } = self.unfinished(id, &cx.finished, Code::TaskFinished)?;
        if !task.state.is_open() || task.deferred || !stranded_by.is_empty() {
            cx.record(Event::TaskReopened { task_id: id.clone(), dropped: stranded_by.iter().cloned().collect() });
        }
        task_reply(id)
    }

    pub(crate) fn abandon(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.running_deadline().is_some()) {
            end_attempt(entry, Ending::new(Outcome::Canceled, "the task's time ran out"), cx);
            cx.record_for(&entry.task.delegator, Event::TaskAbandoned { task_id: id.clone() });
        }
    }
}
