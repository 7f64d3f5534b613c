//! Merges into the base branch, and finds out what that branch already contains.

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{Code, Name, task::Commit};

use crate::{INTEGRATION_BRANCH, Project, git::Git};

/// With these, `git merge` only moves the branch forward, whatever the user's settings say, and overwrites no file.
const FAST_FORWARD_OPTIONS: [&str; 6] =
    ["--ff-only", "--no-squash", "--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures"];

impl Project {
    /// The full name of the base branch, such as `refs/heads/main`.
    async fn base_ref(&self) -> Result<String> {
        let args = ["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", &self.base_branch()?];
        Git::at(&self.common_dir).run(&args).await
    }

    /// Refuses if the worktree that has the base branch checked out has uncommitted changes. Untracked files are fine.
    pub async fn require_clean_worktree(&self) -> Result<()> {
        let base_ref = self.base_ref().await?;
        let Some(worktree) = self.git.worktree_of(&base_ref).await? else { return Ok(()) };

        // A merge does not update a submodule's files, so one that an earlier `ship` moved would look changed.
        let args = ["status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all"];
        let changes = Git::at(&worktree).list(&args, &[]).await?;
        let Some(first_change) = changes.first() else { return Ok(()) };

        // An entry is two letters of status, a space and the path.
        let path = &first_change[3..];
        let problem = format!("your working tree has uncommitted changes, as in {path}; commit or stash them first");
        Err(Code::Forbidden.because(problem).into())
    }

    /// Whether the base branch contains all the changes of this commit, even if they were squashed or rebased.
    pub async fn base_contains(&self, commit: &Commit) -> Result<bool> {
        let base = self.base_commit().await?;
        if self.git.is_ancestor(commit, &base).await? {
            return Ok(true);
        }

        // It does if merging the commit would change no file.
        let args = ["merge-tree", "--write-tree", "--allow-unrelated-histories", base.as_str(), commit.as_str()];
        let output = self.git.output(&args).await?;
        match output.status.code() {
            Some(0) => {
                let base_tree = self.git.run(&["rev-parse", &format!("{base}^{{tree}}")]).await?;
                Ok(output.stdout.trim_ascii() == base_tree.as_bytes())
            }
            // They conflict, so the branch lacks something.
            Some(1) => Ok(false),
            _ => Err(self.git.command_error(&args, &output)),
        }
    }

    /// Merges `commit` into the base branch.
    ///
    /// The merge commit is made without a working tree, and the branch is then fast-forwarded to it. So a conflict, or
    /// an edit of the user's that is in the way, leaves their branch and their files as they were.
    pub(super) async fn merge_into_base(&self, commit: &Commit) -> Result<()> {
        let git = Git::at(&self.common_dir).with_author(&Name::chief());
        let base = self.base_commit().await?;
        if git.is_ancestor(commit, &base).await? {
            return Ok(());
        }
        self.require_clean_worktree().await?;
        let base_ref = self.base_ref().await?;
        ensure!(base_ref.starts_with("refs/heads/"), "you are not on a branch; check one out");

        let can_fast_forward = git.is_ancestor(&base, commit).await?;
        let new_tip = if can_fast_forward { commit.clone() } else { make_merge_commit(&git, &base, commit).await? };

        if let Some(worktree) = git.worktree_of(&base_ref).await? {
            let args = [&["merge"], &FAST_FORWARD_OPTIONS[..], &[new_tip.as_str()]].concat();
            Git::at(&worktree).run(&args).await?;
        } else {
            git.run(&["update-ref", &base_ref, new_tip.as_str(), base.as_str()]).await?;
        }
        Ok(())
    }
}

async fn make_merge_commit(git: &Git, base: &Commit, commit: &Commit) -> Result<Commit> {
    let tree = git
        .run(&["merge-tree", "--write-tree", "--name-only", base.as_str(), commit.as_str()])
        .await
        .with_context(|| format!("it does not merge cleanly; run `git merge {}` yourself", commit.short()))?;
    git.commit_tree(&tree, &[base, commit], &format!("Merge {INTEGRATION_BRANCH}")).await
}
