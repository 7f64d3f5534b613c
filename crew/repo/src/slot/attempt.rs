//! An attempt's work in a slot: starting from the last attempt's, and saving it however the attempt ends.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_protocol::{
    Fence, Name, TaskId,
    task::{Commit, Task},
};

use super::{AttemptId, Slot, agent_repository::AgentRepository, checkout::Checkout, collect::FinalFiles, put_aside};
use crate::{
    Project,
    config::Config,
    git::Git,
    refs::{self, LEFTOVERS, attempt_branch},
};

/// What earlier attempts left behind.
#[derive(Default)]
pub struct PreviousWork {
    /// Their commits are in the slot.
    pub is_merged: bool,
    /// Their commits could not be merged with the integration head.
    pub conflicting: Option<Commit>,
    /// The refs of what the last one to leave any left uncommitted, stashed or on another branch.
    pub leftovers: Vec<String>,
    /// The files of a merge of the user's branch that is left for this attempt to finish.
    pub unmerged: Vec<String>,
}

pub enum SavedWork {
    /// The head of the attempt's branch, which has all the final files.
    Committed(Commit),
    /// Why they cannot be submitted. They are kept as the attempt's leftovers.
    Refused(String),
}

impl Slot {
    /// Merges in the commits of the task's last attempt, and begins its present one. `start` is checked out.
    pub async fn resume(&self, task: &Task, start: &Commit, config: &Config) -> Result<PreviousWork> {
        let git = &self.project.git;
        let mut previous = PreviousWork::default();
        for earlier in task.history.iter().rev() {
            let unsaved = self.project.recover(&task.id, earlier.fence, &earlier.agent).await?;
            if previous.leftovers.is_empty() {
                previous.leftovers = self.project.leftovers_of(&task.id, earlier.fence).await?;
            }
            let named = earlier.commit.as_ref().or(unsaved.as_ref());
            let revision = named.map_or_else(|| attempt_branch(&task.id, earlier.fence), Commit::to_string);
            if let Some(commit) = git.commit(&revision).await?
                && !git.is_ancestor(&commit, start).await?
            {
                match self.merge(&commit, &format!("Take up the last attempt at {}", task.id), config).await? {
                    None => previous.is_merged = true,
                    Some(_) => previous.conflicting = Some(commit),
                }
                break;
            }
        }
        if let Some(chore) = task.chore.as_ref().filter(|_| task.is_repair())
            && let Some(conflict) = self.merge(&chore.commit, "Merge the base branch", config).await?
        {
            self.leave_unfinished(&conflict, &chore.commit, config).await?;
            previous.unmerged = conflict.paths;
        }
        let fence = task.fence.context("the task is not claimed")?;
        let branch = attempt_branch(&task.id, fence);
        git.keep_displaced(&branch, &self.head()?).await?;
        git.set_ref(&branch, &self.head()?).await?;
        // The tree is whole before the attempt begins, or what it lacks would be saved as the attempt's work.
        self.check_out_submodules(config).await?;
        self.update(|state| state.attempt = Some(AttemptId { task: task.id.clone(), fence }))?;
        self.write_git_directories().await?;
        Ok(previous)
    }

    /// Whether the tree has an attempt's work, as it does from [`Self::resume`] to [`Self::end_attempt`].
    pub fn has_attempt(&self) -> bool {
        self.state().attempt.is_some()
    }

    /// Says that the attempt's work is saved, so the tree may be reset.
    pub fn end_attempt(&self) -> Result<()> {
        self.update(|state| state.attempt = None)
    }

    async fn collect(&self) -> Result<FinalFiles> {
        let git_state = self.collect_commits().await?;
        self.collect_files(git_state).await
    }

    /// A commit of the final files on top of the agent's own, unless its last one has them already.
    async fn commit_files(&self, files: &FinalFiles, message: &str) -> Result<Commit> {
        let head = self.head()?;
        let merge_head = self.top.merge_head();
        if merge_head.is_none() && self.top.git.run(&["rev-parse", "HEAD^{tree}"]).await? == files.tree {
            return Ok(head);
        }
        let parents: Vec<_> = [&head].into_iter().chain(&merge_head).collect();
        self.top.git.commit_tree(&files.tree, &parents, message).await
    }

