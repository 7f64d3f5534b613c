//! The one change that crewbus makes to the user's own branch: merging a commit that the Chief has approved.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{Name, task::Commit};

use super::{INTEGRATION, Project, git::Git};

impl Project {
    /// The merge is made aside and the branch then only moves forward, so a conflict, or an edit of the user's that is
    /// in the way, leaves their branch and their tree as they were.
    pub fn ship(&self, commit: &Commit, head: &Commit) -> Result<()> {
        let (git, base) = (Git::at(&self.common).by(&Name::chief()), self.base()?);
        ensure!(
            git.is_ancestor(commit, head)?,
            "{} is no part of {INTEGRATION}, so no judge has checked it",
            commit.short()
        );
        if git.is_ancestor(commit, &base)? {
            return Ok(());
        }
        let branch =
            git.run(&["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", &self.base_name()?])?;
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
        match git.run(&["for-each-ref", "--format=%(worktreepath)", &branch])?.as_str() {
            "" => git.run(&["update-ref", &branch, &merged, base.as_str()]),
            tree => Git::at(Path::new(tree)).run(&[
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
