//! Finds the stack of a task, and the tasks of a stack.

use crewbus_protocol::{
    Branch, Code, Refusal, Repository, StackId, Target, TaskId,
    delegation::StackProblem,
    task::{MaintenanceCause, Task},
};

use super::{Entry, Stack, Tasks};

impl Tasks {
    pub(crate) fn stack(&self, id: &StackId) -> Option<&Stack> {
        self.stacks.get(&id.repository)?.by_base.get(&id.base)
    }

    pub(crate) fn require_stack(&self, id: &StackId) -> Result<&Stack, Refusal> {
        self.stack(id).ok_or_else(|| Code::NotFound.because(format!("the crew has done no work for {}", id.base)))
    }

    pub(crate) fn all_stacks(&self) -> impl Iterator<Item = (StackId, &Stack)> {
        self.stacks.iter().flat_map(|(repository, stacks)| {
            let id_of = |base: &Branch| StackId { repository: repository.clone(), base: base.clone() };
            stacks.by_base.iter().map(move |(base, stack)| (id_of(base), stack))
        })
    }

    /// `base` itself, or else the branch that the repository's crew was started on.
    pub(crate) fn base_or_primary<'a>(
        &'a self,
        repository: &Repository,
        base: Option<&'a Branch>,
    ) -> Option<&'a Branch> {
        base.or_else(|| self.stacks.get(repository)?.primary.as_ref())
    }

    /// The stack that work for this branch goes to, whether or not it has been opened.
    pub(crate) fn stack_id(&self, repository: &Repository, base: Option<&Branch>) -> Option<StackId> {
        let base = self.base_or_primary(repository, base)?.clone();
        Some(StackId { repository: repository.clone(), base })
    }

    /// The stack that has this done task.
    pub(crate) fn stack_with(&self, task: &Task) -> Option<StackId> {
        let merge = task.merged.as_ref()?;
        let id = StackId { repository: merge.repository.clone(), base: merge.branch.clone()? };
        self.stack(&id)?.position_of(&task.id)?;
        Some(id)
    }

    pub(crate) fn target_of_stack(&self, id: &StackId) -> Target {
        let repository_name = self.stacks.get(&id.repository).and_then(|stacks| stacks.name.clone());
        Target { repository: id.repository.clone(), repository_name, base: Some(id.base.clone()) }
    }

    /// The task's own target, with its repository's present name, and the primary branch if it names none.
    pub(crate) fn target_of(&self, task: &Task) -> Option<Target> {
        let mut target = task.target()?;
        if let Some(stacks) = self.stacks.get(&target.repository) {
            target.repository_name = stacks.name.clone().or(target.repository_name);
            target.base = target.base.or_else(|| stacks.primary.clone());
        }
        Some(target)
    }

    pub(crate) fn is_for_stack(&self, task: &Task, id: &StackId) -> bool {
        task.repository.as_ref() == Some(&id.repository)
            && self.base_or_primary(&id.repository, task.base.as_ref()) == Some(&id.base)
    }

    pub(crate) fn unfinished_for_stack<'a>(&'a self, id: &'a StackId) -> impl Iterator<Item = &'a Entry> {
        self.live.values().filter(|entry| self.is_for_stack(&entry.task, id))
    }

    /// Whether any task that is not deferred may still add to the stack.
    pub(crate) fn has_work_ahead(&self, id: &StackId) -> bool {
        let count_for =
            |base: Option<&Branch>| self.index.count_by_branch.count(&(id.repository.clone(), base.cloned()));
        let is_primary = self.base_or_primary(&id.repository, None) == Some(&id.base);
        count_for(Some(&id.base)) > 0 || (is_primary && count_for(None) > 0)
    }

    /// Whether the branch that work would go to has been reported as gone.
    pub(crate) fn is_base_missing(&self, repository: Option<&Repository>, base: Option<&Branch>) -> bool {
        let Some(repository) = repository else { return false };
        let Some(base) = self.base_or_primary(repository, base) else { return false };
        let stack = self.stacks.get(repository).and_then(|stacks| stacks.by_base.get(base));
        stack.is_some_and(|stack| matches!(stack.problem, Some(StackProblem::BaseMissing { .. })))
    }

    /// The unfinished tasks that repair the base of one branch, each with its cause.
    pub(crate) fn repairs_of<'a>(
        &'a self,
        repository: &'a Repository,
        base: Option<&'a Branch>,
    ) -> impl Iterator<Item = (MaintenanceCause, &'a TaskId)> {
        let base = self.base_or_primary(repository, base);
        self.index.base_repairs.iter().filter_map(move |(key, id)| {
            let is_same_branch =
                key.repository == *repository && self.base_or_primary(repository, key.base.as_ref()) == base;
            is_same_branch.then_some((key.cause, id))
        })
    }

    /// The task that is to repair a branch's base, while that fails its check.
    pub(crate) fn triage_of<'a>(&'a self, repository: &'a Repository, base: Option<&'a Branch>) -> Option<&'a TaskId> {
        let mut repairs = self.repairs_of(repository, base);
        repairs.find(|(cause, _)| *cause == MaintenanceCause::RedBase).map(|(_, id)| id)
    }

    /// The triage task of every base that fails its check.
    pub(crate) fn red_bases(&self) -> impl Iterator<Item = &TaskId> {
        let red = self.index.base_repairs.iter().filter(|(key, _)| key.cause == MaintenanceCause::RedBase);
        red.map(|(_, id)| id)
    }

    /// The triage task that must be done before `task` can be merged. A task with no repository of its own counts as
    /// being in `judged_in`, and without that, in every repository.
    pub(crate) fn blocking_triage<'a>(
        &'a self,
        task: &'a Task,
        judged_in: Option<&'a Repository>,
    ) -> Option<&'a TaskId> {
        let triage_id = match task.repository.as_ref().or(judged_in) {
            Some(repository) => self.triage_of(repository, task.base.as_ref())?,
            None => self.red_bases().next()?,
        };
        if *triage_id == task.id { None } else { Some(triage_id) }
    }
}
