//! Reaches the work of an attempt that another process began, and that may still be in that process's slot.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use crewbus_protocol::{Fence, Name, TaskId, task::Commit};

use super::{Slot, agent_repository::AgentRepository, checkout::Checkout, state::AttemptId};
use crate::{
    Project,
    git::{Git, Interrupted},
};

impl Project {
    /// The refs of what an attempt left uncommitted, stashed or on another branch.
    pub async fn leftover_refs(&self, task: &TaskId, fence: Fence) -> Result<Vec<String>> {
        let uncommitted = AttemptId::new(task, fence).leftover_ref();
        let side_work = format!("{uncommitted}-*");
        let listing = self.git.run(&["for-each-ref", "--format=%(refname)", &uncommitted, &side_work]).await?;
        Ok(listing.lines().map(str::to_owned).collect())
    }

    /// Makes sure that the repository has a submitted commit, and returns false if it cannot be found.
    ///
    /// An agent that runs `task submit` itself may so far have the commit only in its slot. It is imported from there.
    pub async fn import_submitted_commit(&self, commit: &Commit, task: &TaskId, fence: Fence) -> Result<bool> {
        if self.git.resolve_commit(commit.as_str()).await?.is_some() {
            return Ok(true);
        }
        if let Some(root) = self.slot_with_attempt(&AttemptId::new(task, fence))? {
            self.import_from_slot(&root, commit.as_str()).await?;
        }
        Ok(self.git.resolve_commit(commit.as_str()).await?.is_some())
    }

    /// A git for reading the working tree of a running attempt: a slot's, or the worktree of a person who has the task.
    pub async fn git_for_running_attempt(&self, task: &TaskId, fence: Fence) -> Result<Option<Git>> {
        let attempt = AttemptId::new(task, fence);
        if let Some(root) = self.slot_with_attempt(&attempt)? {
            return Ok(Some(self.unlocked_checkout(&root).git));
        }
        let worktree = self.git.worktree_of(&attempt.branch()).await?;
        Ok(worktree.as_deref().map(Git::at))
    }

    /// Saves the work of an attempt whose own worker has not.
    ///
    /// A worker that has lost its claim may still be running, with its slot locked. This then returns the commit that
    /// the attempt has reached.
    pub(super) async fn recover_attempt(&self, attempt: &AttemptId, agent: &Name) -> Result<Option<Commit>> {
        let Some(root) = self.slot_with_attempt(attempt)? else {
            self.save_old_worktree(attempt, agent).await?;
            return Ok(None);
        };
        let Some(slot) = Slot::open(self, &root, agent)? else {
            return self.import_from_slot(&root, "HEAD").await;
        };
        if !slot.is_handed_over() {
            slot.save_unfinished_attempt().await?;
        }
        Ok(None)
    }

    /// Imports a commit from a slot that another process has locked.
    ///
    /// Returns `None` if there is no such commit, or if it cannot be read, since the agent may be changing its git
    /// directory.
    async fn import_from_slot(&self, root: &Path, revision: &str) -> Result<Option<Commit>> {
        match self.try_import_from_slot(root, revision).await {
            Err(error) if !error.is::<Interrupted>() => {
                tracing::debug!("cannot import {revision} from {}: {error:#}", root.display());
                Ok(None)
            }
            imported => imported,
        }
    }

    async fn try_import_from_slot(&self, root: &Path, revision: &str) -> Result<Option<Commit>> {
        let checkout = self.unlocked_checkout(root);
        let Some(repository) = AgentRepository::copy(&checkout, root).await? else { return Ok(None) };
        let Some(commit) = repository.resolve_commit(revision).await? else { return Ok(None) };
        repository.import(&BTreeSet::from([commit.clone()])).await?;
        Ok(Some(commit))
    }

    /// The checkout of a slot that this process has not locked. Its files and its index must only be read.
    fn unlocked_checkout(&self, root: &Path) -> Checkout {
        Checkout::new(root.join("tree"), root.join("git"), self.common_dir.clone(), &Name::chief())
    }
}
