//! Where a new task comes from, and the limits on passing work from agent to agent.
//!
//! A task's *source* is the task that it is a part of. It inherits the source's chain of delegators, its origin and its
//! trace. Work gains nothing by being passed on: it cannot become more urgent, outlast its parent, or go round in a
//! circle.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Name, Priority, Refusal, Role, limits, shorten,
    task::{Origin, Task},
};

use crate::{Context, state::Tasks};

/// A task that an agent adds for another is abandoned after this long, unless it has a TTL of its own.
const DEFAULT_TTL_FROM_AGENT: TimeDelta = TimeDelta::days(1);
/// The same, for a task that the Chief adds for a named agent.
const DEFAULT_TTL_FROM_CHIEF: TimeDelta = TimeDelta::days(7);

impl Tasks {
    /// Fills in a new task's chain, origin, trace and deadline, and refuses a delegation that breaks the limits.
    pub(super) fn set_provenance(&self, task: &mut Task, cx: &Context) -> Result<(), Refusal> {
        let caller = cx.caller_name();
        let is_chief = cx.caller_has_role(Role::Chief);

        let source = self.find_source(task, cx);
        if let Some(source) = source {
            let mut origin = origin_of(source);
            if !is_chief {
                origin.hops += 1;
            }
            task.origin = Some(origin);
            task.chain = source.chain.clone();
            if task.trace.is_none() {
                task.trace = source.trace.clone();
            }
        }
        if task.chain.last() != Some(caller) {
            task.chain.push(caller.clone());
        }
        set_default_deadline(task, cx);

        let recipient = task.to.clone().filter(|to| to != caller);
        if !is_chief {
            require_may_pass_on(task, recipient.as_ref(), cx)?;
            if let Some(source) = source {
                require_priority_within_source(task, source)?;
                limit_deadline_to_parent(task, source);
            }
        }
        if let Some(recipient) = recipient {
            task.chain.push(recipient);
        }
        Ok(())
    }

    /// The task's parent, or the task that the calling agent claimed last. Of the two, it is the one that has been
    /// passed on more often, so an agent cannot shed its chain by naming another parent, or none.
    fn find_source(&self, task: &Task, cx: &Context) -> Option<&Task> {
        let parent = task.parents.first().and_then(|id| self.live.get(id)).map(|entry| &entry.task);
        if cx.caller_has_role(Role::Chief) {
            return parent;
        }
        let Some(current) = self.being_worked_on_by(cx.caller_name()).next_back() else { return parent };
        match parent {
            Some(parent) if hops(parent) >= hops(&current.task) => Some(parent),
            _ => Some(&current.task),
        }
    }
}

/// Gives a task that is for another agent a deadline, if it has none.
pub(super) fn set_default_deadline(task: &mut Task, cx: &Context) {
    let is_for_another = task.to.as_ref().is_some_and(|to| to != cx.caller_name());
    if is_for_another && task.deadline.is_none() {
        let ttl = if cx.caller_has_role(Role::Chief) { DEFAULT_TTL_FROM_CHIEF } else { DEFAULT_TTL_FROM_AGENT };
        task.deadline = Some(cx.now.wall + ttl);
    }
}

/// The task that the source's chain began with, which may be the source itself.
fn origin_of(source: &Task) -> Origin {
    if let Some(origin) = &source.origin {
        return origin.clone();
    }
    let criteria = source.criteria.as_deref().map(|criteria| shorten(criteria, limits::MAX_SHORT_TEXT_CHARS));
    Origin { task_id: source.id.clone(), title: source.title.clone(), criteria, hops: 0 }
}

/// How many times the work has been passed on.
fn hops(task: &Task) -> u32 {
    task.origin.as_ref().map_or(0, |origin| origin.hops)
}

fn require_may_pass_on(task: &Task, recipient: Option<&Name>, cx: &Context) -> Result<(), Refusal> {
    if let Some(to) = recipient {
        cx.require_may_start()?;
        if !to.is_chief() && task.chain.contains(to) {
            return Err(chain_refusal(task, recipient, "this would pass the work back to where it came from"));
        }
    }
    if hops(task) > limits::MAX_DELEGATION_HOPS {
        let problem = format!("this work has been passed on {} times", limits::MAX_DELEGATION_HOPS);
        return Err(chain_refusal(task, recipient, &problem));
    }
    Ok(())
}

fn chain_refusal(task: &Task, recipient: Option<&Name>, problem: &str) -> Refusal {
    let chain: Vec<&str> = task.chain.iter().chain(recipient).map(Name::as_str).collect();
    let message = format!("{problem}: {}; do it yourself, or ask with `crewbus escalate`", chain.join(" → "));
    Code::DelegationCycle.because(message).with_detail("chain", chain)
}

/// The default priority is always allowed, even if the source's is lower.
fn require_priority_within_source(task: &Task, source: &Task) -> Result<(), Refusal> {
    if task.priority <= source.priority.max(Priority::Normal) {
        return Ok(());
    }
    let message = format!("only the Chief makes work more urgent than {}, which is {}", source.id, source.priority);
    Err(Code::Forbidden.because(message).with_detail("field", "priority"))
}

fn limit_deadline_to_parent(task: &mut Task, source: &Task) {
    if task.parents.contains(&source.id)
        && let Some(parents_deadline) = source.deadline
        && task.deadline.is_none_or(|own| own > parents_deadline)
    {
        task.deadline = Some(parents_deadline);
    }
}
