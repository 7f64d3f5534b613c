//! Checks of what an agent may do with a task.

use crewbus_protocol::{
    Code, Fence, Name, Refusal, Role,
    definition::{Permission, Scope},
    task::Task,
};
use crewbus_replica::Crew;

use crate::{Context, state::Entry};

/// Refuses an agent whose definition does not cover a task's scope.
pub(crate) fn require_in_scope(name: &Name, scope: Option<&Scope>, crew: &Crew) -> Result<(), Refusal> {
    if crew.rights(name).can_work_in(scope) {
        return Ok(());
    }
    let scope = scope.map_or("the tenant", Scope::as_str);
    Err(Code::Forbidden.because(format!("the task's scope is {scope}, which the definition of {name} does not reach")))
}

/// Refuses to give a task to an agent that could never claim it.
pub(crate) fn require_assignable(to: &Name, scope: Option<&Scope>, crew: &Crew) -> Result<(), Refusal> {
    crew.require_known(to)?;
    crew.liveness(to).require_working(to)?;
    require_in_scope(to, scope, crew)
}

/// Refuses a caller that may not change files for this task.
pub(crate) fn require_may_commit(task: &Task, cx: &Context) -> Result<(), Refusal> {
    if task.read_only {
        return Err(Code::Forbidden.because(format!("{} asks for a report, and takes no commit", task.id)));
    }
    cx.require_permission(Permission::CommitToRepo, "submit a commit")
}

/// Refuses a caller that may not make this task wait. A judge, the Chief and those who are involved in the task may.
pub(crate) fn require_may_block(entry: &Entry, cx: &Context) -> Result<(), Refusal> {
    let task = &entry.task;
    let caller = cx.caller_name();
    let is_its_worker = match entry.grant() {
        // A former holder must not end its successor's attempt.
        Some(grant) => grant.holder == caller,
        None => task.to.as_ref() == Some(caller) || entry.authors.contains_key(caller),
    };
    let is_involved = is_its_worker || task.delegator == *caller;
    if is_involved || cx.caller_has_role(Role::Judge) || cx.caller_has_role(Role::Chief) {
        return Ok(());
    }

    let message = format!("{caller} has no part in {}; claim it first, or write to {}", task.id, task.delegator);
    Err(Code::Forbidden.because(message))
}

/// Refuses a request that was meant for an earlier attempt. `seen` is the latest fence that its sender knew of.
pub(crate) fn require_seen_attempt(task: &Task, seen: Option<Fence>) -> Result<(), Refusal> {
    if seen.is_none_or(|seen| seen == task.latest_fence().unwrap_or_default()) {
        return Ok(());
    }
    Err(Code::StaleFence.because(format!("another attempt at {} has begun meanwhile; look at it again", task.id)))
}
