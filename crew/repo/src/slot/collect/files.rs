//! Stages the files that an agent has changed, whether it has committed them or not.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;

use super::commits::AgentGitState;
use crate::slot::{Slot, checkout::Changes};

impl Slot {
    /// Stages every change except what `setup` made. Returns the folders that were repositories of their own.
    pub(super) async fn stage_changes(&self, git_state: &AgentGitState) -> Result<Vec<PathBuf>> {
        let never_committed = self.never_committed_paths_in(Path::new(""));
        let changes = self.flatten_nested_repositories(&never_committed).await?;

        let mut new_files = changes.untracked;
        new_files.extend(git_state.added_files.iter().filter(|path| !self.has_folder(path)).cloned());
        let unchanged_setup_files = self.unchanged_setup_files();
        new_files.retain(|path| {
            !unchanged_setup_files.contains(path)
                && !path.ancestors().any(|ancestor| never_committed.contains(ancestor))
        });

        let mut paths: Vec<_> = changes.tracked.into_iter().chain(new_files).collect();
        paths.retain(|path| !self.is_hidden_by_sparse_checkout(path, git_state));
        self.stage_even_if_unreadable(paths).await?;
        Ok(changes.nested_repositories)
    }

    /// Removes the `.git` of each nested repository, so that git sees plain files there, and then lists the changes.
    ///
    /// The result has all the folders that were nested repositories.
    async fn flatten_nested_repositories(&self, excluded: &BTreeSet<PathBuf>) -> Result<Changes> {
        let mut flattened = Vec::new();
        // One nested repository can hide another, so this repeats until it finds no new one.
        loop {
            let mut changes = self.checkout.final_changes(excluded).await?;
            if changes.nested_repositories.iter().all(|folder| flattened.contains(folder)) {
                changes.nested_repositories = flattened;
                return Ok(changes);
            }
            for folder in changes.nested_repositories {
                self.checkout.remove_git_directory(&folder)?;
                flattened.push(folder);
            }
        }
    }

    fn is_hidden_by_sparse_checkout(&self, path: &Path, git_state: &AgentGitState) -> bool {
        git_state.sparse_excluded_files.contains(path) && fs::symlink_metadata(self.checkout.tree.join(path)).is_err()
    }

    /// Stages the paths. If that fails, it restores the permissions in the working tree and tries once more.
    async fn stage_even_if_unreadable(&self, paths: Vec<PathBuf>) -> Result<()> {
        if self.checkout.stage(paths.clone()).await.is_ok() {
            return Ok(());
        }
        files::make_accessible(&self.checkout.tree)?;
        self.checkout.stage(paths).await
    }

    /// Describes each of the agent's nested worktrees that has staged files. One in an ignored folder does no harm.
    pub(super) async fn nested_worktree_problems(&self, worktrees: &[PathBuf]) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for worktree in worktrees {
            let path = worktree.display().to_string();
            let staged = self.git().list(&["--literal-pathspecs", "ls-files"], std::slice::from_ref(&path)).await?;
            if !staged.is_empty() {
                problems.push(format!(
                    "it has left the git worktree {path}, which would be submitted as a copy of the project; merge its \
                     work and remove it"
                ));
            }
        }
        Ok(problems)
    }
}
