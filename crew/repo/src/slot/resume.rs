//! Begins an attempt in a slot, starting from the work of the task's earlier attempts.

use anyhow::{Context, Result};
use crewbus_protocol::task::{Commit, Task};

use super::{Slot, state::AttemptId};
use crate::config::Config;

/// What an attempt inherits from earlier ones.
#[derive(Default)]
pub struct PreviousWork {
    /// Whether their commits have been merged into the slot.
    pub is_merged: bool,
    /// Their last commit, if it could not be merged with the integration head.
    pub conflicting_commit: Option<Commit>,
    /// The refs of what was left uncommitted, stashed or on another branch, by the latest attempt that left anything.
    pub leftover_refs: Vec<String>,
    /// For a task that repairs a conflict with the base branch, the files of the merge that it has to finish.
    pub conflicted_paths: Vec<String>,
}

impl Slot {
    /// Merges in the commits of the task's last attempt, and begins its present one. `start` must be checked out.
    pub async fn resume(&self, task: &Task, start: &Commit, config: &Config) -> Result<PreviousWork> {
        let mut previous = self.merge_earlier_attempt(task, start, config).await?;
        if task.is_base_repair()
            && let Some(maintenance) = &task.maintenance
            && let Some(conflict) = self.merge(&maintenance.commit, "Merge the base branch", config).await?
        {
            self.leave_merge_unfinished(&conflict, &maintenance.commit, config).await?;
            previous.conflicted_paths = conflict.paths;
        }

        let attempt = AttemptId::new(&task.id, task.fence.context("the task is not claimed")?);
        let branch = attempt.branch();
        let head = self.head()?;
        self.project.git.save_displaced_tip(&branch, &head).await?;
        self.project.git.set_ref(&branch, &head).await?;

        // The working tree must be complete before the attempt is recorded. Otherwise, after a crash, the missing files
        // would be saved as the attempt's work.
        self.check_out_submodules(config).await?;
        self.update_state(|state| state.attempt = Some(attempt))?;
        self.write_agent_git_directories().await?;
        Ok(previous)
    }

    /// Merges the latest attempt that has commits which `start` lacks.
    async fn merge_earlier_attempt(&self, task: &Task, start: &Commit, config: &Config) -> Result<PreviousWork> {
        let git = &self.project.git;
        let mut previous = PreviousWork::default();
        for earlier in task.history.iter().rev() {
            let attempt = AttemptId::new(&task.id, earlier.fence);
            let unsaved_head = self.project.recover_attempt(&attempt, &earlier.agent).await?;
            if previous.leftover_refs.is_empty() {
                previous.leftover_refs = self.project.leftover_refs(&task.id, earlier.fence).await?;
            }

            let revision = match earlier.commit.as_ref().or(unsaved_head.as_ref()) {
                Some(commit) => commit.to_string(),
                None => attempt.branch(),
            };
            let Some(commit) = git.resolve_commit(&revision).await? else { continue };
            if git.is_ancestor(&commit, start).await? {
                continue;
            }

            let message = format!("Take up the last attempt at {}", task.id);
            let conflict = self.merge(&commit, &message, config).await?;
            if conflict.is_some() {
                previous.conflicting_commit = Some(commit);
            } else {
                previous.is_merged = true;
            }
            break;
        }
        Ok(previous)
    }
}
