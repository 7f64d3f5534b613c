//! Begins an attempt in a slot, starting from the work of the task's earlier attempts.

use anyhow::{Context, Result};
use crewbus_protocol::{
    sanitize_line,
    task::{Commit, Task},
};

use super::{Slot, state::AttemptId};
use crate::{
    config::Config,
    git::{Change, Side},
};

/// Begins the message of the commit that holds the work of earlier attempts.
pub const TAKE_UP_SUBJECT: &str = "Take up the last attempt at";

/// What an attempt inherits from earlier ones.
#[derive(Default)]
pub struct PreviousWork {
    /// Whether their work is in the slot.
    pub is_merged: bool,
    /// Their work, if it conflicts with the commit that this attempt starts from.
    pub conflicting: Option<Change>,
    /// The refs of what was left uncommitted, stashed or on another branch, by the latest attempt that left anything.
    pub leftover_refs: Vec<String>,
}

impl Slot {
    /// Applies the work of the task's last attempt, and begins its present one. `start` must be checked out.
    pub async fn resume(&self, task: &Task, start: &Commit, config: &Config) -> Result<PreviousWork> {
        let previous = self.take_up_earlier_attempt(task, start, config).await?;

        let attempt = AttemptId::new(&task.id, task.fence.context("the task is not claimed")?);
        let branch = attempt.branch();
        let head = self.head()?;
        self.project.git.save_displaced_tip(&branch, &head).await?;
        self.project.git.set_ref(&attempt.start_ref(), start).await?;
        self.project.git.set_ref(&branch, &head).await?;

        // The working tree must be complete before the attempt is recorded. Otherwise, after a crash, the missing files
        // would be saved as the attempt's work.
        self.check_out_submodules(config).await?;
        self.update_state(|state| state.attempt = Some(attempt))?;
        self.write_agent_git_directories().await?;
        Ok(previous)
    }

    /// Applies the change of the latest attempt that has made one. What that attempt was built on stays behind, since
    /// the user may have amended it away, or taken it out of the stack.
    async fn take_up_earlier_attempt(&self, task: &Task, start: &Commit, config: &Config) -> Result<PreviousWork> {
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
            let work = self.project_on_base().own_work(task, &commit, start).await?;
            if work.commits.is_empty() || work.change.since.is_empty() {
                continue;
            }
            let work = self.project.without_amended_start(work, &task.id, earlier.fence, Some(Side::Change)).await?;

            let message = format!("{TAKE_UP_SUBJECT} {}", sanitize_line(&task.id));
            if self.commit_change(&work.change, &message, config).await?.is_some() {
                previous.conflicting = Some(work.change);
            } else {
                previous.is_merged = true;
            }
            break;
        }
        Ok(previous)
    }
}
