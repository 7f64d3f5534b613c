//! Lets an agent do a finished task again, as a test. Its work gets no branch, and it is not shown what came later.

use std::fs;

use anyhow::Result;
use crewbus_protocol::task::Commit;

use super::{
    SavedWork, Slot,
    agent_repository::{INITIAL_REFS_FILE, REF_FORMAT},
    collect::TaskRules,
};
use crate::{config::Config, config_values::PathPattern};

impl Slot {
    /// Writes the agent's git directory with only the refs that are in the history of the commit that is checked out.
    /// Any other may lead to the task's accepted change.
    pub async fn begin_eval_replay(&self, config: &Config) -> Result<()> {
        self.remove_agent_git_directories()?;
        self.prepare_agent_git(config).await?;

        let only_earlier = format!("--merged={}", self.head()?);
        let listing = self.project.git.run(&["for-each-ref", REF_FORMAT, &only_earlier, "refs/tags"]).await?;
        let packed_refs: String = listing.lines().flat_map(|line| [line, "\n"]).collect();
        fs::write(self.paths.tree().join(".git/packed-refs"), &packed_refs)?;
        fs::write(self.checkout.private_dir.join(INITIAL_REFS_FILE), &packed_refs)?;
        Ok(())
    }

    /// Commits the final files on top of `start`. Only the slot's pin keeps that commit.
    pub async fn finish_eval_replay(
        &self,
        start: &Commit,
        named_files: &[PathPattern],
        config: &Config,
    ) -> Result<SavedWork> {
        let work = self.collect_work(Some(&TaskRules { named_files, limits: &config.submissions })).await?;
        let problems: Vec<String> = work.problems.into_iter().chain(work.excess).collect();
        if !problems.is_empty() {
            return Ok(SavedWork::Refused { reason: problems.join("\n"), work: None });
        }

        let commit = self.git().commit_tree(&work.tree, &[start], "Replay a task").await?;
        self.pin(&commit).await?;
        let changed_paths = self.git().changed_paths(start, &commit).await?;
        Ok(SavedWork::Committed { commit, changed_paths })
    }
}
