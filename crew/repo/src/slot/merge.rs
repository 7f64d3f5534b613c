//! Merges commits in a slot and commits its generated files, using the private git directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use crewbus_protocol::task::Commit;

use super::Slot;
use crate::{config::Config, git::parse_commit};

/// A merge that git could not finish.
pub struct Conflict {
    /// The files in conflict. This is empty if the commits have no history in common.
    pub paths: Vec<String>,
    /// Git's description of the conflict.
    pub git_message: String,
    /// The id of a git tree that has the files with conflict markers. This too is empty with no history in common.
    tree: String,
    /// An index entry for each side of each conflict, in the form that `git update-index --index-info` reads.
    index_entries: Vec<String>,
}

impl Conflict {
    fn is_only_in_generated_files(&self, config: &Config) -> bool {
        !self.paths.is_empty() && self.paths.iter().all(|path| config.is_generated(path))
    }
}

/// The result of `git merge-tree`, which changes no file.
enum TreeMerge {
    Clean { tree: String },
    Conflicted(Conflict),
}

/// The path in an index entry, which is "MODE ID STAGE\tPATH".
fn entry_path(entry: &str) -> &str {
    entry.split_once('\t').map_or(entry, |(_, path)| path)
}

impl Slot {
    /// Merges `commit` into the one that is checked out. If they conflict, it returns the conflict and changes no file.
    ///
    /// A conflict in a generated file does not count. The file keeps our side until it is rebuilt.
    pub async fn merge(&self, commit: &Commit, message: &str, config: &Config) -> Result<Option<Conflict>> {
        let git = self.git();
        let head = self.head()?;
        if git.is_ancestor(commit, &head).await? {
            return Ok(None);
        }
        self.remove_agent_git_directories()?;

        let merged = match self.merge_trees(commit).await {
            Ok(merged) => merged,
            // The cause may be files that are still on the server. Any other error comes up again.
            Err(_) => {
                self.checkout.fetch_missing(commit).await;
                self.merge_trees(commit).await?
            }
        };
        let tree = match merged {
            TreeMerge::Clean { tree } => {
                self.check_out_merged_tree(&tree, commit).await?;
                tree
            }
            TreeMerge::Conflicted(conflict) if conflict.is_only_in_generated_files(config) => {
                self.check_out_conflict(&conflict, commit, config).await?;
                git.run(&["write-tree"]).await?
            }
            TreeMerge::Conflicted(mut conflict) => {
                conflict.paths.retain(|path| !config.is_generated(path));
                return Ok(Some(conflict));
            }
        };

        let merge_commit = git.commit_tree(&tree, &[&head, commit], message).await?;
        self.checkout.set_head(&merge_commit)?;
        Ok(None)
    }

    async fn merge_trees(&self, commit: &Commit) -> Result<TreeMerge> {
        let git = self.git();
        let output = git.output(&["merge-tree", "--write-tree", "-z", "HEAD", commit.as_str()]).await?;

        // The fields are the tree's id, the index entries of the conflicts, an empty field, and then the messages.
        let stdout = String::from_utf8_lossy(&output.stdout);
        let mut fields = stdout.split('\0');
        let tree = fields.next().unwrap_or_default().to_owned();
        let index_entries: Vec<_> = fields.by_ref().take_while(|field| !field.is_empty()).map(str::to_owned).collect();

        let description = match output.status.code() {
            Some(0) => return Ok(TreeMerge::Clean { tree }),
            Some(1) if !tree.is_empty() => {
                // Each message has several fields, and only the one for people ends with a newline.
                let messages: String = fields.filter(|field| field.ends_with('\n')).collect();
                format!("{messages}The merge failed.")
            }
            _ => {
                let has_common_history = git.succeeds(&["merge-base", "HEAD", commit.as_str()]).await?;
                if has_common_history {
                    bail!("git cannot merge {}: {}", commit.short(), String::from_utf8_lossy(&output.stderr).trim());
                }
                "It has no history in common with the crew's branch.".to_owned()
            }
        };

        let mut paths: Vec<_> = index_entries.iter().map(|entry| entry_path(entry).to_owned()).collect();
        paths.dedup();
        Ok(TreeMerge::Conflicted(Conflict { paths, git_message: description, tree, index_entries }))
    }

