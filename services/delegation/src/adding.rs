//! New tasks, one at a time or as a graph.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, Role, ServiceName, TaskId,
    delegation::{Add, Event, Import, Imported, ImportedTask},
    json_encoded_len, limits,
    service_message::ServiceMessage,
    sha256,
    task::{Task, TaskState},
};
use crewbus_replica::Reply;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    Cx, Decided, Tasks,
    delegating::record_delegation,
    rights::{may_add, scope_of},
    steering::may_steer,
    views::task_reply_with_overlaps,
};

const BUSY_LISTED: usize = 100;

/// A task to record, and what tells its description from another.
type Draft = (Task, Option<String>);

pub(crate) fn check_description(
    id: &TaskId,
    title: &str,
    context: Option<&str>,
    has_two_checks: bool,
) -> Result<(), Refusal> {
    if title.trim().is_empty() {
        return Err(Refusal::invalid("title", format!("say what {id} is")));
    }
    if has_two_checks {
        return Err(Refusal::invalid("check", "give a check's name or a command, not both"));
    }
    if context.map_or(0, json_encoded_len) > limits::MAX_BODY_BYTES {
        return Err(
            Code::TooLarge.because(format!("the context of {id} is over {} bytes; shorten it", limits::MAX_BODY_BYTES))
        );
    }
    Ok(())
}

pub(crate) fn draft(id: TaskId, add: Add, cx: &Cx) -> Result<Task, Refusal> {
    check_description(&id, &add.title, add.context.as_deref(), add.check.is_some() && add.check_command.is_some())?;
    Ok(Task {
        id,
        scope: scope_of(&add, cx)?,
        read_only: false,
        over_budget: None,
        title: add.title,
        state: TaskState::Ready,
        holder: None,
        fence: None,
        ttl_ms: None,
        attempts: 0,
        chain: Vec::new(),
        delegator: cx.caller_name().clone(),
        origin: None,
        to: add.to,
        needs: Vec::from_iter(BTreeSet::from_iter(add.needs)),
        priority: add.priority.unwrap_or_default(),
        estimate_ms: add.estimate_ms,
        due: add.due,
        assumes: BTreeSet::from_iter(add.assumes),
        held_by: BTreeSet::new(),
        repository: add.repository,
        files: add.files,
        check: add.check,
        check_command: add.check_command,
        criteria: add.criteria,
        context: add.context,
        after: add.after,
        parents: Vec::from_iter(add.parent),
        waits_for: BTreeSet::new(),
        questions: BTreeSet::new(),
        deferred: false,
        created_at: cx.now.wall,
        deadline: add.ttl_ms.map(|ms| cx.now.wall + TimeDelta::milliseconds(ms as i64)),
        trace: cx.caller.trace.clone(),
        progress: None,
        submission: None,
        history: Vec::new(),
        decisions: Vec::new(),
        inquiries: Vec::new(),
        result: None,
        maintenance: None,
        merged: None,
        reverted_by: None,
    })
}

