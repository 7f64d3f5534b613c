//! Work that one agent gives to another: its provenance, its limits, its record, and word of how it ended.

use std::cmp::Reverse;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Fence, Name, Priority, Refusal, Role,
    delegation::Event,
    limits,
    mail::{MessageType, Payload},
    shorten,
    task::{Origin, Task},
};
use serde_json::json;

use crate::{Cx, Tasks};

/// A task for a named agent is abandoned after this, unless it is given a time of its own.
const AGENTS_TTL: TimeDelta = TimeDelta::days(1);
const CHIEFS_TTL: TimeDelta = TimeDelta::days(7);

fn refuse_chain(chain: &[Name], to: Option<&Name>, problem: &str) -> Refusal {
    let chain: Vec<_> = chain.iter().chain(to).map(Name::as_str).collect();
    Code::DelegationCycle
        .because(format!("{problem}: {}; do it yourself, or ask with `crewbus escalate`", chain.join(" → ")))
        .with_detail("chain", chain)
}

/// Gives a task that is for a named agent a deadline, if it has none.
pub(crate) fn limit_time(task: &mut Task, cx: &Cx) {
    if task.deadline.is_none() && task.to.as_ref().is_some_and(|to| to != cx.caller_name()) {
        task.deadline = Some(cx.now.wall + if cx.caller_has_role(Role::Chief) { CHIEFS_TTL } else { AGENTS_TTL });
    }
}

/// `ttl_ms` serves if the task has no deadline.
pub(crate) fn record_delegation(task: &Task, from: &Name, to: &Name, ttl_ms: u64, cx: Cx) {
    let left = task.deadline.map(|deadline| (deadline - cx.now.wall).num_milliseconds().max(0) as u64);
    let mut chain = task.chain.clone();
    chain.extend((chain.last() != Some(to)).then(|| to.clone()));
    let event = Event::AgentDelegation {
        task_id: task.id.clone(),
        from_agent_id: from.clone(),
        to_agent_id: to.clone(),
        task: task.title.clone(),
        criteria: task.criteria.clone().unwrap_or_else(|| "Someone who did not work on it verifies it.".to_owned()),
        ttl_ms: left.unwrap_or(ttl_ms),
        context: task.context.clone().unwrap_or_default(),
        chain,
        origin: task.origin.clone(),
    };
    if from != to {
        cx.record_for(from, event);
    }
}

/// Whether its delegator meant it for someone in particular, or waits for it, rather than just putting it on the board.
pub(crate) fn is_delegated(task: &Task) -> bool {
    task.to.is_some() || !task.delegator.is_chief() && (!task.needs.is_empty() || task.origin.is_some())
}

/// Writes to the delegator, unless this is its own doing. The Chief has `brief` for tasks that name no agent.
pub(crate) fn report(task: &Task, message_type: MessageType, what: &str, details: &str, cx: Cx) {
    let has_inbox = task.delegator != *cx.caller_name() && !cx.crew.is_guest(&task.delegator);
    if has_inbox && !task.read_only && (!task.delegator.is_chief() || task.to.is_some()) {
        let summary = format!("{} {what}: {}", task.id, shorten(&task.title, 200));
        let details = Some(shorten(details, 2_000)).filter(|text| !text.is_empty());
        let payload = Payload { details, ..Payload::with_summary(summary, json!({ "task_id": task.id })) };
        cx.send_mail(&task.delegator, &format!("{} {:?} {what}", task.id, task.fence), message_type, payload);
    }
}

impl Tasks {
    /// What a new task is a part of: its parent, or else the task that the caller is working on. An agent cannot
    /// shed its chain by leaving the parent out.
    fn source(&self, task: &Task, cx: &Cx) -> Option<&Task> {
        let me = cx.caller_name();
        let held = self.index.by_holder.range((me.clone(), Fence(0))..=(me.clone(), Fence(u64::MAX))).rev();
        let working_on =
            held.filter_map(|(_, fence)| self.attempt(*fence)).filter(|entry| entry.task.submission.is_none());
        let parent = task.parents.first().and_then(|parent| self.live.get(parent));
        let sources = parent.into_iter().chain(working_on.take(usize::from(!cx.caller_has_role(Role::Chief))));
        sources.map(|entry| &entry.task).min_by_key(|source| Reverse(hops(source)))
    }

    /// Fills in a new task's chain, origin and deadline. What is passed on has no more standing than its source.
    pub(crate) fn trace(&self, task: &mut Task, cx: &Cx) -> Result<(), Refusal> {
        let (source, is_chief) = (self.source(task, cx), cx.caller_has_role(Role::Chief));
        task.chain = source.map(|source| source.chain.clone()).unwrap_or_default();
        task.chain.extend((task.chain.last() != Some(cx.caller_name())).then(|| cx.caller_name().clone()));
        task.origin = source.map(|Task { id, title, criteria, origin, .. }| {
            let criteria = criteria.as_deref().map(|criteria| shorten(criteria, limits::MAX_SHORT_TEXT_CHARS));
            let origin =
                origin.clone().unwrap_or(Origin { task_id: id.clone(), title: title.clone(), criteria, hops: 0 });
            Origin { hops: origin.hops + u32::from(!is_chief), ..origin }
        });
        task.trace = task.trace.take().or(source.and_then(|source| source.trace.clone()));
        let to = task.to.clone().filter(|to| to != cx.caller_name());
        limit_time(task, cx);
        if !is_chief {
            if to.is_some() {
                cx.require_may_start()?;
            }
            if to.as_ref().is_some_and(|to| !to.is_chief() && task.chain.contains(to)) {
                return Err(refuse_chain(
                    &task.chain,
                    to.as_ref(),
                    "this would pass the work back to where it came from",
                ));
            }
            if hops(task) > limits::MAX_DELEGATION_HOPS {
                return Err(refuse_chain(
                    &task.chain,
                    to.as_ref(),
                    &format!("this work has been passed on {} times", limits::MAX_DELEGATION_HOPS),
                ));
            }
            if let Some(source) = source {
                if task.priority > source.priority.max(Priority::Normal) {
                    let message = format!(
                        "only the Chief makes work more urgent than {}, which is {}",
                        source.id, source.priority
                    );
                    return Err(Code::Forbidden.because(message).with_detail("field", "priority"));
                }
                let parents = source.deadline.filter(|_| task.parents.contains(&source.id));
                task.deadline = task.deadline.into_iter().chain(parents).min();
            }
        }
        task.chain.extend(to);
        Ok(())
    }
}

fn hops(task: &Task) -> u32 {
    task.origin.as_ref().map_or(0, |origin| origin.hops)
}
