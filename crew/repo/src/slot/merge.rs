//! Merging and committing in a slot, with our own git.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use crewbus_protocol::task::Commit;

use super::Slot;
use crate::config::Config;

/// A merge that git could not finish.
pub struct Conflict {
    /// Empty if the commits have no history in common.
    pub paths: Vec<String>,
    /// Git's own account.
    pub said: String,
    /// The files, with conflict markers.
    tree: String,
    /// Each side of each conflict, as `git update-index --index-info` reads them.
    stages: Vec<String>,
}

fn path_of(stage: &str) -> &str {
    stage.split_once('\t').map_or(stage, |(_, path)| path)
}

impl Slot {
    /// What is checked out.
    pub fn head(&self) -> Result<Commit> {
        self.top.head()
    }

    /// Merges `commit` into what is checked out, unless they conflict, and then nothing changes. A generated file is no
    /// conflict: it keeps our side until it is rebuilt.
    pub async fn merge(&self, commit: &Commit, message: &str, config: &Config) -> Result<Option<Conflict>> {
        let git = &self.top.git;
        let head = self.head()?;
        if git.is_ancestor(commit, &head).await? {
            return Ok(None);
        }
        self.withdraw_git()?;
        let mut conflict = match self.merge_trees(commit).await {
            Ok(merged) => merged,
            Err(_) => {
                self.top.fetch_missing(commit).await;
                self.merge_trees(commit).await?
            }
        };
        let has_only_generated =
            !conflict.paths.is_empty() && conflict.paths.iter().all(|path| config.is_generated(path));
        if !conflict.said.is_empty() && !has_only_generated {
            conflict.paths.retain(|path| !config.is_generated(path));
            return Ok(Some(conflict));
        }
        self.check_out_merge(&conflict, commit, config).await?;
        let tree = if has_only_generated { git.run(&["write-tree"]).await? } else { conflict.tree };
        self.top.set_head(&git.commit_tree(&tree, &[&head, commit], message).await?)?;
        Ok(None)
    }

    /// `said` is empty if there is no conflict.
    async fn merge_trees(&self, commit: &Commit) -> Result<Conflict> {
        let git = &self.top.git;
        let output = git.output(&["merge-tree", "--write-tree", "-z", "HEAD", commit.as_str()]).await?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut fields = text.split('\0');
        let tree = fields.next().unwrap_or_default().to_owned();
        let stages: Vec<_> = fields.by_ref().take_while(|field| !field.is_empty()).map(str::to_owned).collect();
        let mut paths: Vec<_> = stages.iter().map(|stage| path_of(stage).to_owned()).collect();
        paths.dedup();
        let said = match output.status.code() {
            Some(0) => String::new(),
            Some(1) if !tree.is_empty() => {
                fields.filter(|field| field.ends_with('\n')).chain(["The merge failed."]).collect()
            }
            _ if !git.succeeds(&["merge-base", "HEAD", commit.as_str()]).await? => {
                "It has no history in common with the crew's branch.".to_owned()
            }
            _ => bail!("git cannot merge {}: {}", commit.short(), String::from_utf8_lossy(&output.stderr).trim()),
        };
        Ok(Conflict { paths, said, tree, stages })
    }

    /// Checks out the result of a merge, with our side of each generated file that is in conflict.
    async fn check_out_merge(&self, merged: &Conflict, commit: &Commit, config: &Config) -> Result<()> {
        if self.top.check_out(&merged.tree).await.is_err() {
            self.top.fetch_missing(commit).await;
            self.top.check_out(&merged.tree).await?;
        }
        let generated = merged.stages.iter().map(|stage| path_of(stage)).filter(|path| config.is_generated(path));
        let pathspecs: String = generated.map(|path| format!(":(literal){path}\0")).collect();
        if !pathspecs.is_empty() {
            let from =
                ["restore", "--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul"];
            self.top.git.run_with_input(&from, pathspecs.as_bytes()).await?;
        }
        Ok(())
    }

    /// Leaves the merge of `commit` in the tree, unfinished, as `git merge` would.
    pub(super) async fn leave_unfinished(&self, conflict: &Conflict, commit: &Commit, config: &Config) -> Result<()> {
        if conflict.tree.is_empty() {
            return Ok(());
        }
        self.check_out_merge(conflict, commit, config).await?;
        self.top.unstage(&conflict.paths.iter().map(PathBuf::from).collect::<Vec<_>>()).await?;
        let stages = conflict.stages.iter().filter(|stage| !config.is_generated(path_of(stage)));
        let entries: String = stages.map(|stage| format!("{stage}\0")).collect();
        self.top.git.run_with_input(&["update-index", "-z", "--index-info"], entries.as_bytes()).await?;
        Ok(self.top.set_merge_head(Some(commit))?)
    }

    /// Commits what generators have done to the generated files, and gives the result. With `amend` they join the
    /// commit that is checked out.
    pub async fn commit_generated(&self, amend: bool, config: &Config) -> Result<Commit> {
        self.withdraw_git()?;
        let git = &self.top.git;
        let head = self.head()?;
        let changes = self.top.changes(&self.private_files("".as_ref())).await?;
        let touched = changes.tracked.into_iter().chain(changes.untracked);
        let rebuilt: Vec<_> = touched.filter(|path| config.is_generated(&path.to_string_lossy())).collect();
        if rebuilt.is_empty() {
            return Ok(head);
        }
        self.top.stage(rebuilt).await?;
        let tree = git.run(&["write-tree"]).await?;
        let commit = if amend {
            let described = git.run(&["log", "-1", "--format=%P%n%B", "HEAD"]).await?;
            let (parents, message) = described.split_once('\n').context("git did not describe the merge")?;
            let parents = parents.split(' ').map(crate::git::parse_commit).collect::<Result<Vec<_>>>()?;
            git.commit_tree(&tree, &parents.iter().collect::<Vec<_>>(), message).await?
        } else {
            git.commit_tree(&tree, &[&head], "Rebuild the generated files").await?
        };
        self.top.set_head(&commit)?;
        Ok(commit)
    }
}