impl Tasks {
    pub(crate) fn add(&self, add: &Add, cx: Cx) -> Decided {
        may_add(add, &cx)?;
        let waives = add.check.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(crewbus_protocol::task::NO_CHECK));
        if (waives || add.check_command.is_some()) && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(
                "a check is a command, so only the Chief may write one; name one from [checks] in .crewbus/config.toml",
            ));
        }
        if add.due.is_some() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden
                .because("only the Chief sets a due date; use a TTL")
                .with_detail("field", "due"));
        }
        let own = self.index.by_delegator.count(cx.caller_name());
        cx.require_within_quota(own, |quotas| quotas.tasks, "unfinished tasks", "cancel some, or let them finish")?;
        if let Some(parent) = &add.parent {
            may_steer(self.unfinished(parent, &cx.archive, Code::TaskFinished)?, cx)?;
        }
        add.after.iter().try_for_each(|blocker| self.is_awaited(blocker, &cx).map(drop))?;
        let id = self.next_id(&cx)?;
        self.admit(vec![(draft(id.clone(), add.clone(), &cx)?, None)], cx)?;
        task_reply_with_overlaps(&id)
    }

    /// A task is changed only if its description has. So what the Chief has set by hand outlasts the same plan.
    pub(crate) fn import(&self, import: &Import, cx: Cx) -> Decided {
        let (mut seen, mut drafts, mut result) = (BTreeSet::new(), Vec::new(), Imported::default());
        for imported @ ImportedTask { id, task, parents, deferred } in &import.tasks {
            if !seen.insert(id) {
                return Err(Refusal::invalid("id", format!("{id} appears twice")));
            }
            let plan = import.update.then(|| sha256(json!(imported).to_string())[..16].to_owned());
            match self.live.get(id).filter(|entry| import.update && entry.plan != plan) {
                Some(entry) if entry.grant().is_some() => {
                    result.busy.extend((result.busy.len() < BUSY_LISTED).then(|| id.clone()));
                    continue;
                }
                Some(_) => result.updated += 1,
                None if self.exists(id, &cx)? => continue,
                None => result.imported += 1,
            }
            let mut task = Task { deferred: *deferred, ..draft(id.clone(), task.clone(), &cx)? };
            task.parents.extend(parents.iter().cloned());
            if self.live.get(id).is_some_and(|entry| entry.task.parents != task.parents) {
                return Err(Refusal::invalid(
                    "parent",
                    format!("{id} cannot move to another parent; give it a new id"),
                ));
            }
            drafts.push((task, plan));
        }
        result.skipped = import.tasks.len() - drafts.len();
        self.admit(drafts, cx)?;
        Reply::success(&result).into()
    }

    /// An import may have taken the next number.
    pub(crate) fn next_id(&self, cx: &Cx) -> Result<TaskId, Refusal> {
        let mut number = self.last_number + 1;
        while self.exists(&TaskId::numbered(number), cx)? {
            number += 1;
        }
        Ok(TaskId::numbered(number))
    }

    fn exists(&self, id: &TaskId, cx: &Cx) -> Result<bool, Refusal> {
        Ok(self.live.contains_key(id) || cx.archive.get::<IgnoredAny>(id.as_str())?.is_some())
    }

    /// Whether a new link to `blocker` is something to wait for.
    pub(crate) fn is_awaited(&self, blocker: &TaskId, cx: &Cx) -> Result<bool, Refusal> {
        if self.live.contains_key(blocker) {
            return Ok(true);
        }
        match self.lookup(blocker, &cx.archive)?.state {
            TaskState::Done => Ok(false),
            state => {
                Err(Code::TaskFinished.because(format!("{blocker} is {state} and will never be done; leave it out")))
            }
        }
    }

    /// For each task that the drafts make wait: all that it would then wait for.
    pub(crate) fn links(&self, drafts: &[Draft], cx: &Cx) -> Result<BTreeMap<TaskId, BTreeSet<TaskId>>, Refusal> {
        let drafted: BTreeSet<_> = drafts.iter().map(|(task, _)| &task.id).collect();
        let mut links: BTreeMap<TaskId, BTreeSet<TaskId>> = BTreeMap::new();
        // A task that is described afresh keeps only its children.
        let kept = |id: &TaskId| -> BTreeSet<TaskId> {
            let is_child =
                |blocker: &&TaskId| self.live.get(*blocker).is_some_and(|child| child.task.parents.contains(id));
            let blockers = self.live.get(id).into_iter().flat_map(|entry| &entry.task.waits_for);
            blockers.filter(|blocker| !drafted.contains(id) || is_child(blocker)).cloned().collect()
        };
        for (task, _) in drafts {
            let own = links.entry(task.id.clone()).or_insert_with(|| kept(&task.id));
            for blocker in &task.after {
                if drafted.contains(blocker) || self.is_awaited(blocker, cx)? {
                    own.insert(blocker.clone());
                }
            }
            for parent in task.parents.iter().filter(|_| !self.live.contains_key(&task.id)) {
                match self.live.get(parent) {
                    Some(entry) if entry.task.state == TaskState::Verifying => {
                        return Err(Code::TaskClaimed.because(format!(
                            "{parent} has been submitted and takes no more children; add the task on its own"
                        )));
                    }
                    None if !drafted.contains(parent) => _ = self.lookup(parent, &cx.archive)?,
                    _ => _ = links.entry(parent.clone()).or_insert_with(|| kept(parent)).insert(task.id.clone()),
                }
            }
        }
        match links.iter().find(|(_, blockers)| blockers.len() > limits::MAX_BLOCKERS) {
            Some((id, _)) => Err(Code::TooLarge
                .because(format!("{id} would have over {} blockers and children; split it up", limits::MAX_BLOCKERS))),
            None => Ok(links),
        }
    }

    /// Links tasks to each other and to the existing ones, and records them.
    fn admit(&self, mut drafts: Vec<Draft>, cx: Cx) -> Result<(), Refusal> {
        if self.live.len() + drafts.iter().filter(|(task, _)| !self.live.contains_key(&task.id)).count()
            > limits::MAX_UNFINISHED_TASKS
        {
            let limit = limits::MAX_UNFINISHED_TASKS;
            return Err(Code::TooLarge
                .because(format!("a workspace holds at most {limit} unfinished tasks; finish or cancel some")));
        }
        let mut links = self.links(&drafts, &cx)?;
        // One new task with links in one direction only cannot close a cycle, and that is nearly every `add`.
        let is_harmless = |Task { id, after, parents, .. }: &Task| {
            (after.is_empty() || parents.is_empty())
                && !after.contains(id)
                && !parents.contains(id)
                && !self.live.contains_key(id)
        };
        if !matches!(&drafts[..], [(only, _)] if is_harmless(only)) {
            self.refuse_cycle(&links)?;
        }
        drafts.sort_by_key(|(task, _)| self.live.contains_key(&task.id));
        for (mut task, plan) in drafts {
            task.waits_for = links.remove(&task.id).unwrap_or_default();
            let old = self.live.get(&task.id).map(|entry| &entry.task);
            let is_new = |assumption: &&_| {
                old.is_none_or(|old| !old.assumes.contains(*assumption) || old.held_by.contains(*assumption))
            };
            task.held_by = task.assumes.iter().filter(is_new).filter(|id| self.is_holding(id)).cloned().collect();
            self.trace(&mut task, &cx)?;
            if task.must_wait() {
                task.state = TaskState::Blocked;
            }
            self.record_draft((task, plan), cx);
        }
        Ok(())
    }

    pub(crate) fn record_draft(&self, (task, plan): Draft, cx: Cx) {
        let (old, task_id, me) =
            (self.live.get(&task.id).map(|entry| &entry.task), task.id.clone(), cx.caller_name().clone());
        for on in task.assumes.iter().filter(|id| old.is_none_or(|old| !old.assumes.contains(*id))) {
            cx.send_message(
                ServiceName::Memory,
                ServiceMessage::TaskAssumes { task_id: task_id.clone(), assumption_id: on.clone() },
            );
        }
        let delegated =
            task.to.clone().filter(|to| old.is_none_or(|old| old.to.as_ref() != Some(to))).map(|to| (to, task.clone()));
        let task = Box::new(task);
        cx.record(if old.is_some() {
            Event::TaskUpdated { task_id, task, plan }
        } else {
            Event::TaskAdded { task_id, task, plan }
        });
        delegated.iter().for_each(|(to, task)| record_delegation(task, &me, to, 0, cx));
    }
}
