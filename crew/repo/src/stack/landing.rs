//! Finds the tasks that have reached the base branch by any route, and the shipped ones that it has lost again.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::{self, StackEntry},
    task::Commit,
};

use super::{search::Search, task_commit::TaskCommit};
use crate::{config::Config, git::Git};

/// What the base branch has gained or lost.
#[derive(Default)]
pub struct Landings {
    pub landed: Vec<delegation::TaskCommit>,
    pub doubtful: Vec<TaskId>,
    pub lost: Vec<TaskId>,
}

impl Landings {
    /// Looks for a stack's tasks among what the branch has gained between `old_base` and `tip`.
    pub async fn of_stack(
        git: &Git,
        config: &Config,
        tasks: &[TaskCommit],
        old_base: &Commit,
        tip: &Commit,
    ) -> Result<Self> {
        let mut found = locate_in_earlier_history(git, config, tasks, old_base, tip).await?;
        let mut doubtful = Vec::new();
        if !tasks.is_empty() && old_base != tip {
            let mut search = Search::new(git, config, old_base, tip).await?;
            found.extend(search.locate(tasks).await?);
            let remaining: Vec<&TaskCommit> = tasks.iter().filter(|task| !found.contains_key(&task.entry.id)).collect();
            doubtful = search.doubtful_among(&remaining).await?;
        }

        let landing = |task: &TaskCommit| {
            Some(delegation::TaskCommit { id: task.entry.id.clone(), commit: found.get(&task.entry.id)?.clone() })
        };
        Ok(Self { landed: tasks.iter().filter_map(landing).collect(), doubtful, lost: Vec::new() })
    }

    /// Looks for the shipped tasks whose commits the branch no longer has. Those that it has in another form are added
    /// to `landed`, and the rest to `lost`.
    pub async fn add_rewritten(
        &mut self,
        git: &Git,
        config: &Config,
        shipped: &[StackEntry],
        tip: &Commit,
    ) -> Result<()> {
        let mut revisions: Vec<String> =
            shipped.iter().filter_map(|entry| Some(entry.shipped_in.as_ref()?.to_string())).collect();
        if revisions.is_empty() {
            return Ok(());
        }
        revisions.push(format!("^{tip}"));
        let dropped = git.list_commits(&["--ignore-missing", "--topo-order"], &revisions).await?;
        let Some(old_tip) = dropped.first() else { return Ok(()) };
        let dropped_set = BTreeSet::from_iter(&dropped);
        let is_dropped =
            |entry: &&StackEntry| entry.shipped_in.as_ref().is_some_and(|commit| dropped_set.contains(commit));
        let tasks = TaskCommit::read_all(git, &Vec::from_iter(shipped.iter().filter(is_dropped).cloned())).await?;

        let fork = git.merge_base(old_tip.as_str(), tip.as_str()).await?;
        let mut search = Search::new(git, config, fork.as_ref().unwrap_or(old_tip), tip).await?;
        let found = search.locate(&tasks).await?;
        let rewritten_paths = BTreeSet::from_iter(git.changed_paths(old_tip, tip).await?);
        for task in &tasks {
            let id = task.entry.id.clone();
            let is_untouched = !task.paths().any(|path| rewritten_paths.contains(path));
            match found.get(&id) {
                Some(commit) => self.landed.push(delegation::TaskCommit { id, commit: commit.clone() }),
                None if is_untouched || search.is_in_tip(task).await? => {
                    self.landed.push(delegation::TaskCommit { id, commit: tip.clone() });
                }
                None => self.lost.push(id),
            }
        }
        Ok(())
    }
}

/// Looks for the tasks that were not made on `old_base`, such as those that the Chief has restored or moved here. The
/// branch may have gained them before that commit.
async fn locate_in_earlier_history(
    git: &Git,
    config: &Config,
    tasks: &[TaskCommit],
    old_base: &Commit,
    tip: &Commit,
) -> Result<BTreeMap<TaskId, Commit>> {
    let parent_of = |task: &TaskCommit| task.change().map(|change| change.since[0].clone());
    let mut found = BTreeMap::new();
    for run in tasks.chunk_by(|below, above| parent_of(above).as_ref() == Some(&below.entry.commit)) {
        if let Some(parent) = parent_of(&run[0]).filter(|parent| parent != old_base)
            && let Some(fork) = git.merge_base(parent.as_str(), old_base.as_str()).await?
            && fork != *old_base
        {
            found.extend(Search::new(git, config, &fork, tip).await?.locate(run).await?);
        }
    }
    Ok(found)
}
