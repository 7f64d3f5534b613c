//! Records that one agent has given a task to another, and keeps the task's delegator informed by mail.

use crewbus_protocol::{
    Name,
    delegation::Event,
    mail::{MessageType, Payload},
    shorten,
    task::Task,
};
use serde_json::json;

use crate::Context;

const MAX_TITLE_CHARS: usize = 200;
const MAX_DETAILS_CHARS: usize = 2_000;

/// The criteria that a delegation's record gives for a task that has none.
const DEFAULT_CRITERIA: &str = "Someone who did not work on it verifies it.";

/// Records an `agent_delegation` event, unless an agent gives the task to itself. The event's TTL is the time until the
/// task's deadline, or `fallback_ttl_ms` if it has none.
pub(crate) fn record_delegation(task: &Task, from: &Name, to: &Name, fallback_ttl_ms: u64, cx: &mut Context) {
    if from == to {
        return;
    }

    let ttl_ms = match task.deadline {
        Some(deadline) => (deadline - cx.now.wall).num_milliseconds().max(0) as u64,
        None => fallback_ttl_ms,
    };
    let mut chain = task.chain.clone();
    if chain.last() != Some(to) {
        chain.push(to.clone());
    }
    let event = Event::AgentDelegation {
        task_id: task.id.clone(),
        from_agent_id: from.clone(),
        to_agent_id: to.clone(),
        task: task.title.clone(),
        criteria: task.criteria.clone().unwrap_or_else(|| DEFAULT_CRITERIA.to_owned()),
        ttl_ms,
        context: task.context.clone().unwrap_or_default(),
        chain,
        origin: task.origin.clone(),
    };
    cx.record_for(from, event);
}

/// Whether the delegator expects the task's result, and did not just put it on the board. That is so if the task is for
/// a named agent, or if an agent added it for some capability or as a part of its own work.
pub(crate) fn is_delegated(task: &Task) -> bool {
    if task.to.is_some() {
        return true;
    }
    !task.delegator.is_chief() && (!task.needs.is_empty() || task.origin.is_some())
}

/// Mails the delegator about its task. In the summary, `what_happened` follows the task's id. It is also a part of the
/// mail's id.
pub(crate) fn notify_delegator(
    task: &Task,
    message_type: MessageType,
    what_happened: &str,
    details: &str,
    cx: &mut Context,
) {
    if !delegator_wants_mail(task, cx) {
        return;
    }

    let summary = format!("{} {what_happened}: {}", task.id, shorten(&task.title, MAX_TITLE_CHARS));
    let details = Some(shorten(details, MAX_DETAILS_CHARS)).filter(|text| !text.is_empty());
    let payload = Payload { details, ..Payload::with_summary(summary, json!({ "task_id": task.id })) };
    let about = format!("{} {:?} {what_happened}", task.id, task.fence);
    cx.send_mail(&task.delegator, &about, message_type, payload);
}

/// An agent may give the verdict on a task that it delegated, so it is told when one is needed.
pub(crate) fn ask_delegator_for_verdict(task: &Task, reason: &str, cx: &mut Context) {
    if is_delegated(task) && !task.delegator.is_chief() {
        notify_delegator(task, MessageType::VerificationRequest, "waits for your verdict", reason, cx);
    }
}

fn delegator_wants_mail(task: &Task, cx: &Context) -> bool {
    let delegator = &task.delegator;
    // The caller knows what it has done, and a guest has no inbox.
    if delegator == cx.caller_name() || cx.crew.is_guest(delegator) || task.read_only {
        return false;
    }
    // The Chief follows the tasks that name no agent with `crewbus brief`.
    !delegator.is_chief() || task.to.is_some()
}