    /// Checks out the result of merging `commit`. If that fails, it fetches the commit's files and tries once more.
    async fn check_out_merged_tree(&self, tree: &str, commit: &Commit) -> Result<()> {
        if self.checkout.check_out(tree).await.is_err() {
            self.checkout.fetch_missing(commit).await;
            self.checkout.check_out(tree).await?;
        }
        Ok(())
    }

    /// Checks out the files with their conflict markers, except that a generated file gets our side.
    async fn check_out_conflict(&self, conflict: &Conflict, commit: &Commit, config: &Config) -> Result<()> {
        self.check_out_merged_tree(&conflict.tree, commit).await?;

        let mut pathspecs = String::new();
        for entry in &conflict.index_entries {
            let path = entry_path(entry);
            if config.is_generated(path) {
                pathspecs += &format!(":(literal){path}\0");
            }
        }
        if !pathspecs.is_empty() {
            let args =
                ["restore", "--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul"];
            self.git().run_with_input(&args, pathspecs.as_bytes()).await?;
        }
        Ok(())
    }

    /// Leaves the conflicted merge of `commit` in the working tree and the index, as `git merge` would.
    pub(super) async fn leave_merge_unfinished(
        &self,
        conflict: &Conflict,
        commit: &Commit,
        config: &Config,
    ) -> Result<()> {
        if conflict.tree.is_empty() {
            return Ok(());
        }
        self.check_out_conflict(conflict, commit, config).await?;

        // In the index, the entries for the sides of each conflict replace the file with the markers.
        let paths: Vec<_> = conflict.paths.iter().map(PathBuf::from).collect();
        self.checkout.remove_from_index(&paths).await?;
        let mut index_info = String::new();
        for entry in &conflict.index_entries {
            if !config.is_generated(entry_path(entry)) {
                index_info += &format!("{entry}\0");
            }
        }
        self.git().run_with_input(&["update-index", "-z", "--index-info"], index_info.as_bytes()).await?;

        self.checkout.set_merge_head(Some(commit))?;
        Ok(())
    }

    /// Commits the changes that generators have made to the generated files, and returns the new HEAD.
    ///
    /// With `amend` the changes become part of the commit that is checked out. Otherwise they get their own commit.
    pub async fn commit_generated(&self, amend: bool, config: &Config) -> Result<Commit> {
        self.remove_agent_git_directories()?;
        let head = self.head()?;

        let changes = self.checkout.changes(&self.never_committed_paths_in(Path::new(""))).await?;
        let mut rebuilt: Vec<_> = changes.tracked.into_iter().chain(changes.untracked).collect();
        rebuilt.retain(|path| config.is_generated(&path.to_string_lossy()));
        if rebuilt.is_empty() {
            return Ok(head);
        }

        self.checkout.stage(rebuilt).await?;
        let tree = self.git().run(&["write-tree"]).await?;
        let commit = if amend {
            self.amend_head_with(&tree).await?
        } else {
            self.git().commit_tree(&tree, &[&head], "Rebuild the generated files").await?
        };
        self.checkout.set_head(&commit)?;
        Ok(commit)
    }

    /// Makes a commit of `tree` that has the parents and the message of HEAD.
    async fn amend_head_with(&self, tree: &str) -> Result<Commit> {
        let description = self.git().run(&["log", "-1", "--format=%P%n%B", "HEAD"]).await?;
        let (parent_ids, message) = description.split_once('\n').context("git did not describe the merge")?;
        let parents = parent_ids.split(' ').map(parse_commit).collect::<Result<Vec<_>>>()?;
        let parents: Vec<&Commit> = parents.iter().collect();
        self.git().commit_tree(tree, &parents, message).await
    }
}
