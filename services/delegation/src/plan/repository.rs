//! Chooses the repository of a task that names none, so that it does not go to whichever crew has a free worker first.

use std::collections::BTreeMap;

use crewbus_protocol::{Refusal, Repository, Target, TaskId, task::Task};
use crewbus_replica::Crew;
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
    /// Gives each draft that has no repository its parent's, or else settles it as [`Self::settle_repository`] does.
    pub(super) fn settle_repositories(&self, drafts: &mut [Draft], cx: &Context) -> Result<(), Refusal> {
        self.inherit_from_parents(drafts);
        for draft in drafts {
            self.settle_repository(&mut draft.task, cx)?;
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

    /// A task that is for one agent needs no repository. Any other gets that of the task which its delegator is working
    /// on, or else the only one that the bus serves. If the bus serves several, it is refused.
    pub(super) fn settle_repository(&self, task: &mut Task, cx: &Context) -> Result<(), Refusal> {
        if task.repository.is_some() || is_for_one_agent(task, cx.crew) {
            return Ok(());
        }
        let current = self.being_worked_on_by(cx.caller_name()).next_back().filter(|_| !cx.caller_name().is_chief());
        if let Some(target) = current.and_then(|entry| entry.task.target()) {
            set_target(task, target);
            return Ok(());
        }

        match &self.served_repositories()[..] {
            [] => {}
            [only] => set_target(task, only.clone()),
            several => return Err(ambiguous_repository(task, several)),
        }
        Ok(())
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
        match existing {
            Some(other) if other.repository != *repository => {
                let owner = other.repository_label();
                Err(Refusal::invalid("id", format!("{id} is already a task in {owner}; give this one another id")))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn set_target(task: &mut Task, target: Target) {
    task.repository = Some(target.repository);
    task.repository_name = target.repository_name;
    task.base = target.base;
}

/// Asking for capabilities that just one agent has is as good as naming that agent.
fn is_for_one_agent(task: &Task, crew: &Crew) -> bool {
    let capable = crew.agent_names().filter(|name| crew.has_capabilities(name, &task.needs));
    task.to.is_some() || (!task.needs.is_empty() && capable.take(2).count() == 1)
}

fn ambiguous_repository(task: &Task, served: &[Target]) -> Refusal {
    let labels = Vec::from_iter(served.iter().take(MAX_NAMED_REPOSITORIES).map(Target::repository_label));
    let problem = format!(
        "this bus serves {} repositories ({}), and {:?} could be done in any; add it from inside the one that it is for",
        served.len(),
        labels.join(", "),
        task.title
    );
    Refusal::invalid("repository", problem)
}
