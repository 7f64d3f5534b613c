//! Common git commands, with their output parsed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;

use super::{Git, parse_commit};

impl Git {
    /// The commit that `revision` names, or `None` if this repository does not have it.
    pub async fn resolve_commit(&self, revision: &str) -> Result<Option<Commit>> {
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")];
        let output = self.output(&args).await?;
        match output.status.code() {
            Some(0) => parse_commit(&String::from_utf8_lossy(&output.stdout)).map(Some),
            Some(1) => Ok(None),
            _ => Err(self.command_error(&args, &output)),
        }
    }

    pub async fn head(&self) -> Result<Commit> {
        self.resolve_commit("HEAD")
            .await?
            .with_context(|| format!("{} has no commit checked out", self.directory.display()))
    }

    /// Whether the history of `descendant` includes `ancestor`. A commit counts as its own ancestor.
    pub async fn is_ancestor(&self, ancestor: &Commit, descendant: &Commit) -> Result<bool> {
        if ancestor == descendant {
            return Ok(true);
        }
        self.succeeds(&["merge-base", "--is-ancestor", ancestor.as_str(), descendant.as_str()]).await
    }

    /// The paths that differ between two commits. A renamed file is listed under both its names.
    pub async fn changed_paths(&self, from: &Commit, to: &Commit) -> Result<Vec<String>> {
        let args =
            ["diff-tree", "-r", "--name-only", "--no-renames", "--ignore-submodules=none", from.as_str(), to.as_str()];
        self.list(&args, &[]).await
    }

    /// What `git diff` prints for these arguments, without the user's own diff tools or colours.
    pub async fn diff(&self, args: &[&str]) -> Result<String> {
        self.run(&[&["diff", "--no-ext-diff", "--no-textconv", "--no-color"], args].concat()).await
    }

    /// The diff from a merge's first parent to the merge. `format` is an option of `git diff`, such as `--patch`.
    pub async fn merge_diff(&self, merge: &Commit, format: &str) -> Result<String> {
        self.diff(&[format, &format!("{merge}^1"), merge.as_str()]).await
    }

    /// A file's content at a commit, or `None` if the commit has no such file.
    pub(crate) async fn file_at(&self, commit: &Commit, path: &str) -> Result<Option<Vec<u8>>> {
        let request = format!("{commit}:{path}\0");
        let reply = self.run_with_input(&["cat-file", "--batch", "-z"], request.as_bytes()).await?.stdout;

        // The reply is "ID TYPE SIZE\nCONTENT\n", or else "COMMIT:PATH missing\n", in which PATH may have spaces.
        let header_end = reply.iter().position(|byte| *byte == b'\n').context("git gave no answer")?;
        let header = String::from_utf8_lossy(&reply[..header_end]);
        let is_file = header.split(' ').nth(1) == Some("blob") && !header.contains(':');
        if !is_file {
            return Ok(None);
        }
        Ok(Some(reply[header_end + 1..reply.len() - 1].to_vec()))
    }

    /// The worktree that has this branch checked out, if any does.
    pub(crate) async fn worktree_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let path = self.run(&["for-each-ref", "--format=%(worktreepath)", branch]).await?;
        Ok(if path.is_empty() { None } else { Some(path.into()) })
    }

    /// Makes a commit without moving any branch. The message is used as it is, whatever `commit.cleanup` says.
    pub async fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        let mut args = vec!["commit-tree", "-m", message];
        for parent in parents {
            args.extend(["-p", parent.as_str()]);
        }
        args.push(tree);
        parse_commit(&self.run(&args).await?)
    }

    pub async fn set_ref(&self, name: &str, commit: &Commit) -> Result<()> {
        self.run(&["update-ref", name, commit.as_str()]).await?;
        Ok(())
    }

    /// Deletes a ref. A failure is only logged: the ref does no harm, and the judge's next sweep tries again.
    pub async fn delete_ref(&self, name: &str) {
        if let Err(error) = self.run(&["update-ref", "-d", name]).await {
            tracing::debug!("cannot delete {name} yet: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block_on;

    #[test]
    fn a_failure_of_git_is_not_taken_for_a_missing_commit() {
        let not_a_repository = tempfile::tempdir().unwrap();
        let path = not_a_repository.path();
        let git = Git::at(path).with_env("GIT_CEILING_DIRECTORIES", path.parent().unwrap());

        let resolved = block_on(async || git.resolve_commit("HEAD").await);
        assert!(resolved.is_err(), "outside a repository the answer must be an error, and not `None`");
    }
}
