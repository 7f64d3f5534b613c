//! Builds a task from a request, and records it.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, ServiceName, TaskId,
    definition::Scope,
    delegation::{Add, Event},
    json_encoded_len, limits,
    service_message::ServiceMessage,
    task::{Task, TaskState},
};
use serde::de::IgnoredAny;

use crate::{
    Context,
    common::{
        delegator::record_delegation,
        permissions::{require_assignable, require_in_scope},
    },
    state::Tasks,
};

/// A new task, or a new description of an existing one, that has not been recorded yet.
pub(super) struct Draft {
    pub task: Task,
    /// For a task of an imported plan, a hash of its description there.
    pub plan_hash: Option<String>,
}

/// Builds a task whose delegator is the caller. It has no blockers and no chain yet.
pub(crate) fn new_task(id: TaskId, request: Add, cx: &Context) -> Result<Task, Refusal> {
    let sorted_needs = BTreeSet::from_iter(request.needs);
    let mut task = Task {
        id,
        title: request.title,
        state: TaskState::Ready,
        holder: None,
        fence: None,
        ttl_ms: None,
        attempts: 0,
        chain: Vec::new(),
        delegator: cx.caller_name().clone(),
        origin: None,
        to: request.to,
        needs: Vec::from_iter(sorted_needs),
        scope: request.scope,
        read_only: false,
        over_budget: None,
        priority: request.priority.unwrap_or_default(),
        estimate_ms: request.estimate_ms,
        due: request.due,
        assumes: BTreeSet::from_iter(request.assumes),
        held_by: BTreeSet::new(),
        repository: request.repository,
        repository_name: request.repository_name,
        base: request.base,
        files: request.files,
        named_files: None,
        check: request.check,
        check_command: request.check_command,
        changes_tests: request.changes_tests,
        criteria: request.criteria,
        context: request.context,
        after: request.after,
        parents: Vec::from_iter(request.parent),
        waits_for: BTreeSet::new(),
        questions: BTreeSet::new(),
        deferred: false,
        created_at: cx.now.wall,
        deadline: request.ttl_ms.map(|ttl_ms| cx.now.wall + TimeDelta::milliseconds(ttl_ms as i64)),
        trace: cx.caller.trace.clone(),
        progress: None,
        profile: None,
        submission: None,
        history: Vec::new(),
        decisions: Vec::new(),
        inquiries: Vec::new(),
        notes: Vec::new(),
        reworks: Vec::new(),
        summary: None,
        sent_back_for: BTreeSet::new(),
        tests: None,
        result: None,
        maintenance: None,
        merged: None,
        patch_of: None,
        shipping: None,
        shipped_in: None,
        lost_workers: None,
        returns: None,
        reverted_by: None,
    };
    validate_description(&task)?;

    if task.scope.is_none() {
        task.scope = inherited_scope(&task, cx);
    }
    validate_scope(&task, cx)?;
    Ok(task)
}

pub(super) fn validate_description(task: &Task) -> Result<(), Refusal> {
    let id = &task.id;
    if task.title.trim().is_empty() {
        return Err(Refusal::invalid("title", format!("say what {id} is")));
    }
    if task.base.is_some() && task.repository.is_none() {
        return Err(Refusal::invalid("base", "a branch belongs to a repository, so give `repository` too"));
    }
    if task.check.is_some() && task.check_command.is_some() {
        return Err(Refusal::invalid("check", "give a check's name or a command, not both"));
    }
    if task.context.as_deref().map_or(0, json_encoded_len) > limits::MAX_BODY_BYTES {
        let message = format!("the context of {id} is over {} bytes; shorten it", limits::MAX_BODY_BYTES);
        return Err(Code::TooLarge.because(message));
    }
    Ok(())
}

/// The scope of a task that names none: that of the caller, or else that of the agent that it is for.
fn inherited_scope(task: &Task, cx: &Context) -> Option<Scope> {
    if let Some(scope) = &cx.crew.rights(cx.caller_name()).scope {
        return Some(scope.clone());
    }
    cx.crew.rights(task.to.as_ref()?).scope.clone()
}

/// Both the caller and the agent that the task is for must be able to work in its scope.
fn validate_scope(task: &Task, cx: &Context) -> Result<(), Refusal> {
    let scope = task.scope.as_ref();
    if let Some(scope) = scope {
        scope.require_id()?;
    }
    require_in_scope(cx.caller_name(), scope, cx.crew)?;
    if let Some(to) = &task.to {
        require_assignable(to, scope, cx.crew)?;
    }
    Ok(())
}

impl Tasks {
    /// The next id of the form `t-N`. It skips any that an import has taken.
    pub(crate) fn next_id(&self, cx: &Context) -> Result<TaskId, Refusal> {
        let mut number = self.last_number + 1;
        while self.exists(&TaskId::numbered(number), cx)? {
            number += 1;
        }
        Ok(TaskId::numbered(number))
    }

    /// Whether there is a task with this id, unfinished or archived.
    pub(super) fn exists(&self, id: &TaskId, cx: &Context) -> Result<bool, Refusal> {
        Ok(self.live.contains_key(id) || cx.archive.get::<IgnoredAny>(id.as_str())?.is_some())
    }

    /// Records a draft as a new task or as an update. If it is newly for a named agent, that is recorded as a
    /// delegation. The `memory` service is told of its new assumptions.
    pub(super) fn record_draft(&self, draft: Draft, cx: &mut Context) {
        let Draft { task, plan_hash } = draft;
        let task_id = task.id.clone();
        let old = self.live.get(&task_id).map(|entry| &entry.task);

        for assumption_id in &task.assumes {
            if old.is_none_or(|old| !old.assumes.contains(assumption_id)) {
                let message =
                    ServiceMessage::TaskAssumes { task_id: task_id.clone(), assumption_id: assumption_id.clone() };
                cx.send_message(ServiceName::Memory, message);
            }
        }

        let has_new_agent = task.to.is_some() && old.is_none_or(|old| old.to != task.to);
        let delegated = if has_new_agent { Some(task.clone()) } else { None };
        let task = Box::new(task);
        if old.is_some() {
            cx.record(Event::TaskUpdated { task_id, task, plan: plan_hash });
        } else {
            cx.record(Event::TaskAdded { task_id, task, plan: plan_hash });
        }

        if let Some(task) = &delegated
            && let Some(to) = &task.to
        {
            let caller = cx.caller_name().clone();
            record_delegation(task, &caller, to, 0, cx);
        }
    }
}
