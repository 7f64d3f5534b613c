//! Chooses the repository of a task that names none, so that it does not go to whichever crew has a free worker first.

use std::collections::BTreeMap;

use crewbus_protocol::{Code, Refusal, Repository, Target, TaskId, delegation::Import, task::Task};
use serde::Deserialize;

use super::draft::Draft;
use crate::{Context, state::Tasks};

/// How many repositories a refusal names.
const MAX_NAMED_REPOSITORIES: usize = 10;

/// The part of an archived task that says where it was done.
#[derive(Deserialize)]
struct ArchivedRepository {
    repository: Option<Repository>,
    repository_name: Option<String>,
}

impl Tasks {
    /// Gives each draft that has no repository its parent's, or else assigns one as [`Self::assign_repository`] does.
    pub(super) fn assign_repositories(&self, drafts: &mut [Draft], cx: &Context) -> Result<(), Refusal> {
        self.inherit_from_parents(drafts);
        for draft in drafts {
            self.assign_repository(&mut draft.task, cx)?;
        }
        Ok(())
    }

    /// A parent may be another of the drafts, and may come after its child.
    fn inherit_from_parents(&self, drafts: &mut [Draft]) {
        let mut children: BTreeMap<TaskId, Vec<usize>> = BTreeMap::new();
        for (index, Draft { task, .. }) in drafts.iter().enumerate() {
            if let Some(parent) = task.parents.first().filter(|_| task.repository.is_none()) {
                children.entry(parent.clone()).or_default().push(index);
            }
        }
        if children.is_empty() {
            return;
        }

        let existing = children.keys().filter_map(|id| self.live.get(id)).map(|entry| &entry.task);
        let mut pending: BTreeMap<TaskId, Target> = BTreeMap::new();
        for task in existing.chain(drafts.iter().map(|draft| &draft.task)) {
            if let Some(target) = task.target() {
                pending.insert(task.id.clone(), target);
            }
        }
        while let Some((parent, target)) = pending.pop_first() {
            for index in children.remove(&parent).unwrap_or_default() {
                let child = &mut drafts[index].task;
                set_target(child, target.clone());
                pending.insert(child.id.clone(), target.clone());
            }
        }
    }

    /// Gives a task the repository of the one that its delegator is working on, or else the only one that the bus
    /// serves. If the bus serves several, the task must be for one agent.
    pub(super) fn assign_repository(&self, task: &mut Task, cx: &Context) -> Result<(), Refusal> {
        if task.repository.is_some() {
            return Ok(());
        }
        let current = self.being_worked_on_by(cx.caller_name()).next_back().filter(|_| !cx.caller_name().is_chief());
        if let Some(target) = current.and_then(|entry| entry.task.target()) {
            set_target(task, target);
            return Ok(());
        }

        match &self.served_repositories()[..] {
            [only] => set_target(task, only.clone()),
            several @ [_, _, ..] if task.to.is_none() => {
                return Err(ambiguous_repository(several, "a task that is not for one agent must be added"));
            }
            _ => {}
        }
        Ok(())
    }

    /// With several repositories, only its repository tells a plan's task from another plan's task of the same id.
    pub(super) fn require_plan_has_repository(&self, request: &Import) -> Result<(), Refusal> {
        let served = self.served_repositories();
        if served.len() > 1 && request.tasks.iter().any(|imported| imported.task.repository.is_none()) {
            return Err(ambiguous_repository(&served, "a plan or an import must be applied"));
        }
        Ok(())
    }

    /// Whether a worker in this repository may claim a task that was added before any judge had run, and so has no
    /// repository. Such tasks are for the first repository in which a judge runs.
    pub(crate) fn may_take_early_tasks(&self, repository: Option<&Repository>) -> bool {
        match (repository, &self.served_repositories()[..]) {
            (Some(repository), [first]) => first.repository == *repository,
            _ => true,
        }
    }

    /// Before the bus begins to serve a second repository, gives the first one the tasks that are for anyone and have
    /// no repository.
    pub(crate) fn keep_early_tasks_from(&self, newcomer: &Repository, cx: &mut Context) {
        let [first] = &self.served_repositories()[..] else { return };
        if first.repository == *newcomer {
            return;
        }
        for entry in self.live.values() {
            if entry.task.repository.is_none() && entry.task.to.is_none() && entry.grant().is_none() {
                let mut task = entry.task.clone();
                set_target(&mut task, first.clone());
                self.record_draft(Draft { task, plan_hash: entry.plan_hash.clone() }, cx);
            }
        }
    }

    /// The repositories that have a stack, each with no branch.
    fn served_repositories(&self) -> Vec<Target> {
        let mut served = Vec::new();
        for (repository, stacks) in self.stacks.iter().filter(|(_, stacks)| !stacks.by_base.is_empty()) {
            served.push(Target { repository: repository.clone(), repository_name: stacks.name.clone(), base: None });
        }
        served
    }

    /// Refuses to take another repository's task for this one's, merely because two plans have chosen the same id.
    pub(super) fn require_id_not_used_elsewhere(
        &self,
        id: &TaskId,
        repository: &Repository,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let existing = match self.live.get(id) {
            Some(entry) => entry.task.target(),
            None => cx.archive.get::<ArchivedRepository>(id.as_str())?.and_then(|task| {
                Some(Target { repository: task.repository?, repository_name: task.repository_name, base: None })
            }),
        };
        let place = match existing {
            Some(other) if other.repository != *repository => format!(" in {}", other.repository_label()),
            // A task with no repository may be any project's.
            None if self.live.contains_key(id) && self.served_repositories().len() > 1 => String::new(),
            _ => return Ok(()),
        };
        let message = format!("{id} is already a task{place}; give this one another id");
        Err(Code::Invalid.because(message).with_detail("field", "id"))
    }
}

pub(super) fn set_target(task: &mut Task, target: Target) {
    task.repository = Some(target.repository);
    task.repository_name = target.repository_name;
    task.base = target.base;
}

fn ambiguous_repository(served: &[Target], what_must_be_done: &str) -> Refusal {
    let count = served.len();
    let labels = Vec::from_iter(served.iter().take(MAX_NAMED_REPOSITORIES).map(Target::repository_label)).join(", ");
    let message = format!(
        "this bus serves {count} repositories ({labels}), so {what_must_be_done} inside the one that it is for"
    );
    Code::Invalid.because(message).with_detail("field", "repository")
}
