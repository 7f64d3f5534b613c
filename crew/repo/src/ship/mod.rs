//! The one change that crewbus makes to the user's own branch: merging a commit that the Chief has approved.

mod command;
mod included_tasks;

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{Code, Name, task::Commit};

pub use self::included_tasks::IncludedTask;
use crate::{INTEGRATION, Project, git::Git};

pub fn arrived(commit: &Commit) -> String {
    format!("Your branch now has {}.", commit.short())
}

impl Project {
    async fn branch(&self) -> Result<String> {
        let args = ["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", &self.base_name()?];
        Git::at(&self.common).run(&args).await
    }

    /// Refuses if the tree that has the user's branch has changes that are not committed. New files are no obstacle.
    pub async fn require_clean(&self) -> Result<()> {
        let Some(tree) = self.git.worktree_of(&self.branch().await?).await? else { return Ok(()) };
        // A merge leaves a submodule's files as they are, so one that an earlier shipment moved still looks changed.
        let args = ["status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all"];
        let changes = Git::at(&tree).list(&args, &[]).await?;
        let Some(first) = changes.first() else { return Ok(()) };
        let problem =
            format!("your working tree has uncommitted changes, as in {}; commit or stash them first", &first[3..]);
        Err(Code::Forbidden.because(problem).into())
    }

    /// Whether the user's branch has all that is in this commit, as it has after a squash or a rebase too.
    pub async fn has(&self, commit: &Commit) -> Result<bool> {
        let base = self.base().await?;
        if self.git.is_ancestor(commit, &base).await? {
            return Ok(true);
        }
        let args = ["merge-tree", "--write-tree", "--allow-unrelated-histories", base.as_str(), commit.as_str()];
        let merged = self.git.output(&args).await?;
        match merged.status.code() {
            Some(0) => {
                let tree = self.git.run(&["rev-parse", &format!("{base}^{{tree}}")]).await?;
                Ok(merged.stdout.trim_ascii() == tree.as_bytes())
            }
            // They conflict, so the branch lacks something.
            Some(1) => Ok(false),
            _ => Err(self.git.failure(&args, &merged)),
        }
    }

    /// Merges `commit`, or runs the project's `ship` command on it, and says what was done. `head` is the ledger's.
    pub async fn ship(&self, commit: &Commit, head: &Commit) -> Result<String> {
        let is_checked = self.git.is_ancestor(commit, head).await?;
        ensure!(is_checked, "{} is no part of {INTEGRATION}, so no judge has checked it", commit.short());
        let config = self.committed_config().await?;
        match &config.ship {
            Some(script) if !self.has(commit).await? => {
                self.run_ship_command_once(&script.0, commit, config.check_timeout()).await
            }
            _ => self.merge_into_base(commit).await.map(|()| arrived(commit)),
        }
    }

    /// The merge is made aside and the branch then only moves forward, so a conflict, or an edit of the user's that is
    /// in the way, leaves their branch and their tree as they were.
    async fn merge_into_base(&self, commit: &Commit) -> Result<()> {
        let git = Git::at(&self.common).by(&Name::chief());
        let base = self.base().await?;
        if git.is_ancestor(commit, &base).await? {
            return Ok(());
        }
        self.require_clean().await?;
        let branch = self.branch().await?;
        ensure!(branch.starts_with("refs/heads/"), "you are not on a branch; check one out");
        let merged = if git.is_ancestor(&base, commit).await? {
            commit.clone()
        } else {
            let tree = git.run(&["merge-tree", "--write-tree", "--name-only", base.as_str(), commit.as_str()]).await;
            let tree = tree
                .with_context(|| format!("it does not merge cleanly; run `git merge {}` yourself", commit.short()))?;
            git.commit_tree(&tree, &[&base, commit], &format!("Merge {INTEGRATION}")).await?
        };
        match git.worktree_of(&branch).await? {
            None => git.run(&["update-ref", &branch, merged.as_str(), base.as_str()]).await?,
            Some(tree) => {
                let options = [
                    "--ff-only",
                    "--no-squash",
                    "--quiet",
                    "--no-autostash",
                    "--no-overwrite-ignore",
                    "--no-verify-signatures",
                ];
                Git::at(&tree).run(&[&["merge"], &options[..], &[merged.as_str()]].concat()).await?
            }
        };
        Ok(())
    }
}
