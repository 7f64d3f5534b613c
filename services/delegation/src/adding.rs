//! New tasks, one at a time or as a graph.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, Role, TaskId,
    delegation::{Add, Event, Import, Imported},
    encoded_len, limits,
    task::{Task, TaskState},
};
use crewbus_replica::Reply;
use serde::de::IgnoredAny;

use crate::{Cx, Decided, Tasks, steering::may_steer, views::task_reply};

fn draft(id: TaskId, add: Add, cx: &Cx) -> Task {
    let Add { title, to, after, parent, files, repository, check, check_command, criteria, context, priority, ttl_ms } =
        add;
    Task {
        id,
        title,
        state: TaskState::Ready,
        holder: None,
        fence: None,
        ttl_ms: None,
        attempts: 0,
        chain: Vec::new(),
        delegator: cx.me().clone(),
        to,
        priority: priority.unwrap_or_default(),
        repository,
        files,
        check,
        check_command,
        criteria,
        context,
        after,
        parents: Vec::from_iter(parent),
        waits_for: BTreeSet::new(),
        questions: BTreeSet::new(),
        deferred: false,
        created_at: cx.now.wall,
        deadline: ttl_ms.map(|ms| cx.now.wall + TimeDelta::milliseconds(ms as i64)),
        trace: cx.caller.trace.clone(),
        progress: None,
        submission: None,
        history: Vec::new(),
        decisions: Vec::new(),
    }
}

impl Tasks {
    pub(crate) fn add(&self, add: &Add, cx: Cx) -> Decided {
        if add.title.trim().is_empty() {
            return Err(Refusal::invalid("title", "say what the task is"));
        }
        if add.check_command.is_some() && !cx.has_role(Role::Chief) {
            return Err(Code::Forbidden.because(
                "a check is a command, so only the Chief may write one; name one from [checks] in .crewbus/config.toml",
            ));
        }
        if add.check.is_some() && add.check_command.is_some() {
            return Err(Refusal::invalid("check", "give a check's name or a command, not both"));
        }
        cx.within_quota(
            self.index.by_delegator.of(cx.me()),
            |quotas| quotas.tasks,
            "unfinished tasks",
            "cancel some, or let them finish",
        )?;
        add.to.iter().try_for_each(|to| cx.crew.require(to))?;
        if let Some(parent) = &add.parent {
            may_steer(self.unfinished(parent, &cx.finished, Code::TaskFinished)?, cx)?;
        }
        add.after.iter().try_for_each(|blocker| self.is_awaited(blocker, &cx).map(drop))?;
        // An import may have taken the next number.
        let mut number = self.last_number + 1;
        while self.exists(&TaskId::numbered(number), &cx)? {
            number += 1;
        }
        let id = TaskId::numbered(number);
        self.admit(vec![draft(id.clone(), add.clone(), &cx)], cx)?;
        task_reply(&id)
    }

    pub(crate) fn import(&self, import: &Import, cx: Cx) -> Decided {
        let (mut seen, mut tasks) = (BTreeSet::new(), Vec::new());
        for task in import.tasks.iter().cloned() {
            if !seen.insert(task.id.clone()) {
                return Err(Refusal::invalid("id", format!("{} appears twice", task.id)));
            }
            if self.exists(&task.id, &cx)? {
                continue;
            }
            let (title, after, context, criteria) = (task.title, task.after, task.context, task.criteria);
            let (priority, repository) = (Some(task.priority), import.repository.clone());
            let add = Add { title, after, context, criteria, priority, repository, ..Add::default() };
            tasks.push(Task { parents: task.parents, deferred: task.deferred, ..draft(task.id, add, &cx) });
        }
        let imported = tasks.len();
        self.admit(tasks, cx)?;
        Reply::of(&Imported { imported, skipped: import.tasks.len() - imported }).into()
    }

    fn exists(&self, id: &TaskId, cx: &Cx) -> Result<bool, Refusal> {
        Ok(self.live.contains_key(id) || cx.finished.get::<IgnoredAny>(id.as_str())?.is_some())
    }

    /// Whether a new link to `blocker` is something to wait for.
    pub(crate) fn is_awaited(&self, blocker: &TaskId, cx: &Cx) -> Result<bool, Refusal> {
        if self.live.contains_key(blocker) {
            return Ok(true);
        }
        match self.lookup(blocker, &cx.finished)?.state {
            TaskState::Done => Ok(false),
            state => {
                Err(Code::TaskFinished.because(format!("{blocker} is {state} and will never be done; leave it out")))
            }
        }
    }

    /// Links new tasks to each other and to the existing ones, and records them.
    fn admit(&self, tasks: Vec<Task>, cx: Cx) -> Result<(), Refusal> {
        if self.live.len() + tasks.len() > limits::LIVE_TASKS {
            let limit = limits::LIVE_TASKS;
            return Err(Code::TooLarge
                .because(format!("a workspace holds at most {limit} unfinished tasks; finish or cancel some")));
        }
        let new: BTreeSet<_> = tasks.iter().map(|task| &task.id).collect();
        let mut edges: BTreeMap<TaskId, BTreeSet<TaskId>> = BTreeMap::new();
        for task in &tasks {
            for blocker in &task.after {
                if new.contains(blocker) || self.is_awaited(blocker, &cx)? {
                    edges.entry(task.id.clone()).or_default().insert(blocker.clone());
                }
            }
            for parent in &task.parents {
                match self.live.get(parent) {
                    Some(entry) if entry.task.state == TaskState::Verifying => {
                        return Err(Code::TaskClaimed.because(format!(
                            "{parent} has been submitted and takes no more children; add the task on its own"
                        )));
                    }
                    None if !new.contains(parent) => _ = self.lookup(parent, &cx.finished)?,
                    _ => _ = edges.entry(parent.clone()).or_default().insert(task.id.clone()),
                }
            }
        }
        let existing = |id| self.live.get(id).map_or(0, |entry| entry.task.waits_for.len());
        if let Some((id, _)) = edges.iter().find(|(id, new)| existing(*id) + new.len() > limits::BLOCKERS) {
            return Err(Code::TooLarge
                .because(format!("{id} would have over {} blockers and children; split it up", limits::BLOCKERS)));
        }
        if let Some(task) =
            tasks.iter().find(|task| task.context.as_deref().map_or(0, encoded_len) > limits::BODY_BYTES)
        {
            return Err(Code::TooLarge.because(format!(
                "the context of {} is over {} bytes; shorten it",
                task.id,
                limits::BODY_BYTES
            )));
        }
        // One task with links in one direction only cannot close a cycle, and that is nearly every `add`.
        let is_harmless =
            |task: &Task| !task.after.contains(&task.id) && (task.after.is_empty() || task.parents.is_empty());
        if !matches!(&tasks[..], [only] if is_harmless(only) && !only.parents.contains(&only.id)) {
            self.refuse_cycle(&edges)?;
        }
        for mut task in tasks {
            task.waits_for = edges.remove(&task.id).unwrap_or_default();
            let above = task.parents.first().and_then(|parent| self.live.get(parent));
            task.chain = above.map(|parent| parent.task.chain.clone()).unwrap_or_default();
            task.chain.extend([&task.delegator].into_iter().chain(&task.to).cloned());
            task.chain.dedup();
            if !task.waits_for.is_empty() || task.deferred {
                task.state = TaskState::Blocked;
            }
            cx.record(Event::TaskAdded { task_id: task.id.clone(), task: Box::new(task) });
        }
        Ok(())
    }
}
