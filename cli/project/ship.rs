//! The one change that crewbus makes to the user's own branch: merging a commit that the Chief has approved.

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{Code, Name, task::Commit};

use super::{INTEGRATION, Project, git::Git};

impl Project {
    fn branch(&self) -> Result<String> {
        Git::at(&self.common).run(&[
            "rev-parse",
            "--verify",
            "--symbolic-full-name",
            "--end-of-options",
            &self.base_name()?,
        ])
    }

    /// Refuses if the tree that has the user's branch has changes that are not committed. New files are no obstacle.
    pub fn require_clean(&self) -> Result<()> {
        let Some(tree) = self.git.worktree_of(&self.branch()?)? else { return Ok(()) };
        let changes = Git::at(&tree).list(&["status", "--porcelain", "--no-renames", "--untracked-files=no"], &[])?;
        match changes.first() {
            Some(first) => Err(Code::Forbidden
                .because(format!(
                    "your working tree has uncommitted changes, as in {}; commit or stash them first",
                    &first[3..]
                ))
                .into()),
            None => Ok(()),
        }
    }

    /// Whether the user's branch has all that is in this commit, as it has after a squash or a rebase too.
    pub fn has(&self, commit: &Commit) -> Result<bool> {
        let base = self.base()?;
        if self.git.is_ancestor(commit, &base)? {
            return Ok(true);
        }
        let merged = self.git.run(&["merge-tree", "--write-tree", base.as_str(), commit.as_str()]).ok();
        Ok(merged == Some(self.git.run(&["rev-parse", &format!("{base}^{{tree}}")])?))
    }

    pub fn require_checked(&self, commit: &Commit, head: &Commit) -> Result<()> {
        let short = commit.short();
        ensure!(self.git.is_ancestor(commit, head)?, "{short} is no part of {INTEGRATION}, so no judge has checked it");
        Ok(())
    }

    /// The merge is made aside and the branch then only moves forward, so a conflict, or an edit of the user's that is
    /// in the way, leaves their branch and their tree as they were.
    pub fn ship(&self, commit: &Commit) -> Result<()> {
        let (git, base) = (Git::at(&self.common).by(&Name::chief()), self.base()?);
        if git.is_ancestor(commit, &base)? {
            return Ok(());
        }
        self.require_clean()?;
        let branch = self.branch()?;
        ensure!(branch.starts_with("refs/heads/"), "you are not on a branch; check one out");
        let merged = if git.is_ancestor(&base, commit)? {
            commit.to_string()
        } else {
            let tree = git.run(&["merge-tree", "--write-tree", "--name-only", base.as_str(), commit.as_str()]);
            let tree = tree
                .with_context(|| format!("it does not merge cleanly; run `git merge {}` yourself", commit.short()))?;
            git.run(&[
                "commit-tree",
                "-p",
                base.as_str(),
                "-p",
                commit.as_str(),
                "-m",
                &format!("Merge {INTEGRATION}"),
                &tree,
            ])?
        };
        match git.worktree_of(&branch)? {
            None => git.run(&["update-ref", &branch, &merged, base.as_str()]),
            Some(tree) => Git::at(&tree).run(&[
                "merge",
                "--ff-only",
                "--quiet",
                "--no-autostash",
                "--no-overwrite-ignore",
                &merged,
            ]),
        }
        .map(drop)
    }
}
