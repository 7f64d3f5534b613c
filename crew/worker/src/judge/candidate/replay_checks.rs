//! Chooses the checks that a replayed stack has to pass.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{TaskId, delegation::Show, task::Task};
use crewbus_repo::stack::Rebuilt;

use super::MergeCandidate;

pub struct ReplayCheck {
    pub command: String,
    /// It is run on the commit that has this many of the stack's tasks.
    pub task_count: usize,
    pub scope: CheckScope,
    /// The task that has passed it, unless it is the check of the whole project.
    pub of_task: Option<TaskId>,
}

/// Which commits are meant to pass a check.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckScope {
    /// All of them, and the owner's branch too.
    AnyCommit,
    /// It was written for one task, and may be meant to fail without that.
    OneTask,
    /// The owner's branch is not known to pass it, as when it stands in for a task that had no check. It counts
    /// only if the owner's branch passes it.
    Borrowed,
}

impl MergeCandidate<'_> {
    /// The check of the triage task, or else the default one. With neither, it is every check that the tasks in `part`
    /// have passed, each at the last task that has it, since a later task may have rightly undone what it looks for.
    pub(super) async fn checks_for_replay(
        &self,
        part: &[Rebuilt<'_>],
        triage: Option<&Task>,
    ) -> Result<Vec<ReplayCheck>> {
        let for_whole_part = |command: &str, scope| ReplayCheck {
            command: command.to_owned(),
            task_count: part.len(),
            scope,
            of_task: None,
        };
        let for_any_commit = match triage.and_then(|triage| self.config.check_for_task(triage).ok()) {
            Some(command) => Some(command.as_str()),
            None => self.default_check_for_base().await?,
        };
        if let Some(command) = for_any_commit {
            return Ok(vec![for_whole_part(command, CheckScope::AnyCommit)]);
        }

        let mut checks = Vec::new();
        let mut has_task_without_check = false;
        for (index, rebuilt) in part.iter().enumerate().rev() {
            let task = self.context.call(&Show { id: rebuilt.task.entry.id.clone() }).await?.task;
            match self.config.check_for_task(&task) {
                Ok(command) => checks.push(ReplayCheck {
                    command: command.clone(),
                    task_count: index + 1,
                    scope: if task.check_command.is_some() { CheckScope::OneTask } else { CheckScope::AnyCommit },
                    of_task: Some(task.id.clone()),
                }),
                Err(_) => has_task_without_check |= task.check.is_none(),
            }
        }
        if has_task_without_check {
            checks.extend(self.config.checks.values().map(|script| for_whole_part(&script.0, CheckScope::Borrowed)));
        }
        self.without_repeats(checks).await
    }

    /// The checks that the `moved` tasks have of their own, each at the last task that has it. They passed those on top of
    /// tasks that are now left out, and may need one of them in a way that the default check does not notice.
    pub(super) async fn checks_of_moved_tasks(
        &self,
        kept: &[Rebuilt<'_>],
        moved: &BTreeSet<TaskId>,
    ) -> Result<Vec<ReplayCheck>> {
        if moved.is_empty() {
            return Ok(Vec::new());
        }
        let default_check = self.default_check_for_base().await?;

        let mut checks = Vec::new();
        let mut checks_with_task_id = Vec::new();
        for (index, rebuilt) in kept.iter().enumerate().rev().filter(|(_, task)| moved.contains(&task.task.entry.id)) {
            let task = self.context.call(&Show { id: rebuilt.task.entry.id.clone() }).await?.task;
            let Ok(command) = self.config.check_for_task(&task) else { continue };
            let check =
                |command, scope| ReplayCheck { command, task_count: index + 1, scope, of_task: Some(task.id.clone()) };
            if self.checker.uses_task_id(command).await? {
                // A replay is for no one task, so its jobs do not have the variable.
                let command = format!("export CREWBUS_TASK_ID={}; {command}", shlex::try_quote(task.id.as_str())?);
                checks_with_task_id.push(check(command, CheckScope::OneTask));
            } else if default_check.is_some_and(|default_check| command != default_check) {
                // Without a default check, `checks_for_replay` has this one already.
                let scope = if task.check_command.is_some() { CheckScope::OneTask } else { CheckScope::Borrowed };
                checks.push(check(command.clone(), scope));
            }
        }
        let mut checks = self.without_repeats(checks).await?;
        checks.extend(checks_with_task_id);
        Ok(checks)
    }

    /// It also leaves out the checks that cannot run without a task.
    async fn without_repeats(&self, checks: Vec<ReplayCheck>) -> Result<Vec<ReplayCheck>> {
        let mut distinct: Vec<ReplayCheck> = Vec::new();
        for check in checks {
            let is_covered =
                |other: &ReplayCheck| other.command == check.command && other.task_count >= check.task_count;
            if !distinct.iter().any(is_covered) && !self.checker.uses_task_id(&check.command).await? {
                distinct.push(check);
            }
        }
        Ok(distinct)
    }
}
