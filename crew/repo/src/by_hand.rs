//! Looks at the worktree of an agent or a person who submits a commit by hand.

use anyhow::Result;
use crewbus_protocol::{Refusal, Resource, task::Commit};

use crate::{Project, config_values::PathPattern, screening::list_paths};

impl Project {
    /// Whether `commit` has something that the base branch and the crew's branches all lack.
    pub async fn has_own_work(&self, commit: &Commit) -> Result<bool> {
        let mut known = self.crew_branch_tips().await?;
        known.push(self.base_commit().await?);
        Ok(!self.git.work_beyond(commit, &known, &[]).await?.commits.is_empty())
    }

    /// Refuses a commit that lacks a file which its task names, and which `git add` has skipped since git ignores it.
    pub async fn require_named_files(&self, commit: &Commit, task_files: &[Resource]) -> Result<()> {
        let patterns: Vec<PathPattern> = task_files.iter().filter_map(PathPattern::of_resource).collect();
        let is_file = |path: &&str| self.git.directory.join(path).is_file();
        let pathspecs: Vec<String> = patterns
            .iter()
            .map(PathPattern::fixed_part)
            .filter(is_file)
            .map(|path| format!(":(literal){path}"))
            .collect();
        // The worktree says nothing about a commit that it does not have checked out.
        if pathspecs.is_empty() || self.git.head().await? != *commit {
            return Ok(());
        }

        let mut skipped =
            self.git.list(&["ls-files", "--others", "--ignored", "--exclude-standard"], &pathspecs).await?;
        let config = self.draft_config()?;
        skipped.retain(|path| !config.copy.iter().any(|copied| copied.matches(path)));
        if skipped.is_empty() {
            return Ok(());
        }
        let problem = format!(
            "the task names {}, which git ignores and the commit lacks; commit it after `git add --force`",
            list_paths(&skipped)
        );
        Err(Refusal::invalid("commit", problem).into())
    }
}
