//! `task take`: turns a slot's working tree into an ordinary worktree of the user's repository, keeping its files.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use crewbus_exec::files;
use crewbus_protocol::{
    Name,
    task::{Commit, Task},
};

use super::{Slot, state::AttemptId};
use crate::{Project, git::Git, refs::attempt_branch};

impl Project {
    /// The worktree for a task that `person` has just taken, or `None` while a worker still has the task's slot.
    ///
    /// If no attempt was running, it is a new worktree with the task's work so far on top of `head`. That is the head
    /// of the task's stack, if it has unshipped work.
    pub async fn take_worktree(&self, task: &Task, person: &Name, head: Option<&Commit>) -> Result<Option<PathBuf>> {
        let slot = if let Some(root) = self.slot_with_task(task)? {
            let Some(slot) = Slot::open(self, &root, person)? else { return Ok(None) };
            // Its worker may have handed it over already, which is as good.
            slot.hand_over(&task.id)?;
            slot
        } else {
            let Some(slot) = self.new_slot_for_person(task, person, head).await? else { return Ok(None) };
            slot
        };

        if !slot.state().is_user_worktree {
            let fence = task.fence.context("the task is not claimed")?;
            slot.convert_to_worktree(&attempt_branch(&task.id, fence)).await?;
        }
        Ok(Some(slot.paths.tree()))
    }

    /// The folder of the slot that has been handed over for the task, or else that has its interrupted attempt.
    fn slot_with_task(&self, task: &Task) -> Result<Option<PathBuf>> {
        if let Some(root) = self.handed_over_slot(&task.id)? {
            return Ok(Some(root));
        }
        let Some(interrupted) = task.history.last() else { return Ok(None) };
        self.slot_with_attempt(&AttemptId::new(&task.id, interrupted.fence))
    }

    /// Begins the person's attempt in a fresh slot. Returns `None` if a worker has handed over its own slot meanwhile.
    async fn new_slot_for_person(&self, task: &Task, person: &Name, head: Option<&Commit>) -> Result<Option<Slot>> {
        let slot = Slot::claim(self, person).await?;
        let base = self.base_commit().await?;
        let start = self.start_commit(head, &base).await?;
        let config = self.config_at(&base).await?;
        slot.reset(&start, &config).await?;

        if !slot.hand_over(&task.id)? {
            return Ok(None);
        }
        slot.resume(task, &start, &config).await?;
        Ok(Some(slot))
    }
}

impl Slot {
    /// Whether a slot that was handed over has changes that are not committed.
    pub async fn has_uncommitted_changes(&self) -> Result<bool> {
        if !self.state().is_user_worktree {
            return Ok(self.has_attempt());
        }
        let status = Git::at(&self.checkout.tree).run(&["status", "--porcelain"]).await?;
        Ok(!status.is_empty())
    }

    /// Makes the working tree a worktree on `branch`, with the agent's commits and any unfinished merge.
    async fn convert_to_worktree(&self, branch: &str) -> Result<()> {
        self.collect_commits().await?;
        self.remove_all_git_directories()?;
        self.write_submodule_git_directories().await?;
        self.project.git.set_ref(branch, &self.head()?).await?;
        self.register_worktree(branch).await?;

        let git_dir = PathBuf::from(Git::at(&self.checkout.tree).run(&["rev-parse", "--absolute-git-dir"]).await?);
        self.checkout.copy_index_to(&git_dir)?;
        if let Some(commit) = self.checkout.merge_head() {
            fs::write(git_dir.join("MERGE_HEAD"), format!("{commit}\n"))?;
        }

        self.update_state(|state| {
            state.attempt = None;
            state.is_user_worktree = true;
        })
    }

    /// Git adds a worktree only in an empty folder. So it is added in one, and its `.git` file is then moved here.
    async fn register_worktree(&self, branch: &str) -> Result<()> {
        let git = &self.project.git;
        let slot_name = self.paths.root.file_name().expect("a slot has a name");
        let empty_folder = self.paths.root.join(slot_name).with_added_extension("slot");
        files::remove(&empty_folder)?;

        let add = ["-c", "core.sparseCheckout=false", "worktree", "add", "--quiet", "--force", "--no-checkout"];
        let short_branch = branch.trim_start_matches("refs/heads/");
        git.run(&[&add[..], &[&empty_folder.to_string_lossy(), short_branch]].concat()).await?;

        fs::rename(empty_folder.join(".git"), self.checkout.tree.join(".git"))?;
        fs::remove_dir(empty_folder)?;
        git.run(&["worktree", "repair", &self.checkout.tree.to_string_lossy()]).await?;
        Ok(())
    }
}