    /// Commits everything to the attempt's branch, wherever the command has left HEAD.
    pub async fn save_work(&self, message: &str) -> Result<SavedWork> {
        let attempt = self.state().attempt.context("no attempt has begun in this slot")?;
        let files = self.collect().await?;
        if let Some(problem) = files.problem.clone() {
            self.keep_as_leftovers(&attempt, &files).await?;
            self.end_attempt()?;
            return Ok(SavedWork::Refused(problem));
        }
        let commit = self.commit_files(&files, message).await?;
        self.project.git.set_ref(&attempt_branch(&attempt.task, attempt.fence), &commit).await?;
        self.top.set_head(&commit)?;
        self.top.set_merge_head(None)?;
        self.end_attempt()?;
        Ok(SavedWork::Committed(commit))
    }

    async fn keep_as_leftovers(&self, attempt: &AttemptId, files: &FinalFiles) -> Result<()> {
        let git = &self.project.git;
        let commit = self.commit_files(files, "Keep what an attempt left uncommitted").await?;
        if let Some(head) = &files.usable_head {
            git.set_ref(&attempt_branch(&attempt.task, attempt.fence), head).await?;
        }
        if files.usable_head.as_ref() != Some(&commit) {
            git.set_ref(&refs::of_attempt(LEFTOVERS, &attempt.task, attempt.fence), &commit).await?;
        }
        Ok(())
    }

    /// Ends an attempt whose work is not saved yet, if there is one, as when its worker was killed. Its commits go to
    /// its branch, and its other changes to its leftovers. If git cannot store them, the whole tree is kept.
    pub async fn rescue(&self) -> Result<()> {
        let Some(attempt) = self.state().attempt else { return Ok(()) };
        let saved = async { self.keep_as_leftovers(&attempt, &self.collect().await?).await };
        if let Err(error) = saved.await
            && self.top.tree.exists()
        {
            self.paths.wait_until_idle().await?;
            self.remove_all_git_directories()?;
            let kept = put_aside(&self.paths.root, &self.top.tree)?;
            tracing::warn!(
                "[{}] {}: git cannot store its changes, so its files are kept in {}: {error:#}",
                self.name,
                attempt.task,
                kept.display()
            );
        }
        self.end_attempt()
    }
}

impl Project {
    /// The refs of what an attempt left uncommitted, stashed or on another branch.
    pub async fn leftovers_of(&self, task: &TaskId, fence: Fence) -> Result<Vec<String>> {
        let own = refs::of_attempt(LEFTOVERS, task, fence);
        let listed = self.git.run(&["for-each-ref", "--format=%(refname)", &own, &format!("{own}-*")]).await?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// The view of a slot that another process has, for reading only.
    fn view_of(&self, root: &Path) -> Checkout {
        Checkout::new(root.join("tree"), root.join("git"), self.common.clone(), &Name::chief())
    }

    /// Saves the work of an attempt whose worker has not. If that worker is still there, as it may be when it has
    /// lost its claim, this gives the commit that the attempt has got to.
    async fn recover(&self, task: &TaskId, fence: Fence, agent: &Name) -> Result<Option<Commit>> {
        let Some(root) = self.slot_of(&AttemptId { task: task.clone(), fence })? else { return Ok(None) };
        match Slot::open(self, &root, agent)? {
            Some(slot) if slot.is_handed_over() => Ok(None),
            Some(slot) => slot.rescue().await.map(|()| None),
            None => Ok(self.import_from(&root, "HEAD").await),
        }
    }

    /// `None` if the slot has no such commit, or a git directory that cannot be read just now.
    async fn import_from(&self, root: &Path, revision: &str) -> Option<Commit> {
        let checkout = self.view_of(root);
        let repository = AgentRepository::copy(&checkout, root).await.ok()??;
        let commit = repository.commit(revision).await.ok()??;
        repository.import(&BTreeSet::from([commit.clone()])).await.ok().map(|()| commit)
    }

    /// Whether the repository has a submitted commit. An agent that submits by hand may have it only in its slot so far.
    pub async fn obtain(&self, commit: &Commit, task: &TaskId, fence: Fence) -> Result<bool> {
        if self.git.commit(commit.as_str()).await?.is_some() {
            return Ok(true);
        }
        if let Some(root) = self.slot_of(&AttemptId { task: task.clone(), fence })? {
            self.import_from(&root, commit.as_str()).await;
        }
        Ok(self.git.commit(commit.as_str()).await?.is_some())
    }

    /// Git for reading the tree in which an attempt is under way: a slot's, or a worktree that a person has.
    pub async fn tree_in_use(&self, task: &TaskId, fence: Fence) -> Result<Option<Git>> {
        if let Some(root) = self.slot_of(&AttemptId { task: task.clone(), fence })? {
            return Ok(Some(self.view_of(&root).git));
        }
        let worktree: Option<PathBuf> = self.git.worktree_of(&attempt_branch(task, fence)).await?;
        Ok(worktree.as_deref().map(Git::at))
    }
}
