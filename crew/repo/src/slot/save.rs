//! Saves an attempt's work from a slot into the user's repository, however the attempt ends.

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;

use super::{Slot, collect::CollectedWork, filesystem::move_aside, state::AttemptId};

/// What became of the files of an attempt that ended normally.
pub enum SavedWork {
    /// They are all in this commit, which is the tip of the attempt's branch.
    Committed(Commit),
    /// They cannot be submitted, for this reason. They are kept as the attempt's leftovers.
    Refused(String),
}

impl Slot {
    /// Commits everything to the attempt's branch, wherever the command has left HEAD, and ends the attempt.
    pub async fn save_work(&self, message: &str) -> Result<SavedWork> {
        let attempt = self.state().attempt.context("no attempt has begun in this slot")?;
        let work = self.collect_work().await?;
        if !work.problems.is_empty() {
            self.save_as_leftovers(&attempt, &work).await?;
            self.end_attempt()?;
            return Ok(SavedWork::Refused(work.problems.join("\n")));
        }

        let commit = self.commit_work(&work, message).await?;
        self.project.git.set_ref(&attempt.branch(), &commit).await?;
        self.checkout.set_head(&commit)?;
        self.checkout.set_merge_head(None)?;
        self.end_attempt()?;
        Ok(SavedWork::Committed(commit))
    }

    /// Ends an attempt whose work has not been saved, as when it failed or its worker was killed. If the slot has no
    /// such attempt, this does nothing.
    ///
    /// The attempt's commits go to its branch, and its other changes to its leftovers. If git cannot store them, the
    /// whole working tree is moved aside.
    pub async fn save_unfinished_attempt(&self) -> Result<()> {
        let Some(attempt) = self.state().attempt else { return Ok(()) };
        if let Err(error) = self.collect_as_leftovers(&attempt).await
            && self.checkout.tree.exists()
        {
            self.paths.wait_until_idle().await?;
            self.remove_all_git_directories()?;
            let new_path = move_aside(&self.paths.root, &self.checkout.tree)?;
            tracing::warn!(
                "[{}] {}: git cannot store its changes, so its files are kept in {}: {error:#}",
                self.agent,
                attempt.task,
                new_path.display()
            );
        }
        self.end_attempt()
    }

    async fn collect_as_leftovers(&self, attempt: &AttemptId) -> Result<()> {
        let work = self.collect_work().await?;
        self.save_as_leftovers(attempt, &work).await
    }

    /// Puts the agent's own commits on the attempt's branch, and a commit of all else under its leftover ref.
    async fn save_as_leftovers(&self, attempt: &AttemptId, work: &CollectedWork) -> Result<()> {
        let git = &self.project.git;
        let commit = self.commit_work(work, "Keep what an attempt left uncommitted").await?;
        if let Some(head) = &work.usable_head {
            git.set_ref(&attempt.branch(), head).await?;
        }
        if work.usable_head.as_ref() != Some(&commit) {
            git.set_ref(&attempt.leftover_ref(), &commit).await?;
        }
        Ok(())
    }

    /// Commits the final files on top of the agent's own commits, or returns its last commit if that has them already.
    async fn commit_work(&self, work: &CollectedWork, message: &str) -> Result<Commit> {
        let head = self.head()?;
        if let Some(merge_head) = self.checkout.merge_head() {
            return self.git().commit_tree(&work.tree, &[&head, &merge_head], message).await;
        }
        if self.checkout.head_tree().await? == work.tree {
            return Ok(head);
        }
        self.git().commit_tree(&work.tree, &[&head], message).await
    }

    /// Records that the attempt's work is saved, so that the slot may be reset.
    fn end_attempt(&self) -> Result<()> {
        self.update_state(|state| state.attempt = None)
    }
}
