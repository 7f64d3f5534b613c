//! Checks a claim that names its task.

use crewbus_protocol::{Code, Refusal, definition::Permission, task::TaskState};

use super::lease_is_down;
use crate::{
    Context,
    common::permissions::require_in_scope,
    state::{Entry, FileConflict, Grant, Tasks},
};

impl Tasks {
    /// Refuses a task that the caller cannot start now.
    pub(super) fn require_claimable(&self, entry: &Entry, cx: &Context) -> Result<(), Refusal> {
        let task = &entry.task;
        let id = &task.id;
        let caller = cx.caller_name();

        if let Some(Grant { holder, .. }) = entry.grant() {
            let message = format!("{id} is claimed by {holder}; claim without an id to get other work");
            return Err(Code::TaskClaimed.because(message).with_detail("holder", holder));
        }
        require_caller_qualifies(entry, cx)?;
        if let Some(reason) = &task.over_budget {
            let message = format!("{id} is stopped, since {reason}; the Chief has been asked");
            return Err(Code::BudgetExceeded.because(message));
        }
        if entry.has_used_all_iterations(caller, cx.crew.role_limits(caller)) {
            return Err(Code::Forbidden.because(format!("you have taken {id} up as often as your role allows")));
        }
        if task.state != TaskState::Ready {
            let message = format!("{id} is {}; `crewbus why {id}` says what it needs", task.state);
            return Err(Code::TaskBlocked.because(message));
        }

        self.require_no_known_conflict(entry, cx)?;
        if cx.memory.lease_is_down && !task.files.is_empty() {
            return Err(lease_is_down());
        }
        Ok(())
    }

    fn require_no_known_conflict(&self, entry: &Entry, cx: &Context) -> Result<(), Refusal> {
        let Some(FileConflict { resource, holder, held_for }) = self.file_conflicts(&entry.task.files).next() else {
            return Ok(());
        };

        // A remembered lease may have ended a moment ago. So a request that will not wait may ask `lease` once itself.
        let has_asked_lease = entry.blocking_lease.as_ref().is_some_and(|lease| lease.request_key == cx.request_key);
        if held_for.is_none() && !cx.can_wait && !has_asked_lease {
            return Ok(());
        }

        let id = &entry.task.id;
        let message = format!("{id} needs {resource}, which is leased to {holder}; wait or pick other work");
        Err(Code::LeaseHeld.because(message).with_detail("holder", holder).with_detail("resource", resource))
    }
}

/// Refuses a caller that the task is not for, or that lacks a capability, the scope or the permission that it needs.
fn require_caller_qualifies(entry: &Entry, cx: &Context) -> Result<(), Refusal> {
    let task = &entry.task;
    let id = &task.id;
    let caller = cx.caller_name();

    if let Some(to) = &task.to
        && to != caller
    {
        let message = format!("{id} was delegated to {to}; claim without an id to get other work");
        return Err(Code::Forbidden.because(message));
    }
    if !cx.crew.has_capabilities(caller, &task.needs) {
        let message = format!("{id} needs {}; claim without an id to get other work", entry.describe_needs());
        return Err(Code::Forbidden.because(message));
    }
    require_in_scope(caller, task.scope.as_ref(), cx.crew)?;
    if !task.files.is_empty() {
        cx.require_permission(Permission::CommitToRepo, "take a task that names files")?;
    }
    Ok(())
}
