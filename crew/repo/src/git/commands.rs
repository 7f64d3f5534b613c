//! Common git commands, with their output parsed.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_protocol::task::Commit;
use tokio::time::sleep;

use super::{Git, parse_commit};

/// Git never holds the lock of one ref for this long, so an older lock is from a git that was killed.
const STALE_LOCK_AGE: Duration = Duration::from_secs(10);

impl Git {
    /// The commit that `revision` names, or `None` if this repository does not have it.
    pub async fn resolve_commit(&self, revision: &str) -> Result<Option<Commit>> {
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")];
        let output = self.output(&args).await?;
        match output.status.code() {
            Some(0) => parse_commit(&String::from_utf8_lossy(&output.stdout)).map(Some),
            // Git also exits with 1 for a ref or an object that it cannot read, but then it says so.
            Some(1) if output.stderr.is_empty() => Ok(None),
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

    /// The commit that two histories last had in common, or `None` if they have none.
    pub(crate) async fn merge_base(&self, first: &str, second: &str) -> Result<Option<Commit>> {
        let args = ["merge-base", first, second];
        let output = self.output(&args).await?;
        match output.status.code() {
            Some(0) => parse_commit(&String::from_utf8_lossy(&output.stdout)).map(Some),
            Some(1) if output.stderr.is_empty() => Ok(None),
            _ => Err(self.command_error(&args, &output)),
        }
    }

    /// A file's content at a commit, or `None` if the commit has no such file.
    pub(crate) async fn file_at(&self, commit: &Commit, path: &str) -> Result<Option<Vec<u8>>> {
        let request = format!("{commit}:{path}\0");
        let reply = self.run_with_input(&["cat-file", "--batch", "-z"], request.as_bytes()).await?.stdout;

        // The reply is "ID TYPE SIZE\nCONTENT\n", or else "COMMIT:PATH missing\n", in which PATH may have spaces.
        let header_end = reply.iter().position(|byte| *byte == b'\n').context("git gave no answer")?;
        let header = String::from_utf8_lossy(&reply[..header_end]);
        let is_file = header.split(' ').nth(1) == Some("blob") && !header.contains(':');
        if is_file {
            return Ok(Some(reply[header_end + 1..reply.len() - 1].to_vec()));
        }

        // Git also says "missing" of what it cannot read. This command fails on a damaged folder, and lists the rest.
        let args = ["--literal-pathspecs", "ls-tree", "--full-tree", commit.as_str()];
        let listed = self.list(&args, &[path.to_owned()]).await?;
        let is_listed = listed.iter().any(|entry| entry.split(' ').nth(1) == Some("blob"));
        ensure!(!is_listed, "git cannot read {path} in {}; run `git fsck`", commit.short());
        Ok(None)
    }

    /// Whether any file of a commit holds this text. The text goes through a pipe, where no other process can read it.
    pub(crate) async fn commit_has_text(&self, commit: &Commit, text: &str) -> Result<bool> {
        let args = ["grep", "--quiet", "--fixed-strings", "--no-textconv", "-f", "-", commit.as_str(), "--"];
        let output = self.execute(&args, Stdio::piped(), text.as_bytes(), usize::MAX).await?;
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => Err(self.command_error(&args, &output)),
        }
    }

    /// The worktree that has this branch checked out, if any does.
    pub async fn worktree_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let path = self.run(&["for-each-ref", "--format=%(worktreepath)", branch]).await?;
        Ok(if path.is_empty() { None } else { Some(path.into()) })
    }

    /// Sets a ref of the crew's own.
    pub async fn set_ref(&self, name: &str, commit: &Commit) -> Result<()> {
        self.update_own_ref(name, &["update-ref", name, commit.as_str()]).await
    }

    /// Runs a command that changes a ref of the crew's own. If a killed git has left that locked, it removes the lock.
    pub(crate) async fn update_own_ref(&self, name: &str, args: &[&str]) -> Result<()> {
        let Err(error) = self.run(args).await else { return Ok(()) };
        let find_lock = ["rev-parse", "--path-format=absolute", "--git-path", &format!("{name}.lock")];
        let lock = PathBuf::from(self.run(&find_lock).await?);
        let Ok(locked_at) = lock.metadata().and_then(|metadata| metadata.modified()) else { return Err(error) };

        sleep(STALE_LOCK_AGE.saturating_sub(locked_at.elapsed().unwrap_or_default())).await;
        if lock.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| time == locked_at) {
            crewbus_exec::files::remove(&lock)?;
        }
        self.run(args).await?;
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
