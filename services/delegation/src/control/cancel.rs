//! Ends a task that has no result: someone cancels it, or its deadline passes.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName, TaskId,
    delegation::{Cancel, Event},
    mail::{MessageType, Payload, PayloadOption},
    review::NoteKind,
    service_message::ServiceMessage,
    task::{AttemptOutcome, Task},
};
use serde_json::json;

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt},
    common::{delegator::notify_delegator, notes::record_note, permissions::require_seen_attempt, replies::task_reply},
    state::{Entry, Tasks},
};

/// How many stranded tasks one mail names.
const MAX_STRANDED_LISTED: usize = 50;

impl Tasks {
    pub(crate) fn cancel(&self, request: &Cancel, cx: &mut Context) -> Decided {
        let entry = self.require_unfinished(&request.id, &cx.archive, Code::TaskFinished)?;
        require_seen_attempt(&entry.task, request.fence)?;
        let entries = if request.dependents { self.with_dependents(&[entry]) } else { vec![entry] };
        for entry in &entries {
            require_may_cancel(&entry.task, cx)?;
        }

        if let Some(reason) = &request.reason {
            record_note(&entry.task, NoteKind::Cancel, reason, cx);
        }
        cancel_tasks(&entries, request.reason.as_deref(), cx);
        if !request.dependents {
            self.ask_delegators_of_stranded_tasks(&entry.task, cx);
        }
        task_reply(&request.id)
    }

    /// Sends one mail to each agent that has added tasks which wait for the canceled one, and asks it what to do with
    /// them. The Chief is asked through an alarm instead.
    fn ask_delegators_of_stranded_tasks(&self, canceled: &Task, cx: &mut Context) {
        let mut stranded_by_delegator: BTreeMap<&Name, Vec<&TaskId>> = BTreeMap::new();
        for id in self.index.dependents_of(&canceled.id) {
            if !canceled.parents.contains(id) {
                let delegator = &self.live[id].task.delegator;
                stranded_by_delegator.entry(delegator).or_default().push(id);
            }
        }

        for (delegator, mut stranded) in stranded_by_delegator {
            if cx.crew.has_role(delegator, Role::Chief) {
                continue;
            }
            stranded.truncate(MAX_STRANDED_LISTED);
            let about = format!("stranded by {}", canceled.id);
            cx.send_mail(delegator, &about, MessageType::BlockerDetected, stranded_payload(&canceled.id, &stranded));
        }
    }

    /// Abandons a task whose deadline has passed with no result.
    pub(crate) fn abandon(&self, id: &TaskId, cx: &mut Context) {
        let Some(entry) = self.live.get(id) else { return };
        if entry.active_deadline().is_none() {
            return;
        }

        let task = &entry.task;
        end_attempt(entry, Ending::new(AttemptOutcome::Canceled, "the task's time ran out"), cx);
        cx.record_for(&task.delegator, Event::TaskAbandoned { task_id: id.clone() });
        notify_delegator(task, MessageType::TaskFailed, "was abandoned, with no result in its time", "", cx);
    }
}

/// Cancels each task, ends its attempt, and withdraws the escalations that it waits for.
pub(crate) fn cancel_tasks(entries: &[&Entry], reason: Option<&str>, cx: &mut Context) {
    let reason_text = reason.unwrap_or_default();
    for entry in entries {
        let task = &entry.task;
        end_attempt(entry, Ending::new(AttemptOutcome::Canceled, reason_text), cx);
        for &escalation_id in &task.questions {
            cx.send_message(ServiceName::Escalation, ServiceMessage::WithdrawEscalation { escalation_id });
        }
        if task.over_budget.is_some() {
            cx.send_message(ServiceName::Usage, ServiceMessage::StoppedTaskCanceled { task_id: task.id.clone() });
        }
        notify_delegator(task, MessageType::TaskFailed, "was canceled", reason_text, cx);
        cx.record(Event::TaskCanceled { task_id: task.id.clone(), reason: reason.map(str::to_owned) });
    }
}

fn require_may_cancel(task: &Task, cx: &Context) -> Result<(), Refusal> {
    let Task { id, delegator, .. } = task;
    if delegator == cx.caller_name() || cx.caller_has_role(Role::Chief) {
        return Ok(());
    }
    let message = format!("only the Chief or its delegator, {delegator}, may cancel {id}; write to them");
    Err(Code::Forbidden.because(message))
}

fn stranded_payload(canceled: &TaskId, stranded: &[&TaskId]) -> Payload {
    let names: Vec<&str> = stranded.iter().map(|id| id.as_str()).collect();
    let summary = format!("{canceled} was canceled, and {} waited for it.", names.join(", "));
    let options = vec![
        mail_option("Go on without it: crewbus task reopen ID"),
        mail_option("Do without: crewbus task cancel ID"),
    ];
    Payload {
        options: Some(options),
        requires_decision: Some(true),
        ..Payload::with_summary(summary, json!({ "task_ids": stranded }))
    }
}

fn mail_option(description: &str) -> PayloadOption {
    PayloadOption { description: Some(description.to_owned()), ..PayloadOption::default() }
}
